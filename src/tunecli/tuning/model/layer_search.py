"""The search for one task of a model, whose candidates are timed within the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, hypot, inf, sqrt
from time import time

from tunecli.measure.cpu.in_place import LoadedKernel
from tunecli.measure.cpu.turns import Comparison
from tunecli.records.record import Candidate, Choices, Record, Result
from tunecli.records.related import nearby_shapes, same_shape
from tunecli.reference.compare import Accuracy
from tunecli.search.evolution import Evolution
from tunecli.search.model import CostModel
from tunecli.search.space import Space
from tunecli.tuning.model.builder import Checked
from tunecli.tuning.model.recording import TaskLog

# A challenger is timed again until its lead is known to this standard error.
_PRECISE = 0.004
_LEAST_GAIN = 0.003
_KEPT = 8
_OBSERVED_ON_RESUME, _SUGGESTED = 48, 2
# A suggestion is tried unless the estimate has it this many times as slow as the first kernel.
_PLAUSIBLE = 1.3


@dataclass(eq=False)
class Contender:
    """`excess` is the logarithm of its time over the leader's, with the standard error `error`."""

    record: Record
    loaded: LoadedKernel
    accuracy: Accuracy | None
    excess: float = 0
    error: float = 0
    timings: int = 1

    def add(self, timing: Comparison) -> None:
        weight = self.error**2 / (self.error**2 + timing.error**2)
        self.excess += weight * (timing.excess - self.excess)
        self.error, self.timings = timing.error * sqrt(weight), self.timings + 1


class LayerSearch:
    """`first` is the kernel that the run began with, and `leader` the one that the model has now.
    `spent` counts the seconds of one core, and `stale` the trials since the last gain."""

    def __init__(self, log: TaskLog, first: Contender, seeds: Sequence[Candidate]) -> None:
        """`seeds` are other schedules that the estimate likes."""
        self.log, self.first, self.leader, self._seeds = log, first, first, seeds
        self.trials, self.stale = len(log.earlier), 0
        self.spent = sum(record.result.elapsed for record in log.earlier)
        # The leader's time, on the scale of the task's first timing.
        self._steady = first.record.result.steady_seconds or inf
        self._others: list[Contender] = []
        self._evolution: Evolution | None = None
        self._plausible = inf  # The estimate above which a suggestion is not tried.
        self._borrowed: list[Choices] = []

    @property
    def has_started(self) -> bool:
        return self._evolution is not None

    @property
    def gain(self) -> float:
        """The part of the first kernel's time that the leader saves."""
        return 1 - self._steady / (self.first.record.result.steady_seconds or inf)

    @property
    def change(self) -> Choices:
        """The choices in which the leader differs from the first kernel."""
        before, now = (x.record.candidate.choices or {} for x in (self.first, self.leader))
        return {name: value for name, value in now.items() if before.get(name) != value}

    def start(self, space: Space, model: CostModel, seed: int, known: Sequence[Record]) -> None:
        """`known` are records of other tasks, whose choices may suit this one."""
        self._evolution = evolution = Evolution(space, seed, model)
        first, task = self.first.record, self.log.report.task
        evolution.start_from(each.choices for each in self._seeds if each.choices)
        evolution.observe(first.candidate, Result([self._steady]))
        timed = [x for x in self.log.earlier if x.result.estimate is None and x is not first]
        timed.sort(key=lambda record: record.result.steady_seconds or inf)
        for record in timed[:_OBSERVED_ON_RESUME]:
            evolution.observe(record.candidate, record.result)
        for record in timed[_OBSERVED_ON_RESUME:]:
            evolution.exclude(record.candidate)
        evolution.suggest((x.candidate for x in same_shape(known, task)), _SUGGESTED)
        self._plausible = _PLAUSIBLE * evolution.estimate(first.candidate)
        nearby = (x.candidate.choices or {} for x in nearby_shapes(known, task)[:_SUGGESTED])
        evolution.adapt([*space.required_choices(), *nearby], self._plausible)

    def propose(
        self, count: int, seconds: float, progress: float, changes: Sequence[Choices]
    ) -> list[Candidate]:
        """One of them may be the leader with one of the `changes` that gained in other tasks."""
        assert self._evolution
        own = self.leader.record.candidate.choices or {}
        for change in changes:
            if change not in self._borrowed and 2 * len(change.keys() & own.keys()) > len(change):
                self._borrowed.append(change)
                if self._evolution.adapt([own | change], self._plausible):
                    break
        return self._evolution.propose(count, seconds, progress)

    def add_timed(
        self, candidate: Candidate, checked: Checked, loaded: LoadedKernel, timing: Comparison
    ) -> None:
        steady = self._steady * exp(timing.excess)
        result = Result([timing.seconds], elapsed=checked.seconds, timestamp=time())
        record = self.add(candidate, replace(result, pace=timing.seconds / steady))
        contender = Contender(record, loaded, checked.accuracy, timing.excess, timing.error)
        self._others.append(contender)

    def add(self, candidate: Candidate, result: Result) -> Record:
        assert self._evolution
        self._evolution.observe(candidate, result)
        self.trials, self.stale = self.trials + 1, self.stale + 1
        self.spent += result.elapsed
        return self.log.add_trial(candidate, result)

    def challengers(self, count: int) -> list[Contender]:
        """Those that are likeliest to be faster than the leader, and are to be timed again."""
        open_to_doubt = (x for x in self._others if x.error > _PRECISE or x.timings == 1)
        return [x for x in open_to_doubt if x.excess < x.error / 2][:count]

    def rank(self, sureness: float) -> bool:
        """Returns whether there is a new leader. It must lead by `sureness` standard errors, and
        one timing is never enough."""
        confirmed = [x for x in self._others if x.timings > 1 and x.excess < -_LEAST_GAIN]
        best = min(confirmed, key=lambda x: x.excess + sureness * x.error, default=None)
        if best and best.excess + sureness * best.error < 0:
            self._promote(best)
        self._others = sorted(self._others, key=lambda x: x.excess - x.error / 2)[:_KEPT]
        return self.leader is best

    def _promote(self, best: Contender) -> None:
        self.leader.excess = self.leader.error = 0
        self._others[self._others.index(best)] = self.leader
        for other in self._others:
            other.excess, other.error = other.excess - best.excess, hypot(other.error, best.error)
        self.leader, self.stale, self._steady = best, 0, self._steady * exp(best.excess)
        self.log.report.best, self.log.report.accuracy = best.record, best.accuracy
