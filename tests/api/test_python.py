import subprocess
import sys

import numpy as np
import pytest

import tunecli
from support import SHARED, matmul, needs_shared
from tunecli.frontend.loader import load_workloads
from tunecli.records.reader import LogReader

pytestmark = pytest.mark.usefixtures("reused_workers")

A = np.arange(8 * 12, dtype="float32").reshape(8, 12)
B = np.ones((12, 16), "float32")


def test_tune_returns_a_kernel_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernel = tunecli.tune(matmul, args=(8, 12, 16), trials=4)
    np.testing.assert_array_equal(kernel(A, B), A @ B)
    assert not list(tmp_path.iterdir())


def test_load_chooses_among_workloads_and_follows_an_edit(tmp_path):
    log = tmp_path / "log.json"

    def scaled(factor):
        X = tunecli.te.placeholder((8, 12))
        return tunecli.workload(name="scaled")(lambda: [X, X * factor])

    tunecli.tune(scaled(2), trials=2, log=log)
    tunecli.tune(matmul, (8, 12, 16), trials=0, log=log)
    tunecli.tune(scaled(3), trials=1, log=log)
    with pytest.raises(tunecli.RecordError, match="several workloads"):
        tunecli.load(log)
    with pytest.raises(tunecli.RecordError, match="did you mean 'matmul'"):
        tunecli.load(log, workload="matmull")
    np.testing.assert_array_equal(tunecli.load(log, workload="scaled")(A), 3 * A)
    np.testing.assert_array_equal(tunecli.load(log, "matmul", args=(8, 12))(A, B), A @ B)


def test_a_definition_that_differs_from_its_reference_is_not_tuned():
    with pytest.raises(tunecli.CheckError, match="does not compute what its reference"):
        tunecli.tune(matmul, trials=1, reference=lambda a, b: a[:, 1:] @ b[1:])


def test_a_workload_larger_than_memory_is_refused():
    with pytest.raises(tunecli.WorkloadError, match=r"its largest tensor is C\[2000000, 2000000\]"):
        tunecli.tune(matmul, (2_000_000, 1, 2_000_000), trials=1)


@needs_shared
def test_a_log_from_tvm_loads_with_its_workload_file():
    folder = SHARED / "ansor-corpus" / "matmul"
    kernel = tunecli.load(folder / "llvm.json", workload=str(folder / "workload.py"))
    a, b = (np.ones(parameter.shape, "float32") for parameter in kernel.inputs)
    np.testing.assert_array_equal(kernel(a, b), a @ b)


@needs_shared
@pytest.mark.parametrize(
    ("name", "args"), [("variadic_conv", (4, 64, 128, 8, 8)), ("chained_convs", ())]
)
def test_weights_are_packed_whatever_the_axes_are_called(tmp_path, name, args):
    (workload,) = load_workloads(f"{SHARED}/cases/awkward.py:{name}")
    tunecli.tune(workload, args, trials=8, log=tmp_path / "log.json")
    records = list(LogReader(tmp_path / "log.json"))
    kernels = [tunecli.load(tmp_path / "log.json", record=record.number) for record in records]
    assert not any(record.result.error for record in records)
    packed = {position for kernel in kernels for position in kernel._executable.binary.packers}
    assert packed == set(range(1, len(kernels[0].inputs)))


def test_loading_imports_no_model(tmp_path):
    tunecli.tune(matmul, trials=0, log=tmp_path / "log.json")
    code = "import sys, tunecli; tunecli.load(sys.argv[1]); print({*sys.modules} & {'lightgbm'})"
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "log.json"]) == b"set()\n"
    )
