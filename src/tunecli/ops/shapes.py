"""Operators that only move elements."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from tunecli.dag.dimensions import lengths_of
from tunecli.dag.functions import all_of, const, if_then_else, scalar_like
from tunecli.dag.tensor import Tensor, broadcast_read, compute_one, numbered
from tunecli.dag.value import Value
from tunecli.ir.index import Length, as_length, product
from tunecli.ops.arguments import (
    Ints,
    axes_in_order,
    axes_of,
    broadcasts_to,
    each,
    each_length,
    placed,
    require,
    require_tensors,
    shape_of,
)
from tunecli.ops.lengths import clamped, count_of, extent, greatest, is_fixed, quotient_of


def pad(
    data: Tensor,
    pad_before: Ints,
    pad_after: Ints | None = None,
    pad_value: float | Value = 0,
    name: str = "PadInput",
) -> Tensor:
    """Adds elements before and after each dimension; as many after as before, by default."""
    require_tensors("pad", data)
    before = each_length(pad_before, data.ndim, "pad_before", least=0)
    after = before if pad_after is None else each_length(pad_after, data.ndim, "pad_after", least=0)
    fill = scalar_like(pad_value, data.dtype)

    def element(*at: Value) -> Value:
        inside = []
        for index, start, end, size in zip(at, before, after, data.shape):
            inside += [index >= start, index < start + size] if start != 0 or end != 0 else []
        value = data(*(index - start if start != 0 else index for index, start in zip(at, before)))
        return if_then_else(all_of(*inside), value, fill) if inside else value

    return compute_one(list(map(sum, zip(before, data.shape, after))), element, name)


def dilate(
    data: Tensor, strides: Ints, dilation_value: float = 0, name: str = "DilatedInput"
) -> Tensor:
    """Spreads the elements `strides` apart."""
    require_tensors("dilate", data)
    steps = each(strides, data.ndim, "strides")

    def element(*at: Value) -> Value:
        hits = [index % step == 0 for index, step in zip(at, steps) if step > 1]
        value = data(*(index // step if step > 1 else index for index, step in zip(at, steps)))
        fill = scalar_like(dilation_value, data.dtype)
        return if_then_else(all_of(*hits), value, fill) if hits else value

    return compute_one([(n - 1) * step + 1 for n, step in zip(data.shape, steps)], element, name)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = list(reversed(range(a.ndim))) if axes is None else axes_in_order(a, axes)
    require(len(order) == a.ndim, f"{axes!r} does not order all axes of {shape_of(a)}")
    shape = [a.shape[n] for n in order]
    return numbered(shape, lambda *at: a(*placed(at, order, at)), "T_transpose")


def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    pair = axes_of(a, axis1) + axes_of(a, axis2)
    return transpose(a, placed(pair[::-1], pair, range(a.ndim)))


def reshape(a: Tensor, newshape: Ints, name: str = "T_reshape") -> Tensor:
    """One extent may be -1, and is then worked out. Where a shape has sizes, both must have as many
    elements at every size."""
    wanted = [extent(n) for n in (newshape if isinstance(newshape, Iterable) else [newshape])]
    problem = f"{shape_of(a)} cannot take the shape {wanted}"
    wanted = [n if is_fixed(n) else clamped(n) for n in wanted]
    count, known = count_of(a.shape), [n for n in wanted if n != -1]
    problem += "" if is_fixed(count, *wanted) else " at every size"
    require(len(wanted) - len(known) <= 1 and all(greatest(n) > 0 for n in known), problem)
    rest = quotient_of(count, count_of(known))
    require(rest is not None and (len(known) < len(wanted) or rest == 1), problem)
    shape = [rest if n == -1 else n for n in wanted]

    def element(*at: Value) -> Value:
        whole = [(slice(None), slice(None))]
        groups = whole if is_fixed(count) else _groups(a.lengths, lengths_of(shape, name))
        parts = (unravelled(ravelled(at[new], shape[new]), a.shape[old]) for old, new in groups)
        return a(*chain.from_iterable(parts))

    return numbered(shape, element, name)


def _groups(old: Sequence[Length], new: Sequence[Length]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that have as many elements in both shapes. Index arithmetic does
    not cancel a size that it divides by, so no division should span more axes than it must."""
    i = j = 0
    for stop in range(1, len(old)):
        count = as_length(product(old[i:stop]))
        if ends := [n for n in range(j, len(new) + 1) if as_length(product(new[j:n])) == count]:
            yield slice(i, stop), slice(j, ends[0])
            i, j = stop, ends[0]
    yield slice(i, None), slice(j, None)


def ravelled(indices: Sequence[Value], shape: Sequence[Any]) -> Value:
    """The position of an element in row-major order."""
    count = count_of(shape)
    flat = const(0, "int32" if is_fixed(count) and count < 2**31 else "int64")
    for index, size in zip(indices, shape):
        flat = flat * size + index
    return flat


def unravelled(flat: Value, shape: Sequence[Any]) -> list[Value]:
    if is_fixed(*shape):
        return [flat // count_of(shape[n + 1 :]) % size for n, size in enumerate(shape)]
    indices = []
    for size in reversed(shape[1:]):
        indices.append(flat % size)
        flat //= size
    return [flat, *reversed(indices)]


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    require(-a.ndim - 1 <= axis <= a.ndim, f"{shape_of(a)} has no place {axis} for a new axis")
    at = axis % (a.ndim + 1)
    return reshape(a, [*a.shape[:at], *[1] * num_newaxis, *a.shape[at:]], "T_expand_dims")


def squeeze(a: Tensor, axis: Ints | None = None) -> Tensor:
    dropped = [n for n in axes_of(a, axis) if axis is not None or a.shape[n] == 1]
    return reshape(a, [size for n, size in enumerate(a.shape) if n not in dropped], "T_squeeze")


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    shape = shape if hasattr(shape, "__len__") else [shape]
    fits = broadcasts_to(data.shape, shape)
    require(fits, f"{shape_of(data)} does not broadcast to {list(shape)}")
    return numbered(shape, lambda *at: broadcast_read(data, at), "T_broadcast_to")
