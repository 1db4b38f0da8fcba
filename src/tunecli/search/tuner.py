"""The tuning of one task, a round at a time: propose, measure, record; at the end, race."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from math import inf
from time import monotonic, time

from tunecli.records.record import Candidate, ErrorKind, Identity, Record, Result, Retiming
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
# With no kernel yet, so many failures end the search. One that took a whole timeout counts double.
_HOPELESS_FAILURES = 16
_TIMEOUTS = (ErrorKind.BUILD_TIMEOUT, ErrorKind.RUN_TIMEOUT)


class Stop(StrEnum):
    TIME = "time"
    TRIALS = "trials"
    NO_GAIN = "no_gain"
    EXHAUSTED = "exhausted"
    SHORTLISTED = "shortlisted"
    FAILING = "failing"
    INTERRUPTED = "interrupted"


class Tuner:
    """`blank` is a record of the task, from which those of its trials are made. `best` is the
    least steady time so far, and `stale` the number of trials since that fell."""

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
        self.best, self.trials, self.stale = inf, 0, 0
        self._thinking, self._failures, self._anchored = _FIRST_THINKING, 0, False
        self._leaders: list[Record] = []
        self._openings: set[Identity] = set()
        self._opened: list[Record] = []

    @property
    def in_flight(self) -> int:
        return self._measurer.in_flight

    def resume(
        self, earlier: Iterable[Record], related: Sequence[Record], nearby: Sequence[Record] = ()
    ) -> None:
        """Learns from the task's earlier trials. The best of `related`, which were timed elsewhere
        or only estimated, are measured first, and then the choices that won at `nearby` sizes.

        If all earlier trials failed they may be tried again, since the user may have cured that.
        """
        ranked = sorted(earlier, key=_steady)
        with self._stopwatch.phase("search"):
            self.best = min(map(_steady, ranked), default=inf)
            for record in ranked:
                self.summary.add(record)
            for place, record in enumerate(ranked if self.best < inf else ()):
                if place < _RECALLED and (record.seconds or record.result.error):
                    self._evolution.observe(record.candidate, record.result)
                elif record.result.estimate is None:
                    self._evolution.exclude(record.candidate)
            estimated = [record for record in (*ranked, *related) if record.result.estimate]
            estimated.sort(key=lambda record: record.result.estimate or inf)
            self._evolution.suggest([r.candidate for r in estimated], _SHORTLISTED)
            self._evolution.suggest([r.candidate for r in related if r.seconds], _SUGGESTED)
            self._openings = self._evolution.open()
            self._opened = [r for r in ranked if r.candidate.identity in self._openings]
            self._evolution.adapt(r.candidate.choices or {} for r in nearby[:_SUGGESTED])

    def round(self, most: float, deadline: float, progress: float) -> Stop | None:
        """Up to `most` trials, of which some may still be in flight afterwards. `progress` is the
        share of the budget that is spent. It says if the search has come to an end of its own."""
        if not self._anchored and (best := self.summary.best) and best.seconds:
            self._measurer.anchor(best.candidate, _steady(best))
        self._anchored = True
        size = max(
            _ROUND if self.trials >= 2 * _FIRST_ROUND else _FIRST_ROUND, self._measurer.width
        )
        count = int(min(size, most))
        with self._stopwatch.phase("search"):
            seconds = min(self._thinking, 0.1 * (deadline - monotonic()))
            candidates = self._evolution.propose(count, seconds, progress)
        start = monotonic()
        for candidate, result in self._measurer.measure(candidates, deadline):
            self.record(candidate, result)
            if self.best == inf and self._failures >= _HOPELESS_FAILURES:
                return Stop.FAILING
        self._thinking = _THINKING_SHARE * (monotonic() - start)
        if not self.in_flight and self._evolution.take_back():  # The deadline cut those off.
            return None
        return Stop.EXHAUSTED if len(candidates) < count else None

    def drain(self, deadline: float) -> None:
        """Waits for the trials that are in flight."""
        for candidate, result in self._measurer.measure([], deadline) if self.in_flight else ():
            self.record(candidate, result)

    def record(self, candidate: Candidate, result: Result) -> None:
        record = replace(self._blank, candidate=candidate, result=result)
        self._log.append(record)
        self.summary.add(record)
        self.trials, self.stale = self.trials + 1, self.stale + 1
        self._failures += bool(result.error) + (result.error in _TIMEOUTS)
        if _steady(record) < self.best * (1 - _LEAST_GAIN):
            self.best, self.stale = _steady(record), 0
        others = (r for r in self._leaders if r.candidate.identity != candidate.identity)
        self._leaders = sorted([*others, record], key=_steady)[:_FINALISTS]
        self._opened += [record] * (candidate.identity in self._openings)
        self._evolution.observe(candidate, result)
        self._on_trial(record)

    def race(self, deadline: float) -> None:
        """One lucky timing must not crown a kernel. The reigning best always takes part, and so
        does the best opening, such as a library, unless it is far behind."""
        best = self.summary.best
        if not self.trials or best is None or best.seconds is None:
            return
        # Who is fastest by the clock may only have met a quiet moment, and the reverse.
        rivals = [*self._leaders[:-2], *self.summary.fastest()[:3], *self._leaders[-2:]]
        close = [r for r in sorted(self._opened, key=_steady)[:1] if _steady(r) < 3 * self.best]
        close += [r for r in rivals if _steady(r) < 1.3 * self.best]
        others = {id(record): record for record in close if record is not best}.values()
        affordable = (deadline - monotonic()) / (0.03 + 6 * best.seconds)
        leaders = [best, *others][: int(max(2, min(_FINALISTS, affordable)))]
        results = self._measurer.race([record.candidate for record in leaders], deadline)
        now, retimed = time(), []
        for record, result in zip(leaders, results):
            if result and result.error:
                self.record(record.candidate, result)
            elif result:
                retimed.append((record, Retiming(result.costs, now)))
        self._log.retime(self._blank.task, retimed)
        for record, _ in retimed:
            self.summary.note_retiming(record)


def _steady(record: Record) -> float:
    return record.result.steady_seconds or inf
