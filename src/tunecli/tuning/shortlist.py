"""Tuning without timing: the best candidates by the estimate are checked, and stored as such."""

from dataclasses import replace
from time import monotonic

from tunecli.errors import SpillError
from tunecli.measure.failure import TrialFailure
from tunecli.records.record import Result
from tunecli.search.evolution import Evolution
from tunecli.search.task_scheduler import Budget
from tunecli.search.tuner import Stop
from tunecli.tuning.task_run import TaskRun

_LENGTH, _LONGEST = 8, 64
# Evolution takes this share of the time, up to these seconds.
_SEARCH_SHARE, _LONGEST_SEARCH = 0.4, 10.0
_ATTEMPTS = 4  # For each place on the list.


def store_shortlist(run: TaskRun, budget: Budget) -> Stop:
    """With a budget of no trials it still stores the first choice, and counts only failures."""
    report, context = run.report, run.context
    try:
        run.prepare(budget.hard_deadline)
    except TimeoutError:
        return Stop.TIME
    evolution = Evolution(run.space, context.seed)
    for record in run.earlier if report.best else ():
        evolution.exclude(record.candidate)
    length = _LENGTH if budget.trials is None else min(max(budget.trials, 1), _LONGEST)
    seconds = min(_SEARCH_SHARE * (budget.deadline - monotonic()), _LONGEST_SEARCH)
    with context.stopwatch.phase("search"):
        evolution.evolve_until_stale(seconds if budget.trials != 0 else 0)
    stored = 0
    for _ in range(_ATTEMPTS * length):
        deadline = budget.deadline if report.best else budget.hard_deadline
        if monotonic() >= deadline:
            return Stop.TIME
        with context.stopwatch.phase("search"):
            candidates = evolution.best(min(length - stored, 4 if stored else 2))
        if not candidates:
            return Stop.EXHAUSTED
        for candidate, outcome in run.measurer.check(candidates, deadline):
            if not isinstance(outcome, TrialFailure):
                result = Result.estimated(evolution.estimate(candidate))
                record = replace(run.prototype, candidate=candidate, result=result)
                if not report.best or (report.best.result.estimate or 0) > (result.estimate or 0):
                    report.best, report.accuracy = record, outcome
            elif isinstance(outcome.cause, SpillError):
                report.dropped += 1
                continue
            else:
                record = replace(run.prototype, candidate=candidate, result=outcome.result())
            context.log.append(record)
            if budget.trials != 0 or record.result.error:
                run.count(record)
            if report.best:  # Failures fill no place until a kernel has been found.
                stored += 1
        if stored == length:
            return Stop.TRIALS if budget.trials in (0, length) else Stop.SHORTLISTED
    return Stop.SHORTLISTED if report.best else Stop.FAILING
