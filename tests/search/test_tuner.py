"""The search on synthetic timings, which the analytic estimate knows nothing of."""

import random
import sys
from functools import cache, partial
from math import inf, log2, prod
from statistics import geometric_mean

import pytest

from support import CPU, matmul, mismatch
from tunecli import TunecliWarning, get_config, te
from tunecli.choices import Chooser, moves
from tunecli.dag.tensor import dag_of
from tunecli.frontend.workload import Workload
from tunecli.records.record import NO_TIME, Candidate, ErrorKind, Record, Result, Task
from tunecli.records.related import nearby_shapes
from tunecli.records.steps import steps_of
from tunecli.records.writer import LogWriter
from tunecli.search import model
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.evolution import Evolution
from tunecli.search.task_scheduler import Budget, TaskBudget, schedule_tasks
from tunecli.search.templates import TemplateSpace
from tunecli.search.tuner import Stop, Tuner
from tunecli.stopwatch import Stopwatch

DAG = dag_of(matmul(512, 512, 512))
TASK = Task('["test"]', "llvm")


def hidden_seconds(choices):
    wanted = {"C pass of r": 64, "C block of i": 16, "C block of j": 4, "C unroll": 2}
    distances = (abs(log2(choices.get(name, 1) / best)) for name, best in wanted.items())
    packs = 1 if choices.get("C packs A") == "yes" else 1.5
    return 1e-3 * packs * prod(1 + 0.3 * distance for distance in distances)


class Synthetic:
    width, in_flight = 1, 0

    def __init__(self, seconds):
        self.seconds = seconds

    def result(self, candidate):
        seconds = self.seconds(candidate.choices)
        return Result([seconds]) if seconds else Result([NO_TIME], ErrorKind.RUNTIME)

    def build_ahead(self, candidates):
        return 2

    def set_baseline(self, candidate, seconds):
        self.anchored = candidate

    def measure(self, candidates, deadline):
        return ((candidate, self.result(candidate)) for candidate in candidates)

    def race(self, candidates, deadline):
        return [self.result(candidate) for candidate in candidates]


@pytest.fixture(autouse=True)
def no_clock(monkeypatch):
    """With no time to think and no limit on overrunning it, each part of a round adds its least
    number of schedules. So a search repeats exactly, however busy the machine is."""
    monkeypatch.setattr("tunecli.search.evolution._LONGEST_OVERRUN", inf)


def tuned(budget, dag=DAG, seconds=hidden_seconds, seed=0, log=None, related=(), space=None):
    log = log or LogWriter(None)
    blank = Record(TASK, Candidate([]), Result([]))
    evolution = Evolution(space or CpuSpace(dag, CPU), seed)
    propose = evolution.propose
    evolution.propose = lambda n, _, progress: propose(n, 0, progress)
    tuner = Tuner(blank, evolution, Synthetic(seconds), log, Stopwatch())
    tuner.resume(list(log.records), related)
    share = TaskBudget(lambda deadline: tuner)
    schedule_tasks([share], budget)
    tuner.race(inf)
    return share.stop, tuner.summary.best, log


@cache
def winner(seed):
    return tuned(Budget(trials=160), seed=seed)[1]


def test_the_model_beats_random_sampling_at_equal_trials():
    ratios = []
    for seed in range(3):
        rng, choosers = random.Random(seed), []
        for _ in range(160):
            choosers.append(Chooser({}, rng))
            CpuSpace(DAG, CPU).derive(choosers[-1])
        by_chance = min(hidden_seconds(chooser.made) for chooser in choosers)
        ratios.append(by_chance / winner(seed).seconds)
    assert min(ratios) >= 1 and geometric_mean(ratios) > 1.3


def test_a_resumed_search_proposes_nothing_twice():
    stop, _, log = tuned(Budget(trials=24))
    assert (stop, len(log.records)) == (Stop.TRIALS, 24)
    tuned(Budget(trials=24), log=log)
    assert len({record.candidate.identity for record in log.records}) == 48


def test_it_stops_when_the_space_is_used_up():
    A = te.placeholder((4, 4))
    dag = dag_of([A, te.compute((4, 4), lambda i, j: A[i, j] + 1)])
    stop, _, log = tuned(Budget(trials=1000), dag, lambda choices: 1.0)
    assert stop is Stop.EXHAUSTED and 0 < len(log.records) < 200
    assert tuned(Budget(trials=1000), dag, lambda choices: 1.0, 1, log)[0] is Stop.EXHAUSTED
    assert len({record.candidate.identity for record in log.records}) == len(log.records)


def test_it_stops_early_without_gain():
    stop, _, log = tuned(Budget(trials=500, patience=10), seconds=lambda choices: 1.0)
    assert (stop, len(log.records)) == (Stop.NO_GAIN, 11)


def test_it_gives_up_when_everything_fails():
    stop, best, log = tuned(Budget(trials=500), seconds=lambda choices: None)
    assert (stop, best) == (Stop.FAILING, None) and len(log.records) < 40


def test_a_foreign_schedule_is_measured_first_and_then_varied():
    steps = [["SP", 2, 0, 512, [2, 4], 1], ["SA", 2, 3, 8, 0]]
    foreign = Record(TASK, Candidate(steps), Result([1.0]))

    def seconds(choices):
        return 1e-6 if "step 0 length 0" in choices else 1.0

    log = tuned(Budget(trials=32), seconds=seconds, related=[foreign])[2]
    assert log.records[0].candidate.steps == steps
    assert sum(record.candidate.steps[-1] == steps[-1] for record in log.records) > 2


def test_choices_from_a_log_give_the_same_steps_again():
    space, chooser = CpuSpace(DAG, CPU), Chooser({}, random.Random(5))
    first = steps_of(space.derive(chooser).state)
    assert steps_of(space.derive(Chooser(chooser.made)).state) == first


def test_the_choices_that_won_at_a_nearby_size_are_tried_first():
    choices = {"C pass of r": 64, "C block of j": 4, "C packs A": "yes", "C tile": "3x16"}
    other = Record(Task('["test", 500]', "llvm"), Candidate([], choices=choices), Result([1.0]))
    evolution = Evolution(CpuSpace(DAG, CPU), 0)
    evolution.adapt(record.candidate.choices for record in nearby_shapes([other], TASK))
    first = evolution.propose(4)[0].choices
    assert (first["C pass of r"], first["C packs A"]) == (64, "yes")


def test_the_search_ends_where_no_single_step_gains():
    best = winner(0)
    chooser = Chooser(best.candidate.choices)
    CpuSpace(DAG, CPU).derive(chooser)
    steps = [chooser.made | dict([move]) for move in moves(chooser.made, chooser.domains)]
    assert min(map(hidden_seconds, steps)) >= best.seconds


def test_a_library_that_met_a_slow_moment_still_wins_the_race():
    timings = iter([2.5])

    def seconds(choices):
        return next(timings, 0.9) if "cblas" in choices.values() else 1.0

    best = tuned(Budget(trials=24), seconds=seconds, space=CpuSpace(DAG, CPU, ("cblas",)))[1]
    assert best.candidate.steps[-1][-1] == "tunecli.library$cblas" and best.number == 1


def test_a_space_that_only_failed_is_tried_again():
    A = te.placeholder((2,))
    dag = dag_of([A, te.compute((2,), lambda i: A[i] + 1)])
    _, best, log = tuned(Budget(trials=8), dag, lambda choices: None)
    assert best is None and tuned(Budget(trials=8), dag, lambda choices: 1.0, log=log)[1].seconds


def test_the_budget_drifts_to_the_variant_that_does_well():
    def knobbed():
        get_config().define_knob("scaled", [False, True])
        A, B, C = matmul(256, 256, 256)
        return [A, B, C * 1 if get_config()["scaled"].val else C]

    for good in ("false", "true"):
        space = TemplateSpace(Workload(knobbed).define().template, partial(CpuSpace, cpu=CPU))
        log = tuned(
            Budget(trials=64),
            seconds=lambda c, good=good: 1 + 2 * (c.get("scaled") != good),
            space=space,
        )[2]
        assert sum(record.seconds == 1 for record in log.records[-32:]) > 24


def test_a_serial_schedule_is_timed_and_wins_on_a_busy_machine(monkeypatch):
    def result(self, candidate):
        is_threaded = any(step[0] == "AN" and step[-1] == 3 for step in candidate.steps)
        return Result([5.0 if is_threaded else 1.0])

    monkeypatch.setattr(Synthetic, "result", result)
    _, best, log = tuned(Budget(trials=4))
    assert best.seconds == 1.0 and len(log.records) == 4


def test_the_search_goes_on_without_lightgbm(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    monkeypatch.setattr(model, "_lightgbm", model._lightgbm.__wrapped__)
    with pytest.warns(TunecliWarning, match="lightgbm does not load"):
        assert len(tuned(Budget(trials=10))[2].records) == 10


def test_a_long_chain_is_inlined_in_pieces_that_compile():
    X = Y = te.placeholder((40,))
    for n in range(500):
        Y = te.compute((40,), lambda i, Y=Y, n=n: Y[i].astype(("float64", "float32")[n % 2]))
    dag = dag_of([X, Y])
    assert mismatch(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser()).state)) is None
