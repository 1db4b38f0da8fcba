"""Operators that make tensors, or move their elements to places that do not depend on data."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch

from tunecli.integrations.pytorch.backend.symbols import expression
from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    example,
    operator_name,
    rule,
    supported_if,
)

_END = np.iinfo(np.int64).max


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def reshape(call: Translation) -> str:
    supported_if(call["dtype"] is None, "as another type")
    return call.reshaped(call.operand("self"))


@rule("alias", "detach")
def alias(call: Translation) -> str:
    return call.operand("self")


@rule("as_strided")
def restride(call: Translation) -> str:
    """Only where it changes the strides of dimensions of length 1, as a pooling may."""
    source, result = example(call["self"]), call.result
    supported_if(_elements(source) == _elements(result), "that moves elements")
    return call.operand("self")


def _elements(tensor: Any) -> list[Any]:
    shape, strides = map(expression, tensor.shape), map(expression, tensor.stride())
    steps = [(length, length != 1 and stride) for length, stride in zip(shape, strides)]
    return [expression(tensor.storage_offset()), *steps]


@rule("expand")
def expand(call: Translation) -> str:
    return call.expanded(call.operand("self"))


@rule("copy")
def copy(call: Translation) -> str:
    return call.expanded(call.operand("src"))


@rule("permute", "transpose", "t")
def permute(call: Translation) -> str:
    if (rank := call.result.ndim) < 2:
        return call.operand("self")
    order = [n % rank for n in call["dims"] or range(rank)]
    if call["dims"] is None:
        a, b = (0, 1) if call["dim0"] is None else (call["dim0"], call["dim1"])
        order[a], order[b] = order[b], order[a]
    return call.add("Transpose", call.operand("self"), perm=order)


def _sliced(call: Translation, start: Any, end: Any, step: Any = 1) -> str:
    bounds = (start or 0, _END if end is None else end, call["dim"], step)
    return call.add("Slice", call.operand("self"), *(call.integers([x]) for x in bounds))


@rule("slice")
def slice_of(call: Translation) -> str:
    return _sliced(call, call["start"], call["end"], call.fixed("step"))


@rule("select")
def select(call: Translation) -> str:
    index = expression(call["index"])
    supported_if(index.is_negative is not None, "at an index that may change its sign")
    index += call.shape_of("self")[call["dim"]] if index.is_negative else 0
    return call.reshaped(_sliced(call, index, index + 1))


@rule("split", "split_with_sizes")
def split(call: Translation) -> list[str]:
    ends = list(accumulate(expression(x.shape[call["dim"]]) for x in example(call.node)))
    return [_sliced(call, start, end) for start, end in zip([0, *ends], ends)]


@rule("slice_scatter", "select_scatter")
def replace_slice(call: Translation) -> str:
    shape, dim, new = call.shape_of("self"), call["dim"], call.operand("src")
    supported_if(shape[dim].is_Integer and call["step"] in (None, 1), "with a step or a size")
    length = int(shape[dim])
    if call["index"] is None:
        start, end, _ = slice(call.fixed("start"), call.fixed("end")).indices(length)
    else:
        start = call.fixed("index") % length
        end, new = start + 1, call.add("Unsqueeze", new, call.integers([dim]))
    before = [_sliced(call, 0, start)] if start else []
    after = [_sliced(call, end, length)] if end < length else []
    return call.add("Concat", *before, new, *after, axis=dim)


@rule("cat")
def concatenate(call: Translation) -> str:
    """PyTorch passes over an empty tensor of any shape."""
    parts = (x for x in call["tensors"] if 0 not in map(expression, example(x).shape))
    return call.add("Concat", *map(call.value, parts), axis=call["dim"])


@rule("flip")
def flip(call: Translation) -> str:
    supported_if(call.result.ndim and (dims := call["dims"]), "along no dimension")
    starts, ends, steps = (call.integers([x] * len(dims)) for x in (-1, -_END, -1))
    return call.add("Slice", call.operand("self"), starts, ends, call.integers(dims), steps)


@rule("repeat")
def repeat(call: Translation) -> str:
    shape = call.shape_of("self")
    x = call.reshaped(call.operand("self"), [1] * (call.result.ndim - len(shape)) + shape)
    return call.add("Tile", x, call.integers(call["repeats"]))


@rule("constant_pad_nd")
def pad(call: Translation) -> str:
    """PyTorch lists both sides of the last dimension first."""
    widths = call["pad"]
    axes = call.integers([-1 - n for n in range(len(widths) // 2)])
    pads = call.integers([*widths[::2], *widths[1::2]])
    return call.add("Pad", call.operand("self"), pads, call.operand("value"), axes)


@rule("full", "full_like", "new_full", "scalar_tensor", "fill")
def full(call: Translation) -> str:
    (value,) = (call[name] for name in ("fill_value", "s", "value") if call[name] is not None)
    return call.expanded(call.value(value))


@rule(*(form.format(x) for x in ("zeros", "ones", "empty") for form in ("{}", "{}_like", "new_{}")))
def zeros_or_ones(call: Translation) -> str:
    return call.expanded(call.value(int("ones" in operator_name(call.node.target))))


@rule("arange")
def arange(call: Translation) -> str:
    """The count is PyTorch's, since with floats another rounding could give one more."""
    bounds = (call.value(x, torch.int64) for x in (0, call.result.shape[0], 1))
    dtype = torch.float64 if call.result.is_floating_point() else torch.int64
    values = call.cast(call.add("Range", *bounds), torch.int64, dtype)
    for operator, name, neutral in ("Mul", "step", 1), ("Add", "start", 0):
        if call[name] not in (None, neutral):
            values = call.add(operator, values, call.operand(name, dtype))
    return call.cast(values, dtype, call.result.dtype)
