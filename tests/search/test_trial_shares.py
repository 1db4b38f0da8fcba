"""How a round's trials are shared among the tasks of a model."""

from dataclasses import replace

from tunecli.search.trial_shares import Prospect, share_trials

LARGE, NEAR_LIMIT, TINY = Prospect(0.3, 0.5), Prospect(0.3, 0.05), Prospect(0.001, 0.9)


def spent(prospects, rounds, evenly=False):
    for _ in range(rounds):
        counts = share_trials(prospects, 8, 100, evenly)
        prospects = [
            replace(x, trials=x.trials + n, stale=x.stale + n, spent=x.spent + n / 4)
            for x, n in zip(prospects, counts)
        ]
    return [each.trials for each in prospects]


def test_trials_follow_share_and_headroom_and_a_tiny_task_gets_none():
    large, near_limit, tiny = spent([LARGE, NEAR_LIMIT, TINY], 12)
    assert large > 1.5 * near_limit > 0 == tiny


def test_evenly_all_get_as_many():
    counts = spent([LARGE, NEAR_LIMIT, TINY], 12, evenly=True)
    assert max(counts) - min(counts) <= 5


def test_a_round_keeps_to_its_trials_and_its_seconds():
    assert sum(share_trials([LARGE] * 9, 7, 100)) == 7
    assert 0 < sum(share_trials([LARGE] * 9, 100, 1)) < sum(share_trials([LARGE] * 9, 100, 3))
