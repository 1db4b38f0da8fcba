"""How a budget is shared, among tuners that only pretend and a clock that only they move."""

from math import inf

import pytest

from tunecli.search import task_scheduler
from tunecli.search.task_scheduler import Budget, TaskBudget, schedule_tasks
from tunecli.search.tuner import Stop


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Pretender:
    """Its time falls towards `floor`. With no floor, each trial hangs until the deadline."""

    in_flight = trials = stale = 0

    def __init__(self, clock, floor, excess):
        self.clock, self.floor, self.excess, self.best = clock, floor, excess, inf

    def round(self, most, deadline, progress):
        self.trials += min(most, 8)
        if self.floor is None:
            self.clock.now = min(deadline, self.clock.now + 80)
        else:
            self.clock.now += 1
            self.best = self.floor * (1 + self.excess * 8 / self.trials)


@pytest.fixture
def shared(monkeypatch):
    def run(tasks, budget, evenly=False):
        monkeypatch.setattr(task_scheduler, "monotonic", clock := Clock())
        tuners = [Pretender(clock, floor, excess) for floor, excess, _ in tasks]
        shares = [
            TaskBudget(lambda _, t=t: t, task[2], task[0] or 1) for t, task in zip(tuners, tasks)
        ]
        schedule_tasks(shares, budget, evenly)
        return shares

    return run


def total(shares):
    return sum(share.weight * share.best for share in shares)


def test_time_goes_where_the_weighted_total_falls_most(shared):
    tasks = [(1.0, 1.0, 20), (1.0, 1.0, 1), (1e-3, 1.0, 20), (1.0, 0.0, 1)]
    by_gain, evenly = (shared(tasks, Budget(40, 41), evenly) for evenly in (False, True))
    heavy, light, tiny, finished = (share.spent for share in by_gain)
    assert heavy > 2 * light > 2 * finished and tiny == 1
    assert [share.spent for share in evenly] == [10] * 4 and total(by_gain) < total(evenly)


def test_a_hopeless_task_takes_no_more_than_its_part(shared):
    hopeless, *others = shared([(None, 0, 100), (1.0, 1.0, 1), (1.0, 1.0, 1)], Budget(60, 61))
    assert sum(share.spent for share in others) >= 30 and hopeless.stop is Stop.TIME


def test_few_trials_still_give_each_task_a_kernel(shared):
    assert [share.trials for share in shared([(1.0, 1.0, 1)] * 3, Budget(trials=7))] == [3, 2, 2]
