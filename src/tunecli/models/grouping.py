"""Groups a model's operations into kernels, by their access patterns.

An *anchor* is a product or a reduction over a window. It takes its *epilogue*: the maps after it
that use each of its results once. Two products with a softmax between them are one anchor. Any
other operation joins the group that reads it, if there is only one; a move joins each that does.
The last operation of a group is its *root*, and only that one's results are stored.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import islice
from math import prod

from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.models.graph import Computed, Graph
from tunecli.models.patterns import (
    has_divisions,
    has_window,
    is_channelwise,
    is_product,
    is_reshape,
    loads_of,
    moved,
    only_selects,
    operands_of,
    reads_each_once,
)
from tunecli.models.quantised.coded import coded_by

_LARGEST_GROUP = 40
_MOST_REDUCTIONS = 3  # In a group with no anchor. Each makes its schedules harder to search.
_CHEAP_OPERATIONS = 8
# Of a tensor that the second cache holds with ease, and of one that it does not hold.
_SMALL_BYTES, _LARGE_BYTES = 1 << 18, 1 << 20


def groups_of(graph: Graph) -> list[list[Computed]]:
    """In an order in which they can run, and each in the graph's order."""
    grouping = _Grouping(graph)
    for op in reversed(graph.operations):
        if isinstance(op, Compute) and is_anchor(op) and op not in grouping.claimed:
            grouping.claim(op)
    return grouping.groups()


def is_anchor(op: Operation) -> bool:
    return is_product(op) or (isinstance(op, Compute) and bool(op.reducer) and has_window(op))


def _share_a_kernel(first: Compute, between: Buffer, second: Compute) -> bool:
    """A depthwise convolution is bound by memory, so it joins a pointwise one beside it: the one
    before it, if it shrinks a result that would overflow the caches, or else the one after it."""
    if not (is_product(first) and is_product(second)):
        return False
    if is_channelwise(first) and not has_window(second):
        return _item_bytes(between) >= _SMALL_BYTES and not _shrinks_a_large_input(first)
    return not has_window(first) and is_channelwise(second) and _shrinks_a_large_input(second)


def _shrinks_a_large_input(op: Compute) -> bool:
    largest = max(map(_item_bytes, op.inputs))
    return largest >= max(_LARGE_BYTES, 2 * _item_bytes(op.outputs[0]))


def _item_bytes(tensor: Buffer) -> int:
    """For one item, where the first dimension is a batch. It is 0 if any other varies."""
    fixed = [length for length in tensor.lengths if isinstance(length, int)]
    is_known = all(isinstance(length, int) for length in tensor.lengths[1:])
    return prod(fixed) * tensor.dtype.bytes if is_known else 0


def _is_dividing_reshape(op: Compute) -> bool:
    return is_reshape(op) and has_divisions(loads_of(op)[0])


def _is_map(op: Operation) -> bool:
    return isinstance(op, Compute) and not op.reducer


class _Grouping:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._positions = {op: n for n, op in enumerate(graph.operations)}
        self.claimed: dict[Computed, Computed] = {}  # The root for an anchor and its epilogue.
        self._anchors = defaultdict[Computed, list[Computed]](list)  # By their root.

    def claim(self, anchor: Compute) -> None:
        """Later anchors come first, so a sum of two results goes to the one computed last."""
        if total := self._total_of(anchor):
            self._join([anchor], self.claimed[total])
        elif between := self._up_to_second_product(anchor):
            self._join(between[:-1], self.claimed[between[-1]])
        else:
            group = self._with_epilogue(anchor)
            path = self._up_to_next_anchor(group[-1])
            if path and _share_a_kernel(anchor, group[-1].outputs[0], path[-1]):
                self._join([*group, *path[:-1]], self.claimed[path[-1]])
            else:
                self._join(group, group[-1])

    def _join(self, operations: Sequence[Computed], root: Computed) -> None:
        self.claimed |= dict.fromkeys(operations, root)
        self._anchors[root] += filter(is_anchor, operations)

    def _up_to_next_anchor(self, op: Computed) -> list[Compute]:
        """The one that alone reads a result, after the padding or the like that is between them."""
        path = []
        for reader, is_only_path in islice(self._onward(op), 2):
            if not (is_only_path and isinstance(reader, Compute)):
                break
            path.append(reader)
            if is_anchor(reader):
                return path if len(self._anchors[self.claimed[reader]]) == 1 else []
            if not only_selects(reader) or len(reader.inputs) > 1 or reader in self.claimed:
                break
            if _is_dividing_reshape(reader):
                break
        return []

    def _total_of(self, anchor: Compute) -> Computed | None:
        """The product that adds up the anchor's results, if those are its sums by blocks."""
        readers = [] if self._is_returned(anchor) else self._readers(anchor)
        total = readers[0] if len(readers) == 1 else None
        if not (isinstance(total, Compute) and is_product(total)):
            return None
        own = [load for load in loads_of(total) if load.buffer in anchor.outputs]
        is_once = len(own) == 1 and reads_each_once(total, own[0])
        return total if is_once and own[0].dtype.is_integer else None

    def _readers(self, op: Computed) -> list[Computed]:
        return [reader for tensor in op.outputs for reader in self._graph.readers[tensor]]

    def _is_returned(self, op: Computed) -> bool:
        return not self._graph.returned.isdisjoint(op.outputs)

    def _onward(self, first: Computed) -> Iterator[tuple[Computed, bool]]:
        """What depends on `first`, in order, up to an output. With each comes whether all paths
        from `first` lead through it."""
        waiting, seen, op = list[int](), {first}, first
        while not self._is_returned(op):
            for reader in self._readers(op):
                if reader not in seen:
                    seen.add(reader)
                    heappush(waiting, self._positions[reader])
            op = self._graph.operations[heappop(waiting)]
            yield op, not waiting

    def _with_epilogue(self, anchor: Compute) -> list[Computed]:
        group: list[Computed] = [anchor]
        length, made = 1, set(anchor.outputs)
        for op, is_only_path in islice(self._onward(anchor), _LARGEST_GROUP // 2):
            if not isinstance(op, Compute) or op.reducer or op in self.claimed:
                break
            own = [load for load in loads_of(op) if load.buffer in made]
            if not all(reads_each_once(op, load) for load in own):
                break
            if len({load.indices for load in own}) > 1:
                break
            group.append(op)
            made.update(op.outputs)
            is_wider = coded_by(op) and not self._is_returned(op)  # Its codes are stored instead.
            if is_only_path and not is_reshape(op) and not is_wider:
                length = len(group)
        return group[:length]

    def _up_to_second_product(self, first: Compute) -> list[Computed]:
        """Where all of a product of data goes through a maximum into another, as in attention.
        The total and the maximum may also go to that one's epilogue."""
        if not is_product(first) or self._has_weights(first):
            return []
        between: list[Computed] = [first]
        second: Compute | None = None
        for op, is_only_path in islice(self._onward(first), _LARGEST_GROUP // 2):
            if not isinstance(op, Compute):
                break
            if is_product(op) and not second:
                second = op
            elif op not in self.claimed and not is_anchor(op):
                if any(map(has_divisions, loads_of(op))):
                    break
                between.append(op)
            elif not second or self.claimed.get(op) is not self.claimed[second]:
                break
            if second and is_only_path and op in self.claimed:
                has_maximum = any(_reduces_by(each, "max") for each in between)
                is_single = sum(map(is_product, self._anchors[self.claimed[second]])) == 1
                fits = has_maximum and is_single and not self._has_weights(second)
                return [*between, second] if fits else []
        return []

    def _has_weights(self, op: Compute) -> bool:
        return any(load.buffer in self._graph.constants for load in operands_of(op))

    def groups(self) -> list[list[Computed]]:
        members: dict[Computed, list[Computed]] = {}
        roots: dict[Computed, Sequence[Computed]] = {}
        normalising, anchored = self._normalising(), set(self.claimed.values())
        reductions = Counter[Computed]()
        for op in reversed(self._graph.operations):
            wanting = list(dict.fromkeys(x for reader in self._readers(op) for x in roots[reader]))
            if op in self.claimed:
                roots[op] = [self.claimed[op]]
            elif not isinstance(op, Compute) or self._must_be_stored(op, wanting):
                roots[op] = [op]
            elif self._is_free_to_repeat(op):
                roots[op] = wanting
            else:
                (root, *others), is_light = wanting, op.reducer or op in normalising
                has_room = len(members[root]) < _LARGEST_GROUP
                has_room &= not op.reducer or reductions[root] < _MOST_REDUCTIONS
                joins = not others and has_room and not (is_light and root in anchored)
                roots[op] = [root if joins else op]
                reductions[roots[op][0]] += bool(op.reducer)
            for root in roots[op]:
                members.setdefault(root, []).append(op)
        return [members[root][::-1] for root in sorted(members, key=self._positions.__getitem__)]

    def _must_be_stored(self, op: Compute, wanting: Sequence[Computed]) -> bool:
        """A reshape with divisions is a view, and so what it reads is in memory. So is what any
        other reshape reads, where that is a root."""
        if self._is_returned(op) or any(not isinstance(root, Compute) for root in wanting):
            return True
        if op.outputs[0] in self._graph.constants:
            return False
        if _is_dividing_reshape(op):
            return True
        return any(reader in wanting and is_reshape(reader) for reader in self._readers(op))

    def _is_free_to_repeat(self, op: Compute) -> bool:
        if op.outputs[0] in self._graph.constants or coded_by(op):
            return True
        if load := moved(op):
            return not has_divisions(load)
        return not op.inputs and not op.reducer and profile(op).operations <= _CHEAP_OPERATIONS

    def _normalising(self) -> set[Computed]:
        """The maps that use a reduction which is no anchor, as the last stage of a layer norm does.
        They stay with that reduction. Only a padding or the like goes on to the next anchor."""
        found: set[Computed] = set()
        for op in (op for op in self._graph.operations if op not in self.claimed):
            if _reduces_by(op) or any(self._graph.producers.get(x) in found for x in op.inputs):
                found.add(op)
        return {op for op in found if _is_map(op) and not only_selects(op)}


def _reduces_by(op: Operation, how: str | None = None) -> bool:
    return isinstance(op, Compute) and op.reducer is not None and how in (None, op.reducer.op)
