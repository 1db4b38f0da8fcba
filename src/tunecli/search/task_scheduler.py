"""The task scheduler: spends one budget on several tasks.

Each gets a first round. After that, a round goes to the task whose part of the weighted total is
expected to fall the most for each second of tuning.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf, sqrt
from time import monotonic

from tunecli.search.tuner import Stop, Tuner

# The share of a task's possible gain that a round is expected to bring while it is still gaining.
_EXPECTED_GAIN = 0.3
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
    """One task's use of the budget. `start(deadline)` makes its tuner or raises TimeoutError.
    `weight` is how often the kernel runs, and `reserve` the seconds kept for its last checks."""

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


def schedule_tasks(tasks: Sequence[TaskBudget], budget: Budget, evenly: bool = False) -> None:
    """Runs rounds until every task has its `stop`."""
    started = monotonic()
    while active := [task for task in tasks if not task.stop]:
        deadline = budget.deadline - sum(task.reserve for task in tasks)
        left = inf if budget.trials is None else budget.trials - sum(s.trials for s in tasks)
        for task in active:
            task.stop = _limit_reached(task, budget, deadline, left)
        if not (active := [task for task in active if not task.stop]):
            break
        task = _next(active, tasks, evenly)
        # A task with no kernel yet may never get one, so it is held to an equal part of the rest.
        if not task.bests:
            parts = sum(not each.bests for each in active)
        else:
            parts = len(active) if task.best == inf else 1
        most = min(left if left == inf else ceil(left / parts), _patience_left(task, budget))
        end = deadline if task.best < inf else budget.hard_deadline
        end = min(end, monotonic() + max((end - monotonic()) / parts, 2 * task.spent))
        if task.best == inf and deadline - monotonic() < parts:
            most = min(most, 2)
        spent = (monotonic() - started) / max(deadline - started, 1e-9)
        _round(task, most, end, max(spent, _progress(task, budget, left)))


def _round(task: TaskBudget, most: float, deadline: float, progress: float) -> None:
    start = monotonic()
    try:
        if task.tuner is None:
            task.tuner = task.start(deadline)
            task.starting = task.spent + monotonic() - start
        task.stop = task.tuner.round(most, deadline, progress)
    except TimeoutError:
        pass  # It gets another turn, and more time, once the others have had theirs.
    task.spent += monotonic() - start
    task.bests.append(task.best)


def _limit_reached(task: TaskBudget, budget: Budget, deadline: float, left: float) -> Stop | None:
    if left <= 0:
        return Stop.TRIALS
    if task.best == inf:
        return Stop.TIME if monotonic() >= budget.hard_deadline else None
    if monotonic() >= deadline or task.spent + task.reserve >= budget.seconds_each:
        return Stop.TIME
    return Stop.NO_GAIN if _patience_left(task, budget) <= 0 else None


def _patience_left(task: TaskBudget, budget: Budget) -> float:
    if budget.patience is None or task.tuner is None or task.best == inf:
        return inf if budget.patience is None else max(budget.patience, 1)
    return budget.patience - task.tuner.stale


def _progress(task: TaskBudget, budget: Budget, trials_left: float) -> float:
    """The fraction spent of the nearest limit, the deadline aside."""
    return max(
        1 - trials_left / budget.trials if budget.trials else 0,
        1 - _patience_left(task, budget) / budget.patience if budget.patience else 0,
        task.spent / budget.seconds_each,
    )


def _next(active: Sequence[TaskBudget], tasks: Sequence[TaskBudget], evenly: bool) -> TaskBudget:
    for task in active:
        if not task.bests:
            return task
    least = min(active, key=lambda task: task.spent)
    fair = sum(task.spent for task in tasks) / len(tasks)
    working = [task for task in active if task.best < inf]
    behind = [task for task in active if task.best == inf and task.spent <= fair]
    if evenly or behind or not working:
        return min(behind, key=lambda task: task.spent, default=least)
    top_speed = max(task.operations / task.best for task in tasks)
    return max(working, key=lambda task: _expected_gain(task, top_speed))


def _expected_gain(task: TaskBudget, top_speed: float) -> float:
    """Weighted seconds saved per second of tuning: the mean of the recent gain and of a guess from
    the gap to the best FLOP/s of any task. The guess decays, since the task may be memory-bound."""
    rounds, best = len(task.bests), task.best
    earlier = [each for each in task.bests[-3:] if each < inf] or [best]
    recent = (1 - best / earlier[0]) / len(earlier)
    headroom = 1 - (1 - _LEAST_HEADROOM) * task.operations / best / (top_speed or inf)
    expected = _EXPECTED_GAIN * headroom / (rounds * sqrt(rounds))
    seconds_a_round = (task.spent - task.starting) / rounds + 1e-9
    return task.weight * best * (recent + expected) / 2 / seconds_a_round
