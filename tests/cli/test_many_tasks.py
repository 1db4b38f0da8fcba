import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import MATMUL, ROOT
from tunecli.dag.analysis import operation_count
from tunecli.frontend.definitions import definitions_of

pytestmark = pytest.mark.usefixtures("reused_workers")


def test_sizes_with_weights_and_one_callable_for_them(tmp_path):
    sizes = ("--args", "8,4,8", "--args", "4,4,16", "--args", "8,4,8")
    weights = ("--weight", 2, "--weight", 0.5, "--weight", 1)
    summary = cli_json("tune", MATMUL, *sizes, *weights, "--trials", 4, cwd=tmp_path)
    assert [(task["weight"], task["trials"]) for task in summary["tasks"]] == [(3, 2), (0.5, 2)]
    total = sum(task["weight"] * task["best_seconds"] for task in summary["tasks"])
    assert list(summary["weighted_seconds"].values()) == [total]
    kernel = tunecli.load(tmp_path / "records.json")
    for m, n in ((8, 8), (4, 16)):
        a, b = np.ones((m, 4), "float32"), np.ones((4, n), "float32")
        np.testing.assert_array_equal(kernel(a, b), a @ b)
        np.testing.assert_array_equal(kernel.bind(B=b)(a), a @ b)
    with pytest.raises(
        tunecli.ArgumentError, match=r"not tuned for float32\[4, 16\].*matmul\(8, 4, 8"
    ):
        kernel(b, b)
    names = [each["name"] for each in cli_json("export", "--output", "c", cwd=tmp_path)["kernels"]]
    assert names == ["matmul_8_4_8", "matmul_4_4_16"]


def test_the_summarys_line_of_python_works_where_the_log_has_another_workload(
    tmp_path, monkeypatch
):
    (tmp_path / "two.py").write_text(
        "from tunecli import te\n"
        "def doubled(): X = te.placeholder((4,)); return [X, X * 2]\n"
        "def tripled(): X = te.placeholder((4,)); return [X, X * 3]\n"
    )
    for name in ("doubled", "tripled"):
        done = cli("tune", f"two.py:{name}", "--trials", 0, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    kernel = eval(done.stdout.partition("kernel = ")[2].strip())
    np.testing.assert_array_equal(kernel(np.ones(4, "float32")), 3)


@pytest.mark.parametrize(
    ("weights", "words"),
    [([1, 2], "there are 1 tasks and 2 --weight"), (["nan"], "a number above 0")],
)
def test_bad_weights(tmp_path, weights, words):
    done = cli("tune", MATMUL, *(x for w in weights for x in ("--weight", w)), cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("network", "layers", "products"), [("resnet50", 56, 4.09e9), ("bert_base", 9, 0.931e9)]
)
def test_the_networks_add_up(network, layers, products):
    definitions = definitions_of(ROOT / "workloads" / "networks" / f"{network}.py", [])
    assert sum(each.weight for each in definitions) == layers
    operations = sum(each.weight * operation_count(each.dag) for each in definitions)
    assert operations == pytest.approx(2 * products, rel=0.01)
