"""Evaluates a compute in numpy, in its own types, for folding constants."""

from collections.abc import Mapping, Sequence

import numpy as np

from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Select, Unary, variables_in, walk
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import spell_out
from tunecli.reference.expressions import gathered
from tunecli.reference.values import BINARY, UNARY, Array, dot

_MERGES = {"add": np.add, "max": np.maximum, "min": np.minimum}


def can_evaluate(op: Operation) -> bool:
    return isinstance(op, Compute) and not op.varies and bool(not op.reducer or op.reducer.op)


def evaluate(op: Compute, arrays: Mapping[Buffer, Array]) -> list[Array]:
    """A result may be a strided view of one of the `arrays`."""
    grid = tuple(axis.extent for axis in op.all_axes)
    axes = dict(zip(op.all_axes, np.indices(grid, sparse=True)))
    with np.errstate(all="ignore"):
        if op.reducer:
            results = [_reduced(op, grid, axes, arrays)]
        else:
            results = _values(op.body, axes, arrays)
        typed = (x.astype(t.dtype.value, copy=False) for x, t in zip(results, op.outputs))
        return [np.broadcast_to(result, op.shape) for result in typed]


def evaluate_expression(node: Expr, arrays: Mapping[Buffer, Array]) -> Array:
    """At every point of its axes, in any order of them."""
    axes = list(variables_in([node]))
    grid = np.indices([axis.extent for axis in axes], sparse=True)
    return _values([node], dict(zip(axes, grid)), arrays)[0]


def _reduced(
    op: Compute, grid: tuple[int, ...], axes: Mapping[Var, Array], arrays: Mapping[Buffer, Array]
) -> Array:
    assert op.reducer and op.reducer.op
    (term,), rank = op.body, len(op.axes)
    is_product = isinstance(term, Binary) and term.op == "mul"
    if op.reducer.op == "add" and is_product and not op.is_guarded:
        assert isinstance(term, Binary)
        return dot(grid, rank, *_values([term.a, term.b], axes, arrays))
    if op.reducer.op == "add" and _widens_integers(term) and not op.is_guarded:
        assert isinstance(term, Cast)  # numpy widens them as it goes, with no copy.
        narrow = np.broadcast_to(_values([term.a], axes, arrays)[0], grid)
        return np.asarray(narrow.sum(tuple(range(rank, len(grid))), term.dtype.value))
    terms, where, identity = _values([term, op.where, *op.reducer.identity], axes, arrays)
    counted = np.broadcast_to(np.where(where, terms, identity), grid)
    return np.asarray(_MERGES[op.reducer.op].reduce(counted, tuple(range(rank, len(grid)))))


def _widens_integers(node: Expr) -> bool:
    return isinstance(node, Cast) and node.dtype.is_integer and node.a.dtype.is_integer


def _values(
    roots: Sequence[Expr], axes: Mapping[Var, Array], arrays: Mapping[Buffer, Array]
) -> list[Array]:
    known: dict[int, Array] = {}
    for node in walk(roots):
        match node:
            case Var():
                value = axes[node]
            case Index():
                (value,) = _values([spell_out(node)], axes, arrays)
            case Const():
                value = np.asarray(node.value, node.dtype.arithmetic.value)
            case Load(buffer, indices):
                value = _read(arrays[buffer], [known[id(index)] for index in indices])
            case Select(condition, then, otherwise):
                value = np.where(known[id(condition)], known[id(then)], known[id(otherwise)])
            case Unary(op, a):
                value = UNARY[op](known[id(a)])
            case Binary(op, a, b):
                value = BINARY[op](known[id(a)], known[id(b)])
            case Cast(a, dtype, rounds):
                value = _converted(known[id(a)], dtype if rounds else dtype.arithmetic)
            case _:
                raise AssertionError("only lowering makes calls")
        known[id(node)] = np.asarray(value).astype(node.dtype.arithmetic.value, copy=False)
    return [known[id(root)] for root in roots]


def _converted(value: Array, dtype: DType) -> Array:
    return value.astype(DType.named(dtype.value).value, copy=False)


def _read(array: Array, indices: Sequence[Array]) -> Array:
    """Indices are clamped, as kernels clamp those from data. That also covers untaken branches."""
    sides = zip(indices, array.shape)
    return gathered(array, [np.asarray(np.clip(x.astype(np.int64), 0, n - 1)) for x, n in sides])
