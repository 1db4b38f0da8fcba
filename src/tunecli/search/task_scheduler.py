"""Spends one budget on several tasks.

Each gets a first round. After that, a round goes to the task whose part of the weighted total is
expected to fall the most for each second of tuning.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf, sqrt
from time import monotonic

from tunecli.search.tuner import Stop, Tuner

# The share of a task's possible gain that a round is expected to bring while it is still gaining.
_PROMISE = 0.3
_LEAST_HEADROOM = 0.2


@dataclass(frozen=True)
class Budget:
    """Deadlines are on the clock of `time.monotonic`. A task with no kernel yet may go on until
    `hard_deadline`. A task ends after `patience` trials without a gain, or after `seconds_each`."""

    deadline: float = inf
    hard_deadline: float = inf
    trials: int | None = None
    patience: int | None = None
    seconds_each: float = inf


@dataclass(eq=False)
class TaskBudget:
    """A task's part in a run. `start` makes its tuner, and may raise a TimeoutError at the deadline
    that it is given. `weight` is how often the kernel runs, and `reserve` the seconds to leave."""

    start: Callable[[float], Tuner]
    weight: float = 1
    operations: float = 0
    reserve: float = 0
    tuner: Tuner | None = None
    stop: Stop | None = None
    spent: float = 0
    starting: float = 0  # The part of `spent` that came before any round.
    bests: list[float] = field(default_factory=list)  # After each round.

    @property
    def best(self) -> float:
        return self.tuner.best if self.tuner else inf

    @property
    def trials(self) -> int:
        return self.tuner.trials + self.tuner.in_flight if self.tuner else 0


def schedule_tasks(shares: Sequence[TaskBudget], budget: Budget, evenly: bool = False) -> None:
    """Runs rounds until every share has its `stop`."""
    started = monotonic()
    while active := [share for share in shares if not share.stop]:
        deadline = budget.deadline - sum(share.reserve for share in shares)
        left = inf if budget.trials is None else budget.trials - sum(s.trials for s in shares)
        for share in active:
            share.stop = _limit_reached(share, budget, deadline, left)
        if not (active := [share for share in active if not share.stop]):
            break
        share = _next(active, shares, evenly)
        # One without a kernel may be hopeless, so it must leave the others their part.
        if not share.bests:
            parts = sum(not each.bests for each in active)
        else:
            parts = len(active) if share.best == inf else 1
        most = min(left if left == inf else ceil(left / parts), _patience_left(share, budget))
        end = deadline if share.best < inf else budget.hard_deadline
        end = min(end, monotonic() + max((end - monotonic()) / parts, 2 * share.spent))
        if share.best == inf and deadline - monotonic() < parts:
            most = min(most, 2)
        spent = (monotonic() - started) / max(deadline - started, 1e-9)
        _round(share, most, end, max(spent, _progress(share, budget, left)))


def _round(share: TaskBudget, most: float, deadline: float, progress: float) -> None:
    start = monotonic()
    try:
        if share.tuner is None:
            share.tuner = share.start(deadline)
            share.starting = share.spent + monotonic() - start
        share.stop = share.tuner.round(most, deadline, progress)
    except TimeoutError:
        pass  # It gets another turn, and more time, once the others have had theirs.
    share.spent += monotonic() - start
    share.bests.append(share.best)


def _limit_reached(share: TaskBudget, budget: Budget, deadline: float, left: float) -> Stop | None:
    if left <= 0:
        return Stop.TRIALS
    if share.best == inf:
        return Stop.TIME if monotonic() >= budget.hard_deadline else None
    if monotonic() >= deadline or share.spent + share.reserve >= budget.seconds_each:
        return Stop.TIME
    return Stop.NO_GAIN if _patience_left(share, budget) <= 0 else None


def _patience_left(share: TaskBudget, budget: Budget) -> float:
    if budget.patience is None or share.tuner is None or share.best == inf:
        return inf if budget.patience is None else max(budget.patience, 1)
    return budget.patience - share.tuner.stale


def _progress(share: TaskBudget, budget: Budget, trials_left: float) -> float:
    """By the limits other than the deadline, whichever is the nearest."""
    return max(
        1 - trials_left / budget.trials if budget.trials else 0,
        1 - _patience_left(share, budget) / budget.patience if budget.patience else 0,
        share.spent / budget.seconds_each,
    )


def _next(active: Sequence[TaskBudget], shares: Sequence[TaskBudget], evenly: bool) -> TaskBudget:
    for share in active:
        if not share.bests:
            return share
    least = min(active, key=lambda share: share.spent)
    fair = sum(share.spent for share in shares) / len(shares)
    working = [share for share in active if share.best < inf]
    behind = [share for share in active if share.best == inf and share.spent <= fair]
    if evenly or behind or not working:
        return min(behind, key=lambda share: share.spent, default=least)
    top_speed = max(share.operations / share.best for share in shares)
    return max(working, key=lambda share: _expected_gain(share, top_speed))


def _expected_gain(share: TaskBudget, top_speed: float) -> float:
    """Half from its last rounds, and half from how far it is behind the fastest task's rate of
    arithmetic. Memory may be the cause of that, so it counts for less with each round."""
    rounds, best = len(share.bests), share.best
    earlier = [each for each in share.bests[-3:] if each < inf] or [best]
    recent = (1 - best / earlier[0]) / len(earlier)
    headroom = 1 - (1 - _LEAST_HEADROOM) * share.operations / best / (top_speed or inf)
    promise = _PROMISE * headroom / (rounds * sqrt(rounds))
    seconds_a_round = (share.spent - share.starting) / rounds + 1e-9
    return share.weight * best * (recent + promise) / 2 / seconds_a_round
