"""Each kind of failure costs one trial, and is recorded with its number and its real message."""

import time
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from types import SimpleNamespace

import pytest

from dying import DyingBuilder
from support import CPU, matmul
from tunecli.backends.choice import device_for
from tunecli.codegen.compiled import Compiled
from tunecli.codegen.llvm import object_code
from tunecli.dag.serial import dag_to_json
from tunecli.dag.tensor import dag_of
from tunecli.ir.workspace import Workspace
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.messages import BuildCandidate, BuildUntuned
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import Factory, Timeouts
from tunecli.measure.worker import Worker
from tunecli.records.record import Candidate, ErrorKind
from tunecli.reference.case import make_case
from tunecli.stopwatch import Stopwatch

DAG = dag_of(matmul())
GOOD, ILLEGAL = Candidate([["AN", 2, 0, 3]]), Candidate([["AN", 2, 2, 2]])
SETUP = device_for("llvm").trial_setup(dag_to_json(DAG), [make_case(DAG)])


@pytest.fixture(scope="module")
def pool():
    with Pool(Timeouts(build=30, run=2), Stopwatch(), builders=1) as pool:
        yield pool


@pytest.fixture
def measurer(pool):
    return LocalMeasurer(pool, lambda candidate: SETUP)


def results(measurer, *candidates):
    return [result for _, result in measurer.measure(candidates, inf)]


def substitute(pool, monkeypatch, binary):
    """Has the next build come out as `binary`."""
    collect, waiting = pool._collect, [binary]

    def collect_another(*arguments):
        built = collect(*arguments)
        return replace(built, binary=waiting.pop()) if waiting else built

    monkeypatch.setattr(pool, "_collect", collect_another)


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
def test_a_faulty_kernel_costs_one_trial(pool, measurer, monkeypatch, body, kind, message):
    code = object_code(f"define void @compute() {{\n{body}\n}}", CPU)
    substitute(pool, monkeypatch, Compiled((code,), "compute"))
    failed, passed = results(measurer, GOOD, GOOD)
    assert (failed.error, failed.phase, failed.costs) == (kind, "check", [1e10])
    assert message in failed.message and passed.seconds > 0


def test_steps_that_do_not_apply(measurer):
    (result,) = results(measurer, Candidate([["AN", 2, 9, 3]]))
    assert (result.error, result.phase) == (1, "build") and "no loop 9" in result.message


def test_a_build_that_takes_too_long(pool, measurer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pool, "timeouts", replace(pool.timeouts, build=1e-6))
        unrolled = Candidate([["PR", 2, 0, "auto_unroll_max_step$1000"]])
        assert results(measurer, unrolled)[0].error == 6
    assert results(measurer, GOOD)[0].seconds > 0


def test_a_race_goes_on_without_the_one_that_fails(measurer):
    first, second, third = measurer.race([GOOD, Candidate([["CI", 2]]), Candidate([])], 0, inf)
    assert second.error == 1 and len(first.costs) == len(third.costs) >= 3


def test_a_candidate_that_would_exhaust_memory(pool, measurer, monkeypatch):
    code = object_code("define void @compute() {\nret void\n}", CPU)
    substitute(pool, monkeypatch, Compiled((code,), "compute", workspace=Workspace(1 << 50)))
    failed, passed = results(measurer, GOOD, GOOD)
    assert failed.error == 4 and "ran out of memory: it needs" in failed.message
    assert passed.seconds > 0


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("abort", ErrorKind.COMPILE_HOST, "its last output: LLVM ERROR"),
        ("kill", ErrorKind.UNKNOWN, "signal 9"),
    ],
)
def test_a_builder_that_dies_costs_one_trial(pool, ending, kind, words):
    dying = replace(SETUP, builder=Factory(partial(DyingBuilder, ending)))
    measurer = LocalMeasurer(pool, lambda candidate: SETUP if candidate.steps else dying)
    failed, passed = results(measurer, Candidate([]), GOOD)
    assert (failed.error, failed.phase) == (kind, "build") and words in failed.message
    assert passed.seconds > 0


def test_a_worker_that_is_killed_between_trials_costs_none(pool, measurer):
    results(measurer, GOOD)
    for worker in (pool._runner, *pool._builders):
        worker._process.kill()
        worker._process.wait()
    assert results(measurer, Candidate([]))[0].seconds > 0


def test_time_for_which_the_process_was_stopped_is_no_timeout(monkeypatch):
    """The clock jumps by an hour while a request runs, as it seems to after Ctrl-Z."""
    process, readings = Worker(), count()
    builder = partial(SimpleNamespace, build_untuned=partial(time.sleep, 0.25))
    process.submit(Factory(builder), BuildUntuned())
    monkeypatch.setattr(
        "tunecli.measure.worker.monotonic", lambda: time.monotonic() + 3600 * (next(readings) > 1)
    )
    try:
        assert process.result(limit=30) is None and next(readings) > 3
    finally:
        process.close()


def test_a_build_that_was_started_ahead_goes_to_its_own_candidate(measurer, monkeypatch):
    sent, submit = [], Worker.submit
    monkeypatch.setattr(Worker, "submit", lambda *given: sent.append(given[2]) or submit(*given))
    measurer.build_ahead([ILLEGAL])
    errors = [result.error for result in results(measurer, GOOD, ILLEGAL)]
    assert errors == [ErrorKind.NONE, ErrorKind.INSTANTIATION]
    assert sent.count(BuildCandidate(ILLEGAL)) == 1


def test_a_build_that_is_not_wanted_ends_before_a_kernel_is_timed(measurer, pool):
    results(measurer, GOOD)  # Its binary is kept, so no builder is needed for it again.
    measurer.build_ahead([ILLEGAL])
    process = pool._builders[0]._process
    assert not results(measurer, GOOD)[0].error
    assert process.poll() is not None
