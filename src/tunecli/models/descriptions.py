"""Says what a layer is, from its access patterns. Only people and workload keys see the words."""

from collections.abc import Iterable

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.expr import variables_in
from tunecli.ir.index import Index, Length, Var, as_length, product
from tunecli.ir.printer import format_length
from tunecli.models.patterns import (
    has_window,
    is_product,
    loads_of,
    only_selects,
    operands_of,
    simplified,
)


def kind_of(dag: Dag) -> str:
    if dag.primitives:
        return dag.primitives[0].kind
    stages = list(map(simplified, dag.computes))
    reductions = [op for op in stages if op.reducer]
    products = list(filter(is_product, reductions))
    if len(products) > 1:
        return "attention"
    if products:
        if _window_axes(products[0]):
            return "depthwise" if _is_depthwise(products[0]) else "conv"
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
    op = next(each for each in reductions if is_product(each) or has_window(each))
    window = _shape(axis.length for axis in _window_axes(op))
    terms = "" if kind in ("depthwise", "pool") else f"{format_length(_channels(op))} to "
    return f"{kind}{window and ' ' + window}, {terms}{result}"


def _window_axes(op: Compute) -> list[Var]:
    """The channels of a group share an index with the filters too, but only by a division."""
    indices = (x for load in operands_of(op) for x in load.indices if isinstance(x, Index))
    sliding = [index for index in indices if not index.terms.keys().isdisjoint(op.axes)]
    return [axis for axis in op.reduce_axes if any(axis in index.terms for index in sliding)]


def _is_depthwise(op: Compute) -> bool:
    return _channels(op) == 1 and any(variables_in(x.indices) >= {*op.axes} for x in loads_of(op))


def _channels(op: Compute) -> Length:
    return as_length(product(x.length for x in op.reduce_axes if x not in _window_axes(op)))


def _shape(lengths: Iterable[Length]) -> str:
    texts = (format_length(x).replace(" ", "") for x in lengths)
    return "x".join(text if text.isdigit() else f"({text})" for text in texts)
