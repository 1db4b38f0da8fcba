"""Dynamo's symbolic integers, which are sympy expressions of the lengths of a graph's inputs."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

SYMBOLIC = torch.SymInt, torch.SymFloat
_MOST_REMEMBERED = 256


def expression(number: Any) -> Any:
    """Of a number, a symbolic one, or a node that gives either."""
    number = number.meta["val"] if isinstance(number, Node) else number
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def symbols_in(nodes: Iterable[Node]) -> Iterator[Any]:
    """Those in the values and the shapes that the nodes give."""
    for value in tree_leaves([node.meta.get("val") for node in nodes]):
        for number in value.shape if isinstance(value, torch.Tensor) else [value]:
            if isinstance(number, SYMBOLIC):
                yield from sorted(expression(number).free_symbols, key=str)


def size_inputs(graph: Graph) -> dict[Any, Node]:
    """The input that gives each symbol that is in a shape. Any other may well be huge."""
    inputs = graph.find_nodes(op="placeholder")
    lengths = set(symbols_in(x for x in graph.nodes if isinstance(x.meta.get("val"), torch.Tensor)))
    integers = (x for x in inputs if isinstance(x.meta.get("val"), torch.SymInt))
    return {expression(node): node for node in integers if expression(node) in lengths}


def compute_lengths_from_inputs(graph: Graph, sizes: dict[Any, Node]) -> None:
    """Asking a temporary for its length would make it a result of the model that computes it."""
    for node in graph.nodes:
        if node.op == "call_function" and isinstance(node.meta.get("val"), torch.SymInt):
            symbols = list(symbols_in([node]))
            if sizes.keys() >= set(symbols):
                node.target, node.kwargs = _evaluator(expression(node), symbols), {}
                node.args = tuple(sizes[symbol] for symbol in symbols)


def _evaluator(formula: Any, symbols: list[Any]) -> Any:
    @lru_cache(_MOST_REMEMBERED)
    def length(*values: int) -> int:
        return int(formula.subs(zip(symbols, values)))

    return length
