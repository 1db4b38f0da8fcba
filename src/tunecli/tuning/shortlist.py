"""Tuning without timing: the best candidates by the estimate are checked, and stored as such."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic

from tunecli.errors import SpillError
from tunecli.measure.failure import TrialFailure
from tunecli.records.record import Candidate, Record, Result
from tunecli.records.writer import LogWriter
from tunecli.search.evolution import Evolution
from tunecli.search.task_scheduler import Budget
from tunecli.search.tuner import Stop
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.executor import TaskMeasurer
from tunecli.tuning.reports import TaskReport

_LENGTH, _LONGEST = 8, 64
_THINKING_SHARE, _LONGEST_THINKING = 0.4, 10.0
_ATTEMPTS = 4  # For each place on the list.


@dataclass(frozen=True)
class Shortlist:
    """`blank` is a record of the task. `on_trial` hears of each record that is stored."""

    report: TaskReport
    blank: Record
    evolution: Evolution
    measurer: TaskMeasurer
    log: LogWriter
    stopwatch: Stopwatch
    on_trial: Callable[[Record], None]

    def run(self, budget: Budget) -> Stop:
        """With no trials at all, it still stores the first choice."""
        length = _LENGTH if budget.trials is None else min(max(budget.trials, 1), _LONGEST)
        thinking = min(_THINKING_SHARE * (budget.deadline - monotonic()), _LONGEST_THINKING)
        with self.stopwatch.phase("search"):
            self.evolution.evolve_until_stale(thinking if budget.trials != 0 else 0)
        stored = 0
        for _ in range(_ATTEMPTS * length):
            deadline = budget.deadline if self.report.best else budget.hard_deadline
            if monotonic() >= deadline:
                return Stop.TIME
            with self.stopwatch.phase("search"):
                candidates = self.evolution.best(min(length - stored, 4 if stored else 2))
            if not candidates:
                return Stop.EXHAUSTED
            stored += self._check(candidates, deadline)
            if stored == length:
                return Stop.TRIALS if budget.trials in (0, length) else Stop.SHORTLISTED
        return Stop.SHORTLISTED if self.report.best else Stop.FAILING

    def _check(self, candidates: list[Candidate], deadline: float) -> int:
        report, stored = self.report, 0
        for candidate, outcome in self.measurer.check(candidates, deadline):
            if isinstance(outcome, TrialFailure):
                if isinstance(outcome.cause, SpillError):
                    report.dropped += 1
                    continue
                record = replace(self.blank, candidate=candidate, result=outcome.result())
            else:
                result = Result.estimated(self.evolution.estimate(candidate))
                record = replace(self.blank, candidate=candidate, result=result)
                best = report.best
                if not best or (best.result.estimate or 0) > (result.estimate or 0):
                    report.best, report.accuracy = record, outcome
            self.log.append(record)
            self.on_trial(record)
            stored += bool(report.best)  # Failures alone are no reason to stop looking.
        return stored
