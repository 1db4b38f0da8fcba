"""Shares the trials of one round among a model's tasks, by what each is expected to save."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pow

# A task gets from the first to the second of these trials in a round, or none.
_FEWEST, _MOST = 3, 5
# The gain of a task's trial number `n` falls as `(n + _DELAY) ** -_DECAY`.
_DELAY, _DECAY = 3, 1.5
_LEAST_HEADROOM, _MOST_HEADROOM = 0.2, 0.6
# The seconds of a trial until a task has shown its own, and those of starting a task.
_USUAL_TRIAL, _START = 0.15, 0.25


@dataclass(frozen=True)
class Prospect:
    """`share` is a task's part of the model's time, and `headroom` the part of its own that lies
    above the machine's limits. It has had `trials`, which took `spent` seconds of one core, and the
    last `stale` of which gained nothing."""

    share: float
    headroom: float
    trials: int = 0
    stale: int = 0
    spent: float = 0

    def gain(self, planned: int) -> float:
        """The part of the model's time that one more trial saves, for each second that it takes."""
        headroom = min(max(self.headroom, _LEAST_HEADROOM), _MOST_HEADROOM)
        age = (3 * self.trials + self.stale) / 4 + planned
        return self.share * headroom * pow(age + _DELAY, -_DECAY) / self.cost(planned)

    def cost(self, planned: int) -> float:
        start = 0 if self.trials or planned else _START / _FEWEST
        return (self.spent + _FEWEST * _USUAL_TRIAL) / (self.trials + _FEWEST) + start


def share_trials(
    prospects: Sequence[Prospect], trials: float, seconds: float, evenly: bool = False
) -> list[int]:
    """For each task, its part of at most so many trials and about so many seconds of one core.
    `evenly` gives all tasks equal times, whatever they could gain."""
    planned = [0] * len(prospects)

    def priority(n: int) -> float:
        each = prospects[n]
        return -(each.spent + planned[n] * each.cost(1)) if evenly else each.gain(planned[n])

    while trials >= 1 and seconds > 0:
        if not (open_to_more := [n for n, count in enumerate(planned) if count < _MOST]):
            break
        n = max(open_to_more, key=priority)
        # A full task that would still come first shows that the others are not worth a trial yet.
        if any(
            count >= _MOST and priority(m) > 2 * priority(n) > 0 for m, count in enumerate(planned)
        ):
            break
        count = int(min(1 if planned[n] else _FEWEST, trials))
        seconds -= count * prospects[n].cost(planned[n])
        planned[n], trials = planned[n] + count, trials - count
    return planned
