"""The gradients of a running sum, a sort and a scatter, written with the ordinary operators."""

from collections.abc import Sequence
from dataclasses import replace

from tunecli import ops
from tunecli.autodiff.terms import zeros
from tunecli.dag.dimensions import dimension
from tunecli.dag.functions import all_of, const, if_then_else
from tunecli.dag.primitives.scan import Scan
from tunecli.dag.primitives.scatter import Form, Scatter
from tunecli.dag.primitives.sort import Sort
from tunecli.dag.tensor import Tensor, numbered, results_of
from tunecli.dag.value import Value, apply
from tunecli.errors import GradientError
from tunecli.ops.shapes import ravelled
from tunecli.ops.sorting import ordered


def of_running_sum(op: Scan, data: Tensor, gradient: Tensor) -> Tensor:
    sums = ops.cumsum(gradient, op.axis, data.dtype, op.exclusive, not op.reverse)
    return sums if sums.lengths == data.lengths else ops.reshape(sums, data.shape)


def of_sort(op: Sort, data: Tensor, gradient: Tensor) -> Tensor:
    """The sort is done again for its indices, since it may not have given them."""
    (places,) = ordered(op.name, data, op.axis, op.descending, "indices", k=dimension(op.kept))
    return ops.scatter_elements(zeros("zeros", data), places, gradient, op.axis)


def of_scatter(op: Scatter, inputs: Sequence[Tensor], gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Those of the data and of the updates. Values that tie for a maximum share its gradient."""
    data, indices, updates = inputs

    def scattered(table: Tensor, values: Tensor, mode: str) -> Tensor:
        output = Tensor(op.name, table.lengths, table.dtype)
        return results_of(
            replace(op, outputs=(output,), inputs=(table, indices, values), mode=mode)
        )[0]

    if op.mode == "add":
        return gradient, _gathered(op, indices, gradient)
    if op.mode == "update":
        numbers = numbered(
            updates.shape, lambda *at: ravelled(at, updates.shape).astype("int64"), "numbers"
        )
        last = scattered(
            numbered(data.shape, lambda *_: const(-1, "int64"), "none"), numbers, "max"
        )
        is_kept, wins = last < 0, ops.equal(_gathered(op, indices, last), numbers)
    elif op.mode in ("max", "min"):
        result, loses = (
            scattered(data, updates, op.mode),
            Tensor.__lt__ if op.mode == "max" else Tensor.__gt__,
        )
        is_kept, wins = ~loses(data, result), ~loses(updates, _gathered(op, indices, result))
        ties = scattered(is_kept.astype("int32"), wins.astype("int32"), "add")
        gradient = numbered(
            data.shape, lambda *at: gradient(*at) / apply("max", ties(*at), 1), "share"
        )
    else:
        raise GradientError(f"{op.name} has no gradient: it is a scatter that multiplies")
    return ops.where(is_kept, gradient, 0), ops.where(wins, _gathered(op, indices, gradient), 0)


def _gathered(op: Scatter, indices: Tensor, table: Tensor) -> Tensor:
    """For each update, the element of `table` at its place; 0 for one that is dropped."""

    def element(*at: Value) -> Value:
        before, own, after = _places(op, indices, at)
        lengths = [table.shape[n] for n in op.indexed_axes]
        wrapped = [if_then_else(x < 0, x + n, x) for x, n in zip(own, lengths)]
        inside = all_of(*(all_of(x >= 0, x < n) for x, n in zip(wrapped, lengths)))
        return if_then_else(inside, table(*before, *wrapped, *after), const(0, table.dtype))

    return numbered(list(map(dimension, op.updates.lengths)), element, f"{table.name}.gathered")


def _places(
    op: Scatter, indices: Tensor, at: Sequence[Value]
) -> tuple[Sequence[Value], list[Value], Sequence[Value]]:
    """The place of the update `at`: before the indexed axes, along them, and after them."""
    axis, rank = op.axis, indices.ndim
    if op.form == Form.COORDINATES:
        own = at[: rank - 1]
        found = [indices(*own[:axis], n, *own[axis:]) for n in op.indexed_axes]
        return (), [x.astype("int64") for x in found], at[rank - 1 :]
    stop = axis + (rank if op.form == Form.ROWS else 1)
    index = indices(*at[axis:stop]) if op.form == Form.ROWS else indices(*at)
    return at[:axis], [index.astype("int64")], at[stop:]
