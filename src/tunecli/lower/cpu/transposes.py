"""Merges the stores of an unrolled tile whose strided accesses lie side by side into one statement.
Code generation then transposes them in registers. It needs vectorised statements."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from tunecli.ir.expr import Load, loads
from tunecli.ir.index import Index
from tunecli.ir.neighbours import lane_stride, neighbours
from tunecli.ir.stmt import Block, Stmt, Store, block
from tunecli.ir.visit import map_bodies


def merge_strided_stores(statement: Stmt) -> Stmt:
    if not isinstance(statement, Block):
        return map_bodies(statement, merge_strided_stores)
    parts: list[Stmt] = []
    for pattern, group in groupby(statement.body, _pattern):
        run = list(group)
        stores = [each for each in run if isinstance(each, Store)]
        parts += _merged(stores) if pattern and len(run) > 1 else map(merge_strided_stores, run)
    return block(parts)


def _pattern(statement: Stmt) -> object:
    """Equal for stores to one buffer whose addresses differ by constants; None for any other."""
    match statement:
        case Store((Load(buffer, (Index() as index,)) as target,)) if lane_stride(target) > 0:
            return buffer, index.terms
    return None


def _merged(stores: Sequence[Store]) -> Sequence[Store]:
    reads = [loads(store.values) for store in stores]
    targets = [store.targets[0] for store in stores]
    groups = neighbours(targets) + neighbours(load for each in reads for load in each)
    if not groups or not _are_independent(targets, reads):
        return stores
    owners = {id(x): n for n, each in enumerate(reads) for x in (*each, targets[n])}
    leaders = list(range(len(stores)))
    for group in groups:
        linked = {leaders[owners[id(access)]] for row in group for access in row}
        leaders = [min(linked) if leader in linked else leader for leader in leaders]
    return list(_by_leader(stores, leaders))


def _by_leader(stores: Sequence[Store], leaders: Sequence[int]) -> Iterator[Store]:
    for leader in dict.fromkeys(leaders):
        own = [store for store, its in zip(stores, leaders) if its == leader]
        targets, values = (x.targets[0] for x in own), (x.values[0] for x in own)
        yield Store(tuple(targets), tuple(values), own[0].lanes)


def _are_independent(targets: Sequence[Load], reads: Sequence[Sequence[Load]]) -> bool:
    """Whether no element is written twice, nor read by any store but the one that writes it."""
    written: list[int] = []
    for target, own in zip(targets, reads):
        if any(x.buffer is target.buffer and x.indices != target.indices for x in own):
            return False
        (index,), stride = target.indices, lane_stride(target)
        assert isinstance(index, Index) and index.lane
        written += range(index.offset, index.offset + index.lane.extent * stride, stride)
    return len(set(written)) == len(written)
