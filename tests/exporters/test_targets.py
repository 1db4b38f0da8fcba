"""Which versions `export` makes, and where their schedules come from."""

import onnx
import pytest
from onnx_texts import perceptron

import tunecli
from c_programs import AVX512, HASWELL, OLDEST, on_x86
from commands import cli, cli_json
from support import MATMUL

pytestmark = [on_x86, pytest.mark.usefixtures("reused_workers")]
PRODUCT, MODEL = (MATMUL, "--args", "8,8,16"), ("--workload", "net.onnx")


def tune(folder, target, *what):
    cli_json("tune", *what, "--target", target, "--trials", 0, "--threads", 1, cwd=folder)


def versions(folder, *options):
    (kernel,) = cli_json("export", "-o", "out", *options, cwd=folder)["kernels"]
    return {each["target"].partition("-mcpu=")[2]: each for each in kernel["targets"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reused_workers):
    folder = tmp_path_factory.mktemp("targets")
    for target in (HASWELL, OLDEST):
        tune(folder, target, *PRODUCT)
    return folder


def test_by_default_it_has_a_version_for_each_cpu_of_the_log(folder):
    found = versions(folder)
    assert {name: each["records"] for name, each in found.items()} == {
        "haswell": [1],
        "x86-64": [2],
    }
    assert "avx2" in found["haswell"]["features"] and not found["x86-64"]["features"]


def test_a_version_gets_a_record_for_its_registers_or_else_the_first_choice(folder):
    found = versions(folder, "--target", f"{AVX512},llvm -mcpu=nehalem", "--target", HASWELL)
    assert {name: each["schedule"] for name, each in found.items()} == {
        "haswell": "record 1",
        "nehalem": "record 2, tuned for 'llvm -keys=cpu -mcpu=x86-64'",
        "skylake-avx512": "the first choice",
    }
    assert all(each["checks"]["checked"].startswith("against numpy") for each in found.values())
    header = (folder / "out/matmul.h").read_text()
    assert header.index("skylake-avx512") < header.index("haswell") < header.index("nehalem")


def test_a_version_that_could_never_run_is_left_out(folder):
    with pytest.warns(tunecli.TunecliWarning, match="x86-64-v3' is left out"):
        targets = [HASWELL, "llvm -mcpu=x86-64-v3"]
        (exported,) = tunecli.export(folder / "records.json", output=folder / "out", target=targets)
    assert len(exported.targets) == 1


def test_one_export_is_for_one_architecture(folder):
    targets = "--target", "llvm", "--target", "llvm -mtriple=aarch64-linux-gnu"
    done = cli("export", "-o", "out", *targets, cwd=folder)
    assert done.returncode == 2 and "export each to a folder of its own" in done.stderr


def test_a_model_gets_its_versions_alike(tmp_path):
    onnx.save(perceptron(), tmp_path / "net.onnx")
    tune(tmp_path, OLDEST, "net.onnx", "--size", "rows=2")
    found = versions(tmp_path, *MODEL, "--target", HASWELL, "--target", OLDEST)
    assert [each["schedule"] for each in found.values()] == ["2 records", "2 first choices"]
    assert all("onnx's evaluator" in each["checks"]["checked"] for each in found.values())
    done = cli("export", *MODEL, "-o", "out", "--target", "llvm,cuda", cwd=tmp_path)
    assert done.returncode == 2 and "export each on its own" in done.stderr
