"""The tuning of one task, a round at a time: propose, measure, record; at the end, race."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from math import inf
from statistics import median
from time import monotonic, time

from tunecli.records.record import (
    LONG_RUN,
    Candidate,
    ErrorKind,
    Identity,
    Noise,
    Record,
    Result,
    Retiming,
)
from tunecli.records.steps import decode, encode
from tunecli.records.summary import TaskSummary
from tunecli.records.writer import LogWriter
from tunecli.schedule.loop_steps import Annotate
from tunecli.schedule.loops import Annotation
from tunecli.search.evolution import Evolution
from tunecli.search.space import Measurer
from tunecli.stopwatch import Stopwatch

_FIRST_ROUND, _ROUND = 8, 16
# The seconds that proposing the first round may take; then its share of the time of measuring.
_FIRST_SEARCH, _SEARCH_SHARE = 0.4, 0.15
_FINALISTS = 8
_OBSERVED_ON_RESUME = 400
_SUGGESTED, _SHORTLISTED = 4, 64
_LEAST_GAIN = 0.01
# A kernel this quick costs far less to time than to build, so all that are built are timed.
_QUICK_RUN = 0.01
# The position of the serial schedule in its round, and the progress at which a second is tried.
_SERIAL_PLACE, _SERIAL_AGAIN = 2, 0.6
# With no kernel yet, this many failures end the search. A timeout counts as two.
_MOST_FAILURES = 16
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
    """Each trial's record is a copy of `prototype`. `best` is the least time so far, corrected for
    the machine's slowdown, and `stale` counts the trials since it improved. `noise` is that of the
    final race. A round of slow kernels ends early once `is_late` returns true."""

    def __init__(
        self,
        prototype: Record,
        evolution: Evolution,
        measurer: Measurer,
        log: LogWriter,
        stopwatch: Stopwatch,
        on_trial: Callable[[Record], None] = lambda record: None,
        is_late: Callable[[], bool] = lambda: False,
    ) -> None:
        self._prototype, self._evolution, self._measurer = prototype, evolution, measurer
        self._log, self._stopwatch, self._on_trial = log, stopwatch, on_trial
        self._is_late = is_late
        self.summary = TaskSummary(prototype.task)
        self.best, self.trials, self.stale = inf, 0, 0
        self._search_seconds, self._failures, self._has_started = _FIRST_SEARCH, 0, False
        self._leaders: list[Record] = []
        self._required: set[Identity] = set()
        self._required_records: list[Record] = []
        self._serial: list[Identity] = []
        self._serial_records: list[Record] = []
        self._spare: list[Candidate] = []
        self.noise = Noise()

    @property
    def in_flight(self) -> int:
        return self._measurer.in_flight

    def resume(
        self, earlier: Iterable[Record], related: Sequence[Record], nearby: Sequence[Record] = ()
    ) -> None:
        """Learns from the task's earlier trials. The best of `related`, which were timed elsewhere
        or only estimated, are measured first, and then the choices that won at `nearby` sizes.

        If all earlier trials failed they may be tried again, since the cause may have been fixed.
        """
        ranked = sorted(earlier, key=_steady)
        with self._stopwatch.phase("search"):
            self.best = min(map(_steady, ranked), default=inf)
            for record in ranked:
                self.summary.add(record)
            for place, record in enumerate(ranked if self.best < inf else ()):
                if place < _OBSERVED_ON_RESUME and (record.seconds or record.result.error):
                    self._evolution.observe(record.candidate, record.result)
                elif record.result.estimate is None:
                    self._evolution.exclude(record.candidate)
            estimated = [record for record in (*ranked, *related) if record.result.estimate]
            estimated.sort(key=lambda record: record.result.estimate or inf)
            self._evolution.suggest([r.candidate for r in estimated], _SHORTLISTED)
            self._evolution.suggest([r.candidate for r in related if r.seconds], _SUGGESTED)
            self._required = self._evolution.suggest_required()
            self._required_records = [r for r in ranked if r.candidate.identity in self._required]
            self._evolution.adapt(r.candidate.choices or {} for r in nearby[:_SUGGESTED])

    def round(self, most: float, deadline: float, progress: float) -> Stop | None:
        """Up to `most` trials, of which some may still be in flight afterwards. `progress` is the
        share of the budget that is spent. Returns a reason if the search cannot go on."""
        if not self._has_started and (best := self.summary.best) and best.seconds:
            self._measurer.set_baseline(best.candidate, _steady(best))
        self._has_started = True
        size = max(
            _ROUND if self.trials >= 2 * _FIRST_ROUND else _FIRST_ROUND, self._measurer.width
        )
        count = int(min(size, most))
        # A few more are proposed than are measured. They lead the next round, and so can be built
        # while the rest of it is being chosen.
        spare = self._measurer.build_ahead(self._spare) if count >= _ROUND else 0
        with self._stopwatch.phase("search"):
            seconds = min(self._search_seconds, 0.1 * (deadline - monotonic()))
            proposed = self._proposals(count + spare, seconds, progress)
        candidates, self._spare = proposed[:count], proposed[count:]
        start = monotonic()
        for candidate, result in self._measurer.measure(candidates, deadline):
            self.record(candidate, result)
            if self.best == inf and self._failures >= _MOST_FAILURES:
                return Stop.FAILING
            if _QUICK_RUN < self.best < inf and not self.in_flight and self._is_late():
                break
        self._search_seconds = _SEARCH_SHARE * (monotonic() - start)
        if not self.in_flight and self._evolution.requeue_unmeasured():
            return None
        return Stop.EXHAUSTED if len(candidates) < count else None

    def _proposals(self, count: int, seconds: float, progress: float) -> list[Candidate]:
        """On a busy machine threads wait for each other, which the model cannot know. So the first
        round, and one late round, has the leading schedule without its threads."""
        due = not self._serial or (progress >= _SERIAL_AGAIN and len(self._serial) == 1)
        if count < 2 or not due:
            return self._evolution.propose(count, seconds, progress)
        candidates = self._evolution.propose(count - 1, seconds, progress)
        best = self.summary.best
        for leader in [best.candidate] if best else candidates[:1]:
            serial = _without_threads(leader)
            self._serial.append(serial.identity)
            self._evolution.suggest([serial], 1)
        candidates[_SERIAL_PLACE:_SERIAL_PLACE] = self._evolution.propose(1, 0, progress)
        return candidates

    def drain(self, deadline: float) -> None:
        """Waits for the trials that are in flight."""
        for candidate, result in self._measurer.measure([], deadline) if self.in_flight else ():
            self.record(candidate, result)

    def record(self, candidate: Candidate, result: Result) -> None:
        record = replace(self._prototype, candidate=candidate, result=result)
        self._log.append(record)
        self.summary.add(record)
        self.trials, self.stale = self.trials + 1, self.stale + 1
        if result.error:
            self._failures += 2 if result.error in _TIMEOUTS else 1
        if _steady(record) < self.best * (1 - _LEAST_GAIN):
            self.best, self.stale = _steady(record), 0
        others = (r for r in self._leaders if r.candidate.identity != candidate.identity)
        self._leaders = sorted([*others, record], key=_steady)[:_FINALISTS]
        if candidate.identity in self._required:
            self._required_records.append(record)
        elif candidate.identity in self._serial:
            self._serial_records.append(record)
        self._evolution.observe(candidate, result)
        self._on_trial(record)

    def race(self, deadline: float) -> None:
        """Times the leaders again in turns, so that one lucky timing cannot decide the winner.

        The best required candidate, such as a library call, and the best serial schedule take part
        unless they are far behind. Kernels too slow to race by the deadline keep their one timing.
        """
        best = self.summary.best
        if not self.trials or best is None or best.seconds is None:
            return
        # Raw and corrected times can each mislead, so the leaders by both take part.
        rivals = [*self._leaders[:-2], *self.summary.fastest()[:3], *self._leaders[-2:]]
        groups = self._required_records, self._serial_records
        special = [min(each, key=_steady) for each in groups if each]
        close = [r for r in special if _steady(r) < 3 * self.best]
        close += [r for r in rivals if _steady(r) < 1.3 * self.best]
        others = {id(record): record for record in close if record is not best}.values()
        leaders = [best, *others][: finalists(best.seconds, deadline - monotonic())]
        if not leaders:
            return
        results = self._measurer.race([record.candidate for record in leaders], deadline)
        now, retimed = time(), []
        for record, result in zip(leaders, results):
            if result and result.error:
                self.record(record.candidate, result)
            elif result:
                retimed.append((record, Retiming(result.costs, now)))
        self._log.retime(self._prototype.task, retimed)
        if noises := [result.noise for result in results if result and not result.error]:
            self.noise = Noise(median(n.spread for n in noises), max(n.waiting for n in noises))
        for record, _ in retimed:
            self.summary.note_retiming(record)


def finalists(run_seconds: float, race_seconds: float) -> int:
    """How many kernels a race has time for. Two short ones always fit, in its overrun."""
    affordable = int(min(race_seconds / (0.03 + 6 * run_seconds), _FINALISTS))
    return max(affordable, 2) if affordable >= 2 or run_seconds <= LONG_RUN else 0


def _without_threads(candidate: Candidate) -> Candidate:
    """The annotations stay as steps that do nothing, since other steps may count them."""
    steps = [
        encode(replace(step, annotation=Annotation.NONE))
        if isinstance(step, Annotate) and step.annotation is Annotation.PARALLEL
        else encode(step)
        for step in map(decode, candidate.steps)
    ]
    return Candidate(steps, candidate.layout, candidate.choices, candidate.variant)


def _steady(record: Record) -> float:
    return record.result.steady_seconds or inf
