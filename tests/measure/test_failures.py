"""Each kind of failure costs one trial, and is recorded with its number and its real message."""

from dataclasses import replace
from math import inf

import pytest

from support import CPU, matmul
from tunecli.api.device import device_for
from tunecli.codegen.build import Binary, object_code
from tunecli.codegen.cpu import Workspace
from tunecli.dag.serial import dag_to_json
from tunecli.dag.tensor import dag_of
from tunecli.measure.cpu.builder import CpuBuilder
from tunecli.measure.local import LocalMeasurer, Timeouts
from tunecli.records.record import Candidate, ErrorKind
from tunecli.reference.case import make_case
from tunecli.stopwatch import Stopwatch

DAG = dag_of(matmul())
GOOD = Candidate([["AN", 2, 0, 3]])


@pytest.fixture(scope="module")
def measurer():
    with LocalMeasurer(Timeouts(build=30, run=2), Stopwatch(), builders=1) as measurer:
        measurer.prepare(device_for("llvm").services(dag_to_json(DAG), make_case(DAG)))
        yield measurer


def results(measurer, *candidates):
    return [result for _, result in measurer.measure(candidates, inf)]


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("ret void", ErrorKind.WRONG_ANSWER, "960 of 960 elements of C differ"),
        (
            "store volatile i64 0, ptr inttoptr (i64 8 to ptr)\nret void",
            ErrorKind.RUNTIME,
            "signal 11",
        ),
        ("br label %again\nagain:\nbr label %again", ErrorKind.RUN_TIMEOUT, "--run-timeout, 2 s"),
    ],
)
def test_a_faulty_kernel_costs_one_trial(measurer, monkeypatch, body, kind, message):
    code = object_code(f"define void @compute() {{\n{body}\n}}", CPU)
    good = CpuBuilder(dag_to_json(DAG), CPU).build(GOOD)
    binaries = iter([Binary(code, "compute", {}, Workspace(0, 0)), good])
    built = measurer._binary_from
    monkeypatch.setattr(measurer, "_binary_from", lambda worker: built(worker) and next(binaries))
    failed, passed = results(measurer, GOOD, GOOD)
    assert (failed.error, failed.costs) == (kind, [1e10]) and message in failed.message
    assert passed.seconds > 0


def test_steps_that_do_not_apply(measurer):
    (result,) = results(measurer, Candidate([["AN", 2, 9, 3]]))
    assert result.error == 1 and "no loop 9" in result.message


def test_a_build_that_takes_too_long(measurer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(measurer, "_timeouts", replace(measurer._timeouts, build=1e-6))
        unrolled = Candidate([["PR", 2, 0, "auto_unroll_max_step$1000"]])
        assert results(measurer, unrolled)[0].error == 6
    assert results(measurer, GOOD)[0].seconds > 0


def test_a_race_goes_on_without_the_one_that_fails(measurer):
    first, second, third = measurer.race([GOOD, Candidate([["CI", 2]]), Candidate([])], 0, inf)
    assert second.error == 1 and len(first.costs) == len(third.costs) >= 3
