"""The search for one task of a model, whose candidates are timed within the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, log
from time import time

from tunecli.measure.cpu.in_place import LoadedKernel
from tunecli.measure.cpu.turns import Comparison
from tunecli.records.record import Candidate, Record, Result
from tunecli.records.related import nearby_shapes, same_shape
from tunecli.reference.compare import Accuracy
from tunecli.search.evolution import Evolution
from tunecli.search.model import CostModel
from tunecli.search.space import Space
from tunecli.tuning.model.builder import Checked
from tunecli.tuning.model.recording import TaskLog

# A challenger takes the lead once it has been this much faster over at least two rounds.
_LEAST_GAIN = 0.01
_CHALLENGERS, _MOST_ROUNDS = 2, 4
_KEPT = 6
_OBSERVED_ON_RESUME, _SUGGESTED = 48, 2


@dataclass(eq=False)
class Contender:
    """`steady` is its time on the scale of the task's first timing, from `samples` in `rounds`."""

    record: Record
    loaded: LoadedKernel
    accuracy: Accuracy | None
    steady: float
    samples: int = 0
    rounds: int = 0

    def update(self, steady: float, samples: int) -> None:
        total = self.samples + samples
        self.steady = exp((self.samples * log(self.steady) + samples * log(steady)) / total)
        self.samples, self.rounds = total, self.rounds + 1


class LayerSearch:
    """`first` is the kernel that the run began with, and `leader` the one that the model has now.
    `spent` counts the seconds of one core, and `stale` the trials since the last gain."""

    def __init__(self, log: TaskLog, first: Contender, seeds: Sequence[Candidate]) -> None:
        """`seeds` are other schedules that the estimate likes."""
        self.log, self.first, self.leader, self._seeds = log, first, first, seeds
        self.trials, self.stale, self.spent = log.report.resumed, 0, 0.0
        self._others: list[Contender] = []
        self._evolution: Evolution | None = None

    @property
    def has_started(self) -> bool:
        return self._evolution is not None

    def start(self, space: Space, model: CostModel, seed: int, known: Sequence[Record]) -> None:
        """`known` are records of other tasks, whose choices may suit this one."""
        self._evolution = evolution = Evolution(space, seed, model)
        first, task = self.first.record, self.log.report.task
        evolution.start_from(each.choices for each in self._seeds if each.choices)
        evolution.observe(first.candidate, Result([self.first.steady]))
        timed = [x for x in self.log.earlier if x.result.estimate is None and x is not first]
        timed.sort(key=lambda record: record.result.steady_seconds or float("inf"))
        for record in timed[:_OBSERVED_ON_RESUME]:
            evolution.observe(record.candidate, record.result)
        for record in timed[_OBSERVED_ON_RESUME:]:
            evolution.exclude(record.candidate)
        evolution.suggest((x.candidate for x in same_shape(known, task)), _SUGGESTED)
        evolution.suggest_required()
        evolution.adapt(x.candidate.choices or {} for x in nearby_shapes(known, task)[:_SUGGESTED])

    def propose(self, count: int, seconds: float, progress: float) -> list[Candidate]:
        assert self._evolution
        return self._evolution.propose(count, seconds, progress)

    def add_failure(self, candidate: Candidate, result: Result) -> None:
        self._add(candidate, result)

    def add_timed(
        self, candidate: Candidate, checked: Checked, loaded: LoadedKernel, timing: Comparison
    ) -> None:
        steady = self.leader.steady * timing.ratio
        result = Result([timing.seconds], elapsed=checked.seconds, timestamp=time())
        record = self._add(candidate, replace(result, pace=timing.seconds / steady))
        self._others.append(Contender(record, loaded, checked.accuracy, steady, timing.samples, 1))

    def _add(self, candidate: Candidate, result: Result) -> Record:
        assert self._evolution
        self._evolution.observe(candidate, result)
        self.trials, self.stale = self.trials + 1, self.stale + 1
        self.spent += result.elapsed
        return self.log.add_trial(candidate, result)

    def add_retiming(self, contender: Contender, timing: Comparison) -> None:
        contender.update(self.leader.steady * timing.ratio, timing.samples)

    def challengers(self) -> list[Contender]:
        """Those that seem faster than the leader, and are to be timed again."""
        ahead = (x for x in self._others if x.steady < self.leader.steady)
        return [x for x in ahead if x.rounds < _MOST_ROUNDS][:_CHALLENGERS]

    def finalists(self, count: int, margin: float) -> list[Contender]:
        return [x for x in self._others if x.steady < self.leader.steady * (1 + margin)][:count]

    def rank(self, least_gain: float = _LEAST_GAIN) -> bool:
        """Returns whether there is a new leader. One timing is never enough for that."""
        self._others.sort(key=lambda each: each.steady)
        limit = self.leader.steady * (1 - least_gain)
        best = next((x for x in self._others if x.rounds > 1 and x.steady < limit), None)
        if best:
            self._others[self._others.index(best)] = self.leader
            self._others.sort(key=lambda each: each.steady)
            self.leader, self.stale = best, 0
            self.log.report.best, self.log.report.accuracy = best.record, best.accuracy
        del self._others[_KEPT:]
        return best is not None
