"""The tuning loop of one task: propose, measure, record, and at the end race the leaders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf
from time import monotonic, time

from tunecli.records.record import Candidate, Record, Result, Retiming
from tunecli.records.summary import TaskSummary
from tunecli.records.writer import LogWriter
from tunecli.search.evolution import Evolution
from tunecli.search.space import Measurer
from tunecli.stopwatch import Stopwatch

_FIRST_ROUND, _ROUND = 8, 16
# The seconds that proposing the first round may take; then its share of the time of measuring.
_FIRST_THINKING, _THINKING_SHARE = 0.4, 0.15
_FINALISTS = 8
_RECALLED = 400
_SUGGESTED, _SHORTLISTED = 4, 64
_LEAST_GAIN = 0.01
_HOPELESS_FAILURES = 16


class Stop(StrEnum):
    TIME = "time"
    TRIALS = "trials"
    NO_GAIN = "no_gain"
    EXHAUSTED = "exhausted"
    SHORTLISTED = "shortlisted"
    FAILING = "failing"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Budget:
    """Deadlines are on the clock of `time.monotonic`. A task with no kernel yet may go on until
    `last_chance`. `patience` is the number of trials without a gain that ends the search."""

    deadline: float = inf
    last_chance: float = inf
    trials: int | None = None
    patience: int | None = None


class Tuner:
    """`blank` is a record of the task, from which those of its trials are made."""

    def __init__(
        self,
        blank: Record,
        evolution: Evolution,
        measurer: Measurer,
        log: LogWriter,
        stopwatch: Stopwatch,
        on_trial: Callable[[Record], None] = lambda record: None,
    ) -> None:
        self._blank, self._evolution, self._measurer = blank, evolution, measurer
        self._log, self._stopwatch, self._on_trial = log, stopwatch, on_trial
        self.summary = TaskSummary(blank.task)
        self.trials = 0
        self._best, self._gained_at = inf, 0
        self._thinking, self._started = _FIRST_THINKING, monotonic()
        self._leaders: list[Record] = []

    def resume(
        self, earlier: Iterable[Record], related: Sequence[Record], nearby: Sequence[Record] = ()
    ) -> None:
        """Learns from the task's earlier trials. The best of `related`, which were timed elsewhere
        or only estimated, are measured first, and then the choices that won at `nearby` sizes."""
        ranked = sorted(earlier, key=_steady)
        with self._stopwatch.phase("search"):
            for place, record in enumerate(ranked):
                self.summary.add(record)
                if place < _RECALLED and (record.seconds or record.result.error):
                    self._evolution.observe(record.candidate, record.result)
                elif record.result.estimate is None:
                    self._evolution.exclude(record.candidate)
            self._best = min(map(_steady, ranked), default=inf)
            estimated = [record for record in ranked if record.result.estimate]
            estimated += [record for record in related if record.result.estimate]
            estimated.sort(key=lambda record: record.result.estimate or inf)
            self._evolution.suggest([r.candidate for r in estimated], _SHORTLISTED)
            self._evolution.suggest([r.candidate for r in related if r.seconds], _SUGGESTED)
            self._evolution.adapt(r.candidate.choices or {} for r in nearby[:_SUGGESTED])

    def run(self, budget: Budget) -> Stop:
        finals = min(0.08 * (budget.deadline - monotonic()), 2.0)
        stop, self._started = None, monotonic()
        if (best := self.summary.best) and best.seconds:
            self._measurer.anchor(best.candidate, _steady(best))
        while not stop:
            deadline = budget.deadline - finals if self._best < inf else budget.last_chance
            stop = self._round(budget, deadline)
        with self._stopwatch.phase("finals"):
            self._race_leaders(min(monotonic() + finals, budget.deadline))
        return stop

    def _round(self, budget: Budget, deadline: float) -> Stop | None:
        if budget.trials is not None and self.trials >= budget.trials:
            return Stop.TRIALS
        if monotonic() >= deadline:
            return Stop.TIME
        count: float = _ROUND if self.trials >= 2 * _FIRST_ROUND else _FIRST_ROUND
        if self._best == inf and budget.deadline - monotonic() < 1:
            count = 2
        count = min(count, (budget.trials or inf) - self.trials, self._patience_left(budget))
        if count <= 0:
            return Stop.NO_GAIN
        with self._stopwatch.phase("search"):
            seconds = min(self._thinking, 0.1 * (deadline - monotonic()))
            candidates = self._evolution.propose(int(count), seconds, self._progress(budget))
        start = monotonic()
        for candidate, result in self._measurer.measure(candidates, deadline):
            self._record(candidate, result)
        self._thinking = _THINKING_SHARE * (monotonic() - start)
        if self._best == inf and self.trials >= _HOPELESS_FAILURES:
            return Stop.FAILING
        return Stop.EXHAUSTED if len(candidates) < count and monotonic() < deadline else None

    def _progress(self, budget: Budget) -> float:
        """How much of the budget is spent, by whichever limit is the nearest."""
        return max(
            (monotonic() - self._started) / max(budget.deadline - self._started, 1e-9),
            self.trials / (budget.trials or inf),
            (self.trials - self._gained_at) / (budget.patience or inf),
        )

    def _patience_left(self, budget: Budget) -> float:
        return inf if budget.patience is None else self._gained_at + budget.patience - self.trials

    def _record(self, candidate: Candidate, result: Result) -> None:
        record = replace(self._blank, candidate=candidate, result=result)
        self._log.append(record)
        self.summary.add(record)
        self.trials += 1
        if _steady(record) < self._best * (1 - _LEAST_GAIN):
            self._best, self._gained_at = _steady(record), self.trials
        self._leaders = sorted([*self._leaders, record], key=_steady)[:_FINALISTS]
        self._evolution.observe(candidate, result)
        self._on_trial(record)

    def _race_leaders(self, deadline: float) -> None:
        """One lucky timing must not crown a kernel. The reigning best always takes part."""
        best = self.summary.best
        if not self.trials or best is None or best.seconds is None:
            return
        # Who is fastest by the clock may only have met a quiet moment, and the reverse.
        rivals = [*self._leaders[:-2], *self.summary.fastest()[:3], *self._leaders[-2:]]
        close = (r for r in rivals if r is not best and _steady(r) < 1.3 * self._best)
        others = {id(record): record for record in close}.values()
        affordable = (deadline - monotonic()) / (0.03 + 6 * best.seconds)
        leaders = [best, *others][: int(max(2, min(_FINALISTS, affordable)))]
        results = self._measurer.race([record.candidate for record in leaders], deadline)
        now, retimed = time(), []
        for record, result in zip(leaders, results):
            if result and result.error:
                self._record(record.candidate, result)
            elif result:
                retimed.append((record, Retiming(result.costs, now)))
        self._log.retime(self._blank.task, retimed)
        for record, _ in retimed:
            self.summary.note_retiming(record)


def _steady(record: Record) -> float:
    return record.result.steady_seconds or inf
