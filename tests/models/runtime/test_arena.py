from itertools import combinations
from random import Random

import pytest

from hand_made_plans import size
from tunecli.codegen.model.arena import ArenaBlock, aligned, plan_arena
from tunecli.ir.index import Size, length_at


@pytest.mark.parametrize("seed", range(5))
def test_blocks_that_are_live_together_never_overlap_at_any_size(seed):
    rng, n = Random(seed), size("n")
    lengths = [aligned(x) for x in (0, 64, 1000, 40_000, 4 * n, 100 * n - 300, n * n)]
    starts = [rng.randrange(30) for _ in range(40)]
    blocks = [ArenaBlock(rng.choice(lengths), x, x + rng.randrange(8)) for x in starts]
    plan = plan_arena(blocks)
    for value in (0, 1, 128, 4096):
        sizes = {Size("n", 4096): value}
        offsets, total = plan.offsets(sizes)
        ends = {x: offsets[x] + length_at(x.bytes, sizes) for x in blocks}
        assert total == max(ends.values()) and not any(x % 64 for x in offsets.values())
        for a, b in combinations(blocks, 2):
            if a.first <= b.last and b.first <= a.last:
                assert ends[a] <= offsets[b] or ends[b] <= offsets[a]


def test_a_chain_takes_the_room_of_two_blocks():
    assert plan_arena([ArenaBlock(640, n, n + 1) for n in range(20)]).offsets({})[1] == 1280


def test_what_was_freed_last_is_used_first():
    cold, kept, warm, new = (
        ArenaBlock(64, 0, 5),
        ArenaBlock(64, 1, 9),
        ArenaBlock(64, 2, 6),
        ArenaBlock(64, 7, 8),
    )
    offsets, _ = plan_arena([cold, kept, warm, new]).offsets({})
    assert offsets[new] == offsets[warm]
