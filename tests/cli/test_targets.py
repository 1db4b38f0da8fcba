import platform

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import MATMUL
from tunecli.backends.choice import target_set
from tunecli.records.reader import LogReader

pytestmark = pytest.mark.usefixtures("reused_workers")

TUNE = ("tune", MATMUL, "--args", "16,12,24")
OTHER = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
FOREIGN = f"llvm -mtriple={OTHER}-linux-gnu"


def listed(*texts, host=None):
    return [str(target) for target in target_set(texts, host).targets]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["cuda,llvm"], ["llvm", "cuda"]),
        (["cblas", "cuda", "llvm"], ["llvm -libs=cblas", "cuda"]),
        (["llvm -libs=cblas"], ["llvm -libs=cblas"]),
        (["llvm -libs=cblas", "llvm -num-cores=1"], ["llvm -libs=cblas -num-cores=1"]),
        (["llvm -mattr=+avx2,+fma,cblas, cuda"], ["llvm -libs=cblas -mattr=+avx2,+fma", "cuda"]),
        (["cuda -keys=gpu,cuda -arch=sm_70,llvm"], ["llvm", "cuda -keys=gpu,cuda -arch=sm_70"]),
        (["cuda -host='llvm -keys=a,b',llvm"], ["llvm", "cuda"]),
    ],
)
def test_lists_of_targets_in_any_order(texts, expected):
    assert listed(*texts) == listed(*reversed(texts)) == expected


def test_which_is_the_host():
    assert target_set("cuda").host is None
    assert str(target_set("cuda,llvm -num-cores=1,cblas").host) == "llvm -num-cores=1"
    assert str(target_set(f"llvm,cuda -host='{FOREIGN}'").host) == FOREIGN
    with pytest.warns(tunecli.TunecliWarning, match="overrides the -host of llvm"):
        assert str(target_set(f"cuda -host='{FOREIGN}',llvm -host=llvm").host) == FOREIGN


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cuda,cblas"], "library target cblas needs an ordinary target for the cpu"),
        (["cblas"], "use --target llvm,cblas"),
        (["llvm", "--target", "llvm -num-cores=1"], "llvm is given twice"),
        (["llvm -num-cores=0000000019999"], "from 1 to 1024"),
        (["llvm -libs=cblas,cblas"], "cblas is given twice"),
        (["cuda,cudnn"], "no library 'cudnn'; it has cblas"),
        (["llvm -libs=mkl"], "no library 'mkl'"),
        (["llvm,cblass"], "did you mean 'cblas'"),
        (["cudaa"], "did you mean 'cuda'"),
        (["llvm -mcpuu=x"], "did you mean 'mcpu'"),
        (["llvm -mtriple=x86_64-linux-gnu -mcpu=haswel"], "did you mean 'haswell'"),
        (["llvm", "--target-host", "llvm -host=llvm"], "a host cannot have a host"),
        (["llvm", "--target-host", "cuda"], "a host is a CPU"),
        ([FOREIGN, "--require-device"], f"measuring it needs an {OTHER} CPU"),
    ],
)
def test_a_bad_set_is_named(tmp_path, arguments, words):
    done = cli(*TUNE, "--target", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr


def test_each_device_is_tuned_under_one_host(tmp_path, brief_evolution):
    targets = ("--target", "cuda -host=llvm,cblas", "--target", "llvm", "--target-host", FOREIGN)
    done = cli(*TUNE, *targets, "--trials", 3, "-v", cwd=tmp_path)
    assert done.returncode == 0 and "overrides the -host of cuda" in done.stderr
    assert "the first that was given, as --target-host" in done.stderr
    (heading,) = (line.split() for line in done.stdout.splitlines() if line.startswith("workload"))
    assert [word for word in heading if word in ("llvm", "cuda")] == ["llvm", "cuda"]
    records = list(LogReader(tmp_path / "records.json"))
    assert [record.task.kind for record in records] == ["llvm", "llvm", "cuda"]
    assert all(f"-mtriple={OTHER}" in record.host for record in records)
    assert records[0].candidate.steps == [["PR", 2, 0, "tunecli.library$cblas"]]
    a, b = np.ones((16, 12), "float32"), np.ones((12, 24), "float32")
    np.testing.assert_array_equal(tunecli.load(tmp_path / "records.json", record=1)(a, b), a @ b)
    kernels = cli_json("export", "--output", "out", cwd=tmp_path)["kernels"]
    assert [each["target"].split()[0] for each in kernels] == ["llvm", "cuda"]


def test_a_device_that_is_not_there_is_not_replaced_by_the_only_one(tuned):
    done = cli("export", "--target", "cuda", "--output", "out", cwd=tuned)
    assert done.returncode == 2 and "has no 'cuda', only llvm (cpu)" in done.stderr
    with pytest.raises(tunecli.TargetError, match=r"only llvm \(cpu\)"):
        tunecli.load(tuned / "records.json", target="cuda")
    with pytest.raises(tunecli.TargetError, match=r"no 'gpu', only llvm \(cpu\)"):
        tunecli.tune(MATMUL, device="gpu")


def test_a_cpu_that_is_not_this_one_is_built_shown_and_exported(tmp_path, brief_evolution):
    done = cli(*TUNE, "--target", FOREIGN, "--trials", 1, "--time", "20s", cwd=tmp_path)
    assert done.returncode == 0 and f"measuring it needs an {OTHER} CPU" in done.stderr
    assert "an estimate, as nothing was measured" in done.stdout
    shown = cli("inspect", "--show", "llvm", cwd=tmp_path).stdout
    assert f'target triple = "{OTHER}-linux-gnu"' in shown
    cli_json("export", "--output", "out", cwd=tmp_path)
    machine = (tmp_path / "out" / "matmul.o").read_bytes()[18]
    assert machine == {"aarch64": 183, "x86_64": 62}[OTHER]
    with pytest.raises(tunecli.TargetError, match="cannot run"):
        tunecli.load(tmp_path / "records.json", target=FOREIGN)
