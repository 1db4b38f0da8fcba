"""The access patterns that the passes on a model's graph go by.

They take computes that are `simplified`, in which every index that is not data is an `Index`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, Select, loads, variables_in
from tunecli.ir.index import ZERO, Index, Length, Var, as_length, factors_in, product
from tunecli.ir.simplify import simplify


def simplified(op: Compute, values: Mapping[Var, Index] | None = None) -> Compute:
    *body, where = simplify(op.expressions, values)
    return replace(op, body=tuple(body), where=where)


def with_loads(op: Compute, change: Callable[[Load], Expr]) -> Compute:
    return op.rewritten(lambda node: change(node) if isinstance(node, Load) else node)


def copy_of(tensor: Buffer, into: Buffer, order: Sequence[int] = ()) -> Compute:
    """Dimension `n` of `into` is dimension `order[n]` of `tensor`."""
    axes = tuple(Var(f"i{n}", length) for n, length in enumerate(into.lengths))
    by_dimension = dict(zip(order or range(len(axes)), map(Index.of, axes)))
    read = Load(tensor, tuple(by_dimension[n] for n in range(len(axes))))
    return Compute(into.name, (into,), axes, (read,))


def inlined_into(reader: Compute, producer: Compute) -> Compute:
    """The reader's indices into the producer must not be data."""
    bodies: dict[tuple[Expr, ...], tuple[Expr, ...]] = {}

    def element(load: Load) -> Expr:
        if load.buffer not in producer.outputs:
            return load
        if load.indices not in bodies:
            indices = affine_indices(load)
            assert indices is not None
            bodies[load.indices] = simplify(producer.body, dict(zip(producer.axes, indices)))
        return bodies[load.indices][producer.outputs.index(load.buffer)]

    return with_loads(reader, element)


@cached
def loads_of(op: Compute) -> tuple[Load, ...]:
    """Each distinct one once."""
    return tuple({(x.buffer, x.indices): x for x in loads(op.expressions)}.values())


def moving(axes: Sequence[Var]) -> list[Var]:
    return [axis for axis in axes if axis.length != 1]


def affine_indices(load: Load) -> tuple[Index, ...] | None:
    """None if an index is data. They may have divisions."""
    indices = tuple(index for index in load.indices if isinstance(index, Index))
    return indices if len(indices) == len(load.indices) else None


def ravelled(indices: Sequence[Index | Var], lengths: Sequence[Length]) -> Index:
    """The position of an element in row-major order."""
    position = ZERO
    for index, length in zip(indices, lengths):
        position = (position * length + Index.of(index)).recombined()
    return position


def has_divisions(load: Load) -> bool:
    """Of axes, or data among its indices."""
    indices = affine_indices(load)
    factors = (x for index in indices or () for atom in index.terms for x in factors_in(atom))
    return indices is None or any(
        not isinstance(factor, Var) and not Index.of(factor).is_of_sizes for factor in factors
    )


def moved(op: Operation) -> Load | None:
    """The one read of a *move*: an operation that only copies elements, as a slice does."""
    if not isinstance(op, Compute) or op.reducer or len(op.body) > 1:
        return None
    (load,) = op.body
    return load if isinstance(load, Load) and affine_indices(load) is not None else None


@cached
def view_offset(op: Operation) -> Length | None:
    """Where a move's elements start in its input, if they lie there side by side and in order."""
    if not (isinstance(op, Compute) and (load := moved(op))):
        return None
    read = ravelled(affine_indices(load) or (), load.buffer.lengths)
    offset = read - ravelled(op.axes, op.lengths)
    return as_length(offset) if offset.is_of_sizes else None


def is_reshape(op: Operation) -> bool:
    return view_offset(op) == 0 and is_as_large(op.inputs[0], op.outputs[0])


def is_as_large(a: Buffer, b: Buffer) -> bool:
    return as_length(product(a.lengths)) == as_length(product(b.lengths))


def only_selects(op: Operation) -> bool:
    """Whether it does no arithmetic on data, as is so of a move, a padding or a concatenation."""

    def selects(node: Expr) -> bool:
        if isinstance(node, Select):
            return not loads([node.condition]) and selects(node.then) and selects(node.otherwise)
        return not loads(node.indices if isinstance(node, Load) else [node])

    return isinstance(op, Compute) and not op.reducer and all(map(selects, op.body))


def digits_of(index: Expr, length: Length, axes: Sequence[Var]) -> list[Var] | None:
    """Those of the `axes` that, in their order, count through a whole dimension as `index` does."""
    if not isinstance(index, Index):
        return None
    digits = [axis for axis in axes if axis in index.variables]
    lengths = [axis.length for axis in digits]
    covers = as_length(product(lengths)) == length and ravelled(digits, lengths) == index
    return digits if covers else None


def reads_each_once(op: Compute, load: Load) -> bool:
    """Whether the points of `op` and the elements that `load` reads pair off, with no division."""
    found = [digits_of(*each, op.all_axes) for each in zip(load.indices, load.buffer.lengths)]
    used = [axis for digits in found for axis in digits or ()]
    return None not in found and len(used) == len(set(used)) == len(moving(op.all_axes))


def summed_loads(op: Compute) -> list[Load]:
    """The reads that move with a reduce axis."""
    return [x for x in loads_of(op) if not variables_in(x.indices).isdisjoint(op.reduce_axes)]


@cached
def has_window(op: Compute) -> bool:
    indices = (index for load in loads_of(op) for index in load.indices)
    used = (variables_in([index]) for index in indices if isinstance(index, Index))
    return any(not x.isdisjoint(op.axes) and not x.isdisjoint(op.reduce_axes) for x in used)


@cached
def is_product(op: Operation) -> bool:
    """Whether it sums over two tensors, as a matrix product or a convolution does."""
    if not (isinstance(op, Compute) and op.reducer and op.reducer.op == "add"):
        return False
    if moving(op.reduce_axes):
        return len(summed_loads(op)) > 1
    return len(loads_of(op)) > 1


def operands_of(op: Compute) -> Sequence[Load]:
    """Of a reduction: what it reads for each term."""
    return summed_loads(op) or loads_of(op)


def window_axes(op: Compute) -> list[Var]:
    """The reduce axes that share an index with an axis of the result."""
    indices = (x for load in operands_of(op) for x in load.indices if isinstance(x, Index))
    sliding = [index for index in indices if not index.terms.keys().isdisjoint(op.axes)]
    return [axis for axis in op.reduce_axes if any(axis in index.terms for index in sliding)]


def is_channelwise(op: Compute) -> bool:
    """Whether a reduction is over a window alone, and no two channels read the same data."""
    reads_all = (variables_in(x.indices).issuperset(moving(op.axes)) for x in loads_of(op))
    return window_axes(op) == moving(op.reduce_axes) != [] and any(reads_all)
