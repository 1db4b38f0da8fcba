"""The estimate, the cost model and the search, on times that were measured on a real CPU.

`tests/data/timings/` has the method. Nothing here runs a kernel or asks about this machine.
"""

import copy
import gzip
import json
from dataclasses import replace
from functools import cache
from math import inf
from statistics import geometric_mean

import numpy as np
import pytest
from scipy.stats import spearmanr

from support import ROOT
from tunecli import ScheduleError
from tunecli.dag.serial import dag_from_json
from tunecli.records.record import Candidate, Record, Result, Task
from tunecli.records.steps import steps_of
from tunecli.records.writer import LogWriter
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.evolution import Evolution
from tunecli.search.model import CostModel
from tunecli.search.tuner import Tuner
from tunecli.stopwatch import Stopwatch
from tunecli.target.cpu import cpu_for
from tunecli.target.host import Host
from tunecli.target.target import parse_target

TIMINGS = ROOT / "tests" / "data" / "timings"
FEATURES = dict.fromkeys(("sse2", "avx", "avx2", "fma"), True)
HOST = Host("x86_64-linux-gnu", "znver3", "Zen 3", FEATURES, 2, (32 << 10, 512 << 10, 32 << 20))
ZEN_3 = cpu_for(parse_target("llvm"), host=HOST)


class Recording:
    """A search space of just the recorded schedules, and a measurer that gives their times."""

    width, in_flight = 1, 0

    def __init__(self, name):
        data = json.loads(gzip.decompress((TIMINGS / f"{name}.json.gz").read_bytes()))
        space = CpuSpace(dag_from_json(data["definition"]), ZEN_3)
        self.seconds = np.array([seconds for seconds, _ in data["trials"]])
        self.schedules = [space.replay(Candidate(steps)) for _, steps in data["trials"]]
        self.descriptions = list(map(space.describe, self.schedules))
        self.estimates = np.array([description.seconds for description in self.descriptions])
        self._numbers = {
            Candidate(steps_of(schedule.state)).identity: number
            for number, schedule in enumerate(self.schedules)
        }

    def _number(self, candidate):
        if candidate.identity not in self._numbers:
            raise ScheduleError("this schedule was not timed")
        return self._numbers[candidate.identity]

    def first_choices(self, deadline):
        return [{}]

    def required_choices(self):
        return []

    def derive(self, chooser):
        """The options are words, since the search takes numbers that are close to be alike."""
        options = dict.fromkeys(map(str, range(len(self.schedules))), 1)
        return self.schedules[int(chooser.pick("schedule", options))]

    def replay(self, candidate):
        return self.schedules[self._number(candidate)]

    def describe(self, schedule):
        return self.descriptions[self.schedules.index(schedule)]

    def build_ahead(self, candidates):
        return 2

    def measure(self, candidates, deadline):
        return ((each, Result([self.seconds[self._number(each)]])) for each in candidates)


recording = cache(Recording)


def searched(recorded, seed, trials):
    """The times of a search's trials, in their order."""
    log, evolution = LogWriter(None), Evolution(recorded, seed)
    propose = evolution.propose
    evolution.propose = lambda n, _, progress: propose(n, inf, progress)  # So that it repeats.
    blank = Record(Task('["recorded"]', "llvm"), Candidate([]), Result([]))
    tuner = Tuner(blank, evolution, recorded, log, Stopwatch())
    while tuner.trials < trials:
        tuner.round(trials - tuner.trials, inf, tuner.trials / trials)
    return [record.seconds for record in log.records]


def held_out_predictions(recorded, folds=4):
    """The logarithm of each time, from a model that was fitted to the other folds."""
    numbers = np.arange(len(recorded.seconds))
    predicted = np.zeros(len(numbers))
    for fold in range(folds):
        model, held_out = CostModel(seed=0), numbers % folds == fold
        task = model.add_task()
        for n in numbers[~held_out]:
            model.add(task, recorded.descriptions[n], recorded.seconds[n])
        model.train()
        predicted[held_out] = model.predict(
            task, [recorded.descriptions[n] for n in numbers[held_out]]
        )
    return predicted


@pytest.mark.parametrize(
    ("name", "least"), [("matmul", 0.45), ("depthwise", 0.3), ("softmax", 0.7)]
)
def test_the_estimate_ranks_schedules_and_is_of_the_right_size(name, least):
    recorded = recording(name)
    assert spearmanr(recorded.estimates, recorded.seconds).statistic > least
    assert 0.5 < np.median(recorded.estimates / recorded.seconds) < 2


@pytest.mark.parametrize("name", ["matmul", "softmax"])
def test_the_model_improves_on_the_estimate_for_schedules_that_it_has_not_seen(name):
    recorded = recording(name)
    times, estimated = np.log(recorded.seconds), np.log(recorded.estimates)
    predicted = held_out_predictions(recorded)
    assert spearmanr(predicted, times).statistic > spearmanr(estimated, times).statistic + 0.04
    assert np.std(predicted - times) < 0.9 * np.std(estimated - times)


def test_the_first_round_beats_chance_by_the_estimate_alone():
    recorded = recording("matmul")
    first = [seconds for seed in range(3) for seconds in searched(recorded, seed, 8)]
    assert geometric_mean(first) < 0.75 * geometric_mean(recorded.seconds)


def test_later_rounds_beat_chance_by_the_model_alone():
    """The search is given one estimate for all schedules, so it knows only what it has timed."""
    recorded = copy.copy(recording("softmax"))
    recorded.descriptions = [replace(each, seconds=1e-3) for each in recorded.descriptions]
    later = [seconds for seed in range(3) for seconds in searched(recorded, seed, 48)[16:]]
    assert geometric_mean(later) < 0.8 * geometric_mean(recorded.seconds)
