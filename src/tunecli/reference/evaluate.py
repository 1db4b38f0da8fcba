"""Evaluates a compute graph in numpy, a block of points at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from math import prod, sqrt

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Reducer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Buffer, Cast, Const, Expr, Load, Select, Unary, walk
from tunecli.ir.index import Var
from tunecli.reference import bounded as ops
from tunecli.reference.bounded import Array, Bounded
from tunecli.reference.rounding import SUM_EPSILONS, sum_epsilons

_BLOCK_POINTS = 1 << 17
_FACTOR_POINTS = 1 << 21

Ranges = dict[Var, range]
Tensors = Mapping[Buffer, Bounded]


def evaluate(
    dag: Dag, inputs: Sequence[Array], between_blocks: Callable[[], None] = lambda: None
) -> list[Bounded]:
    """The outputs of `dag`. `between_blocks` may raise, to give up on a long evaluation."""
    tensors = {buffer: ops.exact(data, buffer.dtype) for buffer, data in zip(dag.inputs, inputs)}
    with np.errstate(all="ignore"):
        for number, op in enumerate(dag.computes):
            tensors.update(zip(op.outputs, _Stage(op, tensors, between_blocks).results()))
            needed = {t for later in dag.computes[number + 1 :] for t in later.inputs}
            tensors = {t: v for t, v in tensors.items() if t in needed or t in dag.outputs}
    return [tensors[buffer] for buffer in dag.outputs]


def evaluate_at(
    roots: Sequence[Expr], axes: Mapping[Var, Array], tensors: Tensors, epsilons: float = 1
) -> list[Bounded]:
    """The values of expressions on a grid of axis values."""
    known: dict[int, Bounded] = {}
    for node in walk(roots):
        match node:
            case Var():
                result = ops.exact(axes[node], node.dtype)
            case Const(value, dtype):
                result = ops.exact(value, dtype)
            case Load(buffer, indices):
                result = _read(tensors[buffer], [known[id(index)] for index in indices], buffer)
            case Unary(op, a, dtype):
                result = ops.unary(op, known[id(a)], dtype)
            case Binary(op, a, b):
                result = ops.binary(op, known[id(a)], known[id(b)], a.dtype, epsilons)
            case Cast(a, dtype):
                result = ops.cast(known[id(a)], a.dtype, dtype)
            case Select(condition, then, otherwise):
                result = ops.select(known[id(condition)], known[id(then)], known[id(otherwise)])
            case _:
                raise AssertionError("a definition holds no simplified indices")
        known[id(node)] = result
    return [known[id(root)] for root in roots]


def _read(tensor: Bounded, indices: list[Bounded], buffer: Buffer) -> Bounded:
    """Clamping is what an index from data means, and makes a branch not taken harmless."""
    if not indices:
        return tensor
    flat: Array = np.zeros((), np.int64)
    for index, size in zip(indices, buffer.shape):
        flat = flat * size + np.clip(index.value.astype(np.int64), 0, size - 1)
    result = tensor.map(lambda array: np.asarray(array.take(flat)))
    for index in indices:
        if index.error is not None:
            result = ops.bounded(result.value, np.where(index.error > 0, np.inf, result.slack))
    return result


class _Stage:
    def __init__(self, op: Compute, tensors: Tensors, between_blocks: Callable[[], None]) -> None:
        self.op, self.tensors, self.between_blocks = op, tensors, between_blocks
        self.terms = prod(axis.extent for axis in op.reduce_axes)
        self.factors = self._factors()
        # The sets of axes that span the arrays which are made, and how large those may be.
        self.grids = [set(op.all_axes)]
        self.budget = _BLOCK_POINTS
        if self.factors:
            used = [{n for n in walk([f]) if isinstance(n, Var)} for f in self.factors]
            self.grids, self.budget = [*used, set(op.axes)], _FACTOR_POINTS

    def _factors(self) -> tuple[Expr, ...]:
        """The two factors of a plain sum of products, which BLAS evaluates far faster."""
        op = self.op
        if op.reducer and op.reducer.op == "add" and len(op.all_axes) <= 26:
            match op.body, op.where:
                case (Binary("mul", a, b),), Const(1):
                    return a, b
        return ()

    def results(self) -> list[Bounded]:
        op = self.op
        values = [np.empty(op.shape, ops.holder(tensor.dtype)) for tensor in op.outputs]
        errors = [np.zeros(op.shape) for _ in op.outputs]
        for block in self._blocks({axis: range(axis.extent) for axis in op.all_axes}):
            at = tuple(slice(block[axis].start, block[axis].stop) for axis in op.axes)
            for value, error, part in zip(values, errors, self._reduced(block)):
                value[at] = part.value
                if part.error is not None:
                    error[at] = part.error
        results = [Bounded(v, e if e.any() else None) for v, e in zip(values, errors)]
        for n, tensor in enumerate(op.outputs):
            if tensor.dtype.is_half:
                results[n] = _stored(results[n], tensor.dtype)
        return results

    def _halves(self, block: Ranges, axes: Sequence[Var]) -> list[Ranges]:
        """The block cut along one of `axes`, if it is too large and can be cut."""
        grid = max(self.grids, key=lambda grid: prod(len(block[axis]) for axis in grid))
        cuttable = [axis for axis in axes if axis in grid and len(block[axis]) > 1]
        if prod(len(block[axis]) for axis in grid) <= self.budget or not cuttable:
            return []
        axis = max(cuttable, key=lambda axis: len(block[axis]))
        middle = len(block[axis]) // 2
        return [{**block, axis: half} for half in (block[axis][:middle], block[axis][middle:])]

    def _blocks(self, block: Ranges) -> Iterator[Ranges]:
        halves = self._halves(block, self.op.axes)
        for half in halves:
            yield from self._blocks(half)
        if not halves:
            yield block

    def _reduced(self, block: Ranges) -> list[Bounded]:
        """The results on a block, as arrays that broadcast to its spatial shape."""
        op = self.op
        if op.reducer and (halves := self._halves(block, op.reduce_axes)):
            first, second = map(self._reduced, halves)
            return _merge(op.reducer, first, second, epsilons=1)
        self.between_blocks()
        shape = tuple(len(block[axis]) for axis in op.all_axes)
        ranges = (np.arange(block[axis].start, block[axis].stop) for axis in op.all_axes)
        axes = dict(zip(op.all_axes, np.ix_(*ranges)))
        if self.factors:
            return [self._contract(*evaluate_at(self.factors, axes, self.tensors), shape=shape)]
        *values, where = evaluate_at(op.expressions, axes, self.tensors)
        if not op.reducer:
            return values
        identity = evaluate_at(op.reducer.identity, {}, {})
        if not isinstance(op.where, Const) or not op.where.value:
            values = [ops.select(where, value, unit) for value, unit in zip(values, identity)]
        rows = (*shape[: len(op.axes)], -1)
        values = [v.map(lambda a: np.broadcast_to(a, shape).reshape(rows)) for v in values]
        if op.reducer.op == "add":
            return [self._sum(values[0])]
        return _fold(op.reducer, values, identity, SUM_EPSILONS * sqrt(self.terms))

    @cached_property
    def _sum_epsilons(self) -> float:
        def terms_at(axes: Mapping[Var, Array]) -> Array:
            term, where = evaluate_at(self.op.expressions, axes, self.tensors)
            return np.where(where.value, term.value, 0)

        return sum_epsilons(self.op, terms_at)

    def _total(self, value: Array, size: Array, error: Array) -> Bounded:
        """A float sum, from the sums of its terms, of their sizes and of their errors."""
        dtype = self.op.outputs[0].dtype.arithmetic
        rounding = self._sum_epsilons * float(np.finfo(dtype.value).eps)
        error = np.where(np.isnan(error), np.inf, error)
        return ops.rounded(value, error + np.nan_to_num(size, posinf=0) * rounding, dtype)

    def _sum(self, terms: Bounded) -> Bounded:
        value = terms.value.sum(-1, dtype=terms.value.dtype)
        error = np.zeros(()) if terms.error is None else terms.error.sum(-1)
        if not self.op.outputs[0].dtype.is_float:
            return ops.bounded(value, error)
        dtype = self.op.outputs[0].dtype.arithmetic
        if terms.error is None and ops.is_whole(terms.value, dtype, self.terms):
            return Bounded(np.asarray(value))  # No order of adding these can round.
        return self._total(value, np.abs(terms.value).sum(-1), error)

    def _contract(self, a: Bounded, b: Bounded, *, shape: tuple[int, ...]) -> Bounded:
        rank, dtype = len(self.op.axes), self.op.outputs[0].dtype

        def dot(x: Array, y: Array) -> Array:
            x, y = (z.reshape(z.shape or (1,) * len(shape)) for z in (x, y))
            left, right = ([n for n, size in enumerate(z.shape) if size > 1] for z in (x, y))
            kept = [n for n in range(rank) if n in left + right]
            total = np.einsum(x.squeeze(), left, y.squeeze(), right, kept, optimize=True)
            repeats = prod(shape[n] for n in range(rank, len(shape)) if n not in left + right)
            spread = [shape[n] if n in kept else 1 for n in range(rank)]
            return np.asarray(np.reshape(total, spread) * repeats)

        x, y = a.value.astype(np.float64), b.value.astype(np.float64)
        sizes = np.abs(x), np.abs(y)
        passed = [np.zeros(())]
        if a.error is not None:
            passed.append(dot(a.error, sizes[1] + b.slack))
        if b.error is not None:
            passed.append(dot(sizes[0], b.error))
        error = reduce(np.add, passed)
        if dtype.is_float:
            wide = dtype.arithmetic
            whole = len(passed) == 1 and ops.is_whole(x, wide)
            if whole and ops.is_whole(y, wide, self.terms * sizes[0].max()):
                return Bounded(dot(x, y))
            return self._total(dot(x, y), dot(*sizes), error)
        if sizes[0].max() * sizes[1].max() * self.terms >= 2**53:  # float64 would not be exact.
            x, y = a.value.astype(np.int64), b.value.astype(np.int64)
        value = dot(x, y).astype(np.int64).astype(dtype.value)
        return ops.bounded(value, np.where(np.isnan(error), np.inf, error))


def _stored(result: Bounded, dtype: DType) -> Bounded:
    """A result in a 16-bit float, which changes only what is inexact or does not fit it."""
    rounded = ops.rounded(result.value, result.error, dtype)
    if result.error is not None:
        return rounded
    kept = ops.distance(result.value.astype(dtype.value), result.value) == 0
    return result if kept.all() else Bounded(rounded.value, np.where(kept, 0, rounded.slack))


def _merge(reducer: Reducer, a: list[Bounded], b: list[Bounded], epsilons: float) -> list[Bounded]:
    def combined(values: list[Bounded]) -> list[Bounded]:
        operands = dict(zip(reducer.left + reducer.right, values))
        return evaluate_at(reducer.combine, {}, operands, epsilons)

    if reducer.op:
        return combined(a + b)
    # A reducer may settle ties by the order of its operands, which a schedule is free to change.
    return list(map(ops.either, combined(a + b), combined(b + a)))


def _fold(
    reducer: Reducer, values: list[Bounded], identity: list[Bounded], epsilons: float
) -> list[Bounded]:
    """Merges along the last axis, by halves."""

    def columns(at: slice | int) -> list[Bounded]:
        return [value.map(lambda array: array[..., at]) for value in values]

    odd = identity
    while (count := values[0].value.shape[-1]) > 1:
        half = count // 2
        if count % 2:
            odd = _merge(reducer, odd, columns(-1), epsilons)
        spread = partial(np.broadcast_to, shape=(*values[0].value.shape[:-1], half))
        merged = _merge(reducer, columns(slice(half)), columns(slice(half, 2 * half)), epsilons)
        values = [value.map(spread) for value in merged]
    return _merge(reducer, columns(0), odd, epsilons)
