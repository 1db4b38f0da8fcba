"""Reads at indices that are data. A kernel clamps one that is out of range, where PyTorch raises an
error, so each is tested as well."""

from typing import Any

import torch

from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    example,
    operator_name,
    rule,
    supported_if,
)


def _checked(call: Translation, index: Any, least: Any, length: Any) -> str:
    below, above = (
        call.add(test, call.value(index, torch.int64), call.value(bound, torch.int64))
        for test, bound in (("Less", least), ("GreaterOrEqual", length))
    )
    outside = call.cast(call.add("Or", below, above), torch.bool, torch.int32)
    call.faults.append(call.add("ReduceMax", outside, keepdims=0))
    return str(index.name)


@rule("embedding")
def embedding(call: Translation) -> str:
    rows = _checked(call, call["indices"], 0, call.shape_of("weight")[0])
    return call.add("Gather", call.operand("weight"), rows)


@rule("index_select", "gather")
def gather(call: Translation) -> str:
    supported_if(shape := call.shape_of("self"), "of a scalar")
    index = _checked(call, call["index"], 0, shape[call["dim"]])
    operator = "GatherElements" if operator_name(call.node.target) == "gather" else "Gather"
    return call.reshaped(call.add(operator, call.operand("self"), index, axis=call["dim"]))


@rule("index", "_unsafe_index")
def index(call: Translation) -> str:
    """As in numpy, the dimensions of the indices take the place of those that they index if these
    are neighbours, and otherwise come first. The indexed ones are merged, for one `Gather`."""
    indices = {n: x for n, x in enumerate(call["indices"]) if x is not None}
    dtypes = {example(x).dtype for x in indices.values()}
    supported_if(dtypes <= {torch.int32, torch.int64}, "with a mask")
    x, shape, first = call.operand("self"), call.shape_of("self"), min(indices)
    others = [n for n in range(len(shape)) if n not in indices]
    if max(indices) - first >= len(indices):
        x, first = call.add("Transpose", x, perm=[*indices, *others]), 0
    flat, span = "", 1
    for n, each in indices.items():
        if operator_name(call.node.target) == "index":
            _checked(call, each, -shape[n], shape[n])
        place = call.value(each, torch.int64)
        if len(indices) > 1:
            length = call.value(shape[n], torch.int64)
            place = call.add("Mod", place, length)
            place = call.add("Add", call.add("Mul", flat, length), place) if flat else place
        flat, span = place, span * shape[n]
    merged = [shape[n] for n in others]
    merged.insert(first, span)
    return call.add("Gather", call.reshaped(x, merged), flat, axis=first)
