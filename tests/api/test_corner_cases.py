"""Corner cases from definition to result, on both devices, against formulas in numpy."""

import numpy as np
import pytest

import tunecli
from support import CPU, ROOT, emulated_mismatch, gpu_binary, run
from tunecli.choices import Chooser
from tunecli.frontend.loader import _run, load_workloads
from tunecli.records.line import record_line
from tunecli.records.record import Candidate, Record, Result, Task
from tunecli.records.steps import steps_of
from tunecli.reference.case import Case, make_case
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu

FILE = ROOT / "tests" / "data" / "corner_cases.py"
NAMES, WORKLOADS = _run(FILE)
TOLERANCES = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-15}


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_the_first_schedule_gives_the_formulas_result(workload):
    dag = workload.define().dag
    given = NAMES["INPUTS"][workload.name] or make_case(dag).inputs
    inputs = [np.asarray(a).astype(tensor.dtype.value) for a, tensor in zip(given, dag.inputs)]
    wide = (a.astype("int64" if a.dtype.kind in "iu" else "float64") for a in inputs)
    expected = NAMES["FORMULAS"][workload.name](*wide)
    expected = expected if isinstance(expected, tuple) else (expected,)
    results = run(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser()).state), inputs)
    for result, values in zip(results, expected, strict=True):
        tolerance = TOLERANCES.get(result.dtype.name, 0) * np.abs(values).max()
        np.testing.assert_allclose(result, values, rtol=0, atol=tolerance)
    case = Case.on(dag, inputs)
    assert case.mismatch(results) is None
    binary = gpu_binary(dag, steps_of(GpuSpace(dag, typical_gpu(80)).derive(Chooser()).state))
    assert emulated_mismatch(binary, case) is None


def test_weights_are_packed_though_stages_and_axes_share_names(tmp_path):
    (workload,) = load_workloads(f"{FILE}:stages_and_axes_of_one_name")
    definition = workload.define()
    schedule = CpuSpace(definition.dag, CPU).derive(Chooser())
    candidate = Candidate(steps_of(schedule.state), schedule.layout)
    record = Record(Task(definition.key, "llvm"), candidate, Result([1.0]), hardware=[0] * 8)
    (tmp_path / "log.json").write_text(record_line(record))
    kernel = tunecli.load(tmp_path / "log.json", workload)
    assert set(kernel._executable.binary.packers) == {1, 2}
    case = make_case(definition.dag)
    assert case.mismatch([kernel(*case.inputs)]) is None


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("topi.image.grid_sample(X, X)", "grid_sample"),
        ("topi.unique(X)", "unique"),
        ("te.compute((X[0].astype('int32'),), lambda i: X[i])", "made of constants and sizes"),
        ("te.compute((4,), lambda i: X[i] * len(range(te.var('n'))))", "known only at the call"),
    ],
)
def test_what_the_language_cannot_say_is_refused_by_name(tmp_path, result, words):
    (tmp_path / "work.py").write_text(
        "from tvm import auto_scheduler, te, topi\n"
        "@auto_scheduler.register_workload\n"
        f"def f():\n    X = te.placeholder((4,))\n    return [X, {result}]\n"
    )
    (workload,) = load_workloads(str(tmp_path / "work.py"))
    with pytest.raises(tunecli.WorkloadError) as refusal:
        workload.define()
    # The lines after the first quote the user's own code.
    assert words in str(refusal.value).splitlines()[0]
