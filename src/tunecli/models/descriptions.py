"""Says what a layer is, from its access patterns. Only people and workload keys see the words."""

from collections.abc import Iterable, Sequence

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.index import Length, as_length, product
from tunecli.ir.printer import format_length
from tunecli.models.patterns import (
    has_window,
    is_channelwise,
    is_product,
    loads_of,
    only_selects,
    reads_each_once,
    simplified,
    window_axes,
)


def kind_of(dag: Dag) -> str:
    if dag.primitives:
        return dag.primitives[0].kind
    stages = list(map(simplified, dag.computes))
    reductions = [op for op in stages if op.reducer]
    products = list(filter(is_product, reductions))
    if len(products) > 1 and not _sums_by_blocks(products):
        return "separable" if any(map(is_channelwise, products)) else "attention"
    if products:
        if window_axes(products[0]):
            return "depthwise" if is_channelwise(products[0]) else "conv"
        return "dense" if dag.layout_free else "matmul"
    if any(map(has_window, reductions)):
        return "pool"
    if len(reductions) > 1 or (reductions and len(reductions[0].axes) < len(stages[-1].axes)):
        return "softmax" if any(op.reducer and op.reducer.op == "max" for op in stages) else "norm"
    if reductions:
        return "reduce"
    return "copy" if all(map(only_selects, stages)) else "map"


def description_of(dag: Dag) -> str:
    """Such as `conv 3x3, 64 to 56x56x64`: the window, the channels summed, and the result."""
    kind, result = kind_of(dag), _shape(dag.outputs[0].lengths) or "a scalar"
    if kind not in ("conv", "depthwise", "pool", "dense", "matmul"):
        return f"{kind}, {result}"
    reductions = [simplified(op) for op in dag.computes if op.reducer]
    op, *others = (each for each in reductions if is_product(each) or has_window(each))
    channels = product(map(_channels, [op, *others] if _sums_by_blocks([op, *others]) else [op]))
    window = _shape(axis.length for axis in window_axes(op))
    terms = "" if kind in ("depthwise", "pool") else f"{format_length(as_length(channels))} to "
    return f"{kind}{window and ' ' + window}, {terms}{result}"


def _sums_by_blocks(products: Sequence[Compute]) -> bool:
    """Whether the second of two products adds up the results of the first."""
    first, last = products[0], products[-1]
    reads = (load for load in loads_of(last) if load.buffer in first.outputs)
    return len(products) == 2 and any(reads_each_once(last, load) for load in reads)


def _channels(op: Compute) -> Length:
    return as_length(product(x.length for x in op.reduce_axes if x not in window_axes(op)))


def _shape(lengths: Iterable[Length]) -> str:
    texts = (format_length(x).replace(" ", "") for x in lengths)
    return "x".join(text if text.isdigit() else f"({text})" for text in texts)
