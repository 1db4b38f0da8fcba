"""Gives a group of computes the fewest and longest axes that its reads allow.

So a 1 x 1 convolution is a matrix product, a reshape inside a group vanishes, and the rows of a
batch of sequences are one axis. Each tensor keeps its elements in the same order.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, children, variables_in, walk
from tunecli.ir.index import ZERO, Division, Index, Length, Var, as_length, product
from tunecli.models.patterns import (
    digits_of,
    loads_of,
    moving,
    ravelled,
    simplified,
    with_loads,
)

# Two neighbours: axes of a stage, or the dimensions `n` and `n + 1` of a tensor.
_Pair = tuple[Var, Var] | tuple[Buffer, int]


@dataclass(frozen=True, eq=False)
class Stages:
    """`originals` has, for each tensor of the computes, the model's tensor that it stands for."""

    computes: tuple[Compute, ...]
    originals: dict[Buffer, Buffer]

    @staticmethod
    def of(computes: Sequence[Compute]) -> "Stages":
        tensors = (tensor for op in computes for tensor in (*op.inputs, *op.outputs))
        return Stages(tuple(computes), {tensor: tensor for tensor in tensors})

    def reads(self, tensor: Buffer) -> Iterator[tuple[Compute, Load]]:
        return ((op, x) for op in self.computes for x in loads_of(op) if x.buffer is tensor)

    def reshaped(
        self,
        computes: Iterable[Compute],
        lengths: dict[Buffer, list[Length]],
        indices: Callable[[Compute, Load], Iterable[Expr]],
    ) -> "Stages":
        """The tensors get new `lengths`, and each read of one gets new `indices`."""
        new = {old: Buffer.of(old.name, own, old.dtype) for old, own in lengths.items()}

        def changed(op: Compute) -> Compute:
            def read(load: Load) -> Load:
                is_new = load.buffer in new
                return Load(new[load.buffer], tuple(indices(op, load))) if is_new else load

            return replace(with_loads(op, read), outputs=tuple(new.get(x, x) for x in op.outputs))

        originals = {new.get(x, x): original for x, original in self.originals.items()}
        return Stages(tuple(map(changed, computes)), originals)


def with_fewest_axes(stages: Stages) -> Stages:
    stages = _without_unit_axes(stages)
    while split := _split_a_dimension(stages) or _split_a_divided_axis(stages):
        stages = split
    while merged := _merge_a_pair(stages):
        stages = merged
    return stages


def _without_unit_axes(stages: Stages) -> Stages:
    def trimmed(op: Compute) -> Compute:
        reduce_axes = tuple(moving(op.reduce_axes) or op.reduce_axes[:1])
        return replace(op, axes=tuple(moving(op.axes)), reduce_axes=reduce_axes)

    def indices(_: Compute, load: Load) -> Iterator[Expr]:
        return (index for index, length in zip(load.indices, load.buffer.lengths) if length != 1)

    lengths = {tensor: [x for x in tensor.lengths if x != 1] for tensor in stages.originals}
    return stages.reshaped(map(trimmed, stages.computes), lengths, indices)


def _split_a_dimension(stages: Stages) -> Stages | None:
    """One that every read counts through with the same several axes gets a dimension for each."""
    producers = {tensor: op for op in stages.computes for tensor in op.outputs}
    for tensor in stages.originals:
        producer = producers.get(tensor)
        if producer and len(producer.outputs) > 1:
            continue
        for n, length in enumerate(tensor.lengths):
            found = (digits_of(x.indices[n], length, op.all_axes) for op, x in stages.reads(tensor))
            radices = {tuple(axis.length for axis in digits or ()) for digits in found}
            if len(radices) == 1 and len(parts := radices.pop()) > 1:
                return _split(stages, tensor, n, parts)
    return None


def _split_a_divided_axis(stages: Stages) -> Stages | None:
    """Such as the filters of a grouped convolution, of which the quotient picks the group."""
    for op in stages.computes:
        indices = (x for load in loads_of(op) for x in load.indices if isinstance(x, Index))
        for atom in (x for index in indices for x in index.terms if isinstance(x, Division)):
            for n, axis in enumerate(op.axes):
                divides = not axis.varies and axis.extent % atom.divisor == 0
                if divides and atom.dividend == Index.of(axis) and _is_read_whole(stages, op, n):
                    parts = axis.extent // atom.divisor, atom.divisor
                    return _split(stages, op.outputs[0], n, parts)
    return None


@cached
def _is_read_whole(stages: Stages, op: Compute, n: int) -> bool:
    """Whether each later stage has an axis for a dimension of the result, to be split with it."""
    for reader, load in stages.reads(op.outputs[0]):
        axes = list[Expr](map(Index.of, reader.axes))
        if (
            load.indices[n] not in axes
            or reader.lengths[m := axes.index(load.indices[n])] != op.lengths[n]
        ):
            return False
        if not _is_read_whole(stages, reader, m):
            return False
    return len(op.outputs) == 1


def _split(stages: Stages, tensor: Buffer, n: int, parts: Sequence[Length]) -> Stages:
    def with_axes(op: Compute) -> Compute:
        if tensor not in op.outputs:
            return op
        axes = [Var(op.axes[n].name, length) for length in parts]
        changed = simplified(op, {op.axes[n]: ravelled(axes, parts)})
        return replace(changed, axes=(*op.axes[:n], *axes, *op.axes[n + 1 :]))

    def indices(op: Compute, load: Load) -> Iterator[Expr]:
        index = load.indices[n]
        assert isinstance(index, Index)
        digits = digits_of(index, tensor.lengths[n], op.all_axes) or []
        own = map(Index.of, digits) if len(digits) == len(parts) else divmod(index, parts[1])
        return chain(load.indices[:n], own, load.indices[n + 1 :])

    lengths = [*tensor.lengths[:n], *parts, *tensor.lengths[n + 1 :]]
    return stages.reshaped(map(with_axes, stages.computes), {tensor: lengths}, indices)


def _merge_a_pair(stages: Stages) -> Stages | None:
    for op in stages.computes:
        for pair in chain(pairwise(op.axes), pairwise(op.reduce_axes)):
            if pairs := _merging_with(stages, pair):
                return _merged(stages, pairs)
    return None


def _merging_with(stages: Stages, first: _Pair) -> set[_Pair] | None:
    """All pairs that must merge if the first does. None if one of them cannot, or two overlap."""
    found, pending = {first}, [first]
    while pending:
        if (linked := _linked(stages, pending.pop())) is None:
            return None
        pending += (pair for pair in linked if pair not in found)
        found.update(linked)
    parts = [x if isinstance(x[1], Var) else (x, (x[0], x[1] + 1)) for x in found]
    return found if len({part for each in parts for part in each}) == 2 * len(found) else None


def _linked(stages: Stages, pair: _Pair) -> list[_Pair] | None:
    match pair:
        case Buffer() as tensor, int(n):
            return _axes_through(stages, tensor, n)
        case Var() as outer, Var() as inner:
            op = next(op for op in stages.computes if outer in op.all_axes)
            return _dimensions_under(op, outer, inner)
    raise AssertionError(pair)


def _axes_through(stages: Stages, tensor: Buffer, n: int) -> list[_Pair] | None:
    found: list[_Pair] = [
        (op.axes[n], op.axes[n + 1]) for op in stages.computes if tensor in op.outputs
    ]
    for op, load in stages.reads(tensor):
        neighbours = chain(pairwise(op.axes), pairwise(op.reduce_axes))
        pair = next((x for x in neighbours if _runs_through(x, load, n)), None)
        if not pair:
            return None
        found.append(pair)
    return found


def _runs_through(axes: tuple[Var, Var], load: Load, n: int) -> bool:
    """Whether the two axes are the whole of the dimensions `n` and `n + 1`."""
    is_whole = load.buffer.lengths[n : n + 2] == tuple(axis.length for axis in axes)
    return is_whole and load.indices[n : n + 2] == tuple(map(Index.of, axes))


def _dimensions_under(op: Compute, outer: Var, inner: Var) -> list[_Pair] | None:
    """None if either axis is used in any other way."""
    found: list[_Pair] = [(x, op.axes.index(outer)) for x in op.outputs if outer in op.axes]

    def others(node: Expr) -> Sequence[Expr]:
        if isinstance(node, Load):
            for n in range(len(node.indices)):
                if _runs_through((outer, inner), node, n):
                    found.append((node.buffer, n))
                    return node.indices[:n] + node.indices[n + 2 :]
        return children(node)

    used = variables_in(x for x in walk(op.expressions, others) if isinstance(x, Index))
    return found if used.isdisjoint((outer, inner)) else None


def _merged(stages: Stages, pairs: set[_Pair]) -> Stages:
    """Each inner axis is replaced by the merged one, and each outer axis and dimension goes."""
    values: dict[Var, Index] = {}
    merged: dict[Var, Var] = {}
    gone: set[tuple[Buffer, int]] = set()
    lengths: dict[Buffer, list[Length]] = {}
    for outer, inner in pairs:
        if isinstance(outer, Var) and isinstance(inner, Var):
            merged[inner] = Var(outer.name, product((outer.length, inner.length)))
            values |= {outer: ZERO, inner: Index.of(merged[inner])}
        elif isinstance(outer, Buffer) and isinstance(inner, int):
            gone.add((outer, inner))
    for tensor in {tensor for tensor, _ in gone}:
        own = tensor.lengths
        joined = (own[n - 1] * x if (tensor, n - 1) in gone else x for n, x in enumerate(own))
        lengths[tensor] = [as_length(x) for n, x in enumerate(joined) if (tensor, n) not in gone]

    def with_axes(op: Compute) -> Compute:
        axes, reduce_axes = (
            tuple(merged.get(x, x) for x in each if x in merged or x not in values)
            for each in (op.axes, op.reduce_axes)
        )
        return replace(simplified(op, values), axes=axes, reduce_axes=reduce_axes)

    def indices(_: Compute, load: Load) -> Iterator[Expr]:
        return (x for n, x in enumerate(load.indices) if (load.buffer, n) not in gone)

    return stages.reshaped(map(with_axes, stages.computes), lengths, indices)
