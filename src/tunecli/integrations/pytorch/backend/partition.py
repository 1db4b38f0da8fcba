"""Divides an ATen graph into subgraphs that tunecli compiles, and nodes that stay in PyTorch.

A subgraph takes nodes in their order until one that stays needs its results, or the device changes.
A view belongs to neither side, and is repeated wherever it is read. So a subgraph gives only new,
dense tensors, and all that aliases a tensor in PyTorch still does.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from tunecli.integrations.pytorch.backend import rules  # noqa: F401
from tunecli.integrations.pytorch.backend.symbols import (
    compute_lengths_from_inputs,
    expression,
    size_inputs,
    symbols_in,
)
from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    Unsupported,
    operator_name,
    supported_if,
    translate,
)


@dataclass(frozen=True)
class Subgraph:
    """`module` computes the `outputs` in PyTorch from the `inputs`, of which `sizes` are those that
    give symbols. `calls` are the translations of its nodes, and all nodes are the whole graph's."""

    module: GraphModule
    inputs: Sequence[Node]
    sizes: Sequence[Node]
    outputs: Sequence[Node]
    calls: Sequence[Translation]


@dataclass
class _Copy:
    """A new graph. `missing` gives its node for one that it has no copy of, and that is no view."""

    views: Container[Node]
    missing: Callable[[Node], Node]
    graph: Graph = field(default_factory=Graph)
    nodes: dict[Node, Node] = field(default_factory=dict)

    def add(self, node: Node) -> None:
        self.nodes[node] = self.graph.node_copy(node, self.read)

    def read(self, node: Node) -> Node:
        if node in self.views and node not in self.nodes:
            self.add(node)
        elif node not in self.nodes:
            self.nodes[node] = self.missing(node)
        return self.nodes[node]


class Partition:
    """`module` is the whole graph, with a call of `compiled(subgraph)` in place of each subgraph.
    `left` counts the operators that stay in PyTorch, each with the reason."""

    def __init__(
        self, module: GraphModule, compiled: Callable[[Subgraph], Callable[..., Any]]
    ) -> None:
        self._compiled, self._sizes = compiled, size_inputs(module.graph)
        compute_lengths_from_inputs(module.graph, self._sizes)
        module.graph.eliminate_dead_code()
        self.left = Counter[str]()
        self._calls: dict[Node, Translation] = {}
        # For each view, the tensor that it is one of.
        self._bases: dict[Node, Node] = {}
        self._open: dict[Node, None] = {}
        self._whole = _Copy(self._bases, lambda node: node)
        for node in module.graph.nodes:
            self._translate(node)
        for node in module.graph.nodes:
            if node not in self._calls:
                self._keep(node)
            elif node not in self._bases:
                self._join(node)
        self.module = GraphModule(module, self._whole.graph)

    def _translate(self, node: Node) -> None:
        source = node.args[0] if node.target is getitem else None
        if node.op != "call_function" or (source and source not in self._calls):
            return
        try:
            if not source:
                self._require_plain_tensors(node)
            self._calls[node] = translate(node)
        except Exception as error:
            is_fault = not isinstance(error, Unsupported)
            reason = f"for a fault of the compiler, {error!r}" if is_fault else error
            if not _is_trivial(node):
                self.left[f"{operator_name(node.target)} {reason}".strip()] += 1
            return
        if _is_view(node) or source in self._bases:
            self._bases[node] = self._bases.get(node.args[0], node.args[0])

    def _require_plain_tensors(self, node: Node) -> None:
        around = [node, *node.all_input_nodes]
        is_known = self._sizes.keys() >= set(symbols_in(around))
        supported_if(is_known, "with a number that varies, or a length that depends on data")
        devices = {tensor.device for tensor in _tensors(around)}
        supported_if(len(devices) <= 1, "between devices")
        supported_if(all(x.type in ("cpu", "cuda") for x in devices), "on this device")
        is_cat = node.target is torch.ops.aten.cat.default
        supported_if(not any(map(_is_empty, _tensors([node] if is_cat else around))), "when empty")
        supported_if(not any(x.is_neg() for x in _tensors(around)), "of a negated view")

    def _join(self, node: Node) -> None:
        last = next(reversed(self._open), node)
        if len({tensor.device for tensor in _tensors([last, node])}) > 1:
            self._close()
        self._open[node] = None

    def _keep(self, node: Node) -> None:
        if any(self._bases.get(x, x) in self._open for x in node.all_input_nodes):
            self._close()
        self._whole.add(node)

    def _close(self) -> None:
        subgraph, graph = self._subgraph(), self._whole.graph
        arguments = tuple(map(self._whole.read, subgraph.inputs))
        results = graph.call_function(self._compiled(subgraph), arguments)
        for n, output in enumerate(subgraph.outputs):
            self._whole.nodes[output] = graph.call_function(getitem, (results, n))
        self._open = {}

    def _subgraph(self) -> Subgraph:
        inputs: list[Node] = []

        def new_input(node: Node) -> Node:
            with part.graph.inserting_before():
                inputs.insert(0, node)
                return part.graph.placeholder(node.name)

        part = _Copy(self._bases, new_input)
        for node in self._open:
            part.add(node)
        sizes = [self._sizes[symbol] for symbol in dict.fromkeys(symbols_in(part.nodes))]
        for size in sizes:
            part.read(size)
        outputs = [node for node in self._open if self._is_read_outside(node)]
        part.graph.output(tuple(map(part.read, outputs)))
        given = set(inputs)
        calls = [self._calls[node] for node in part.nodes if node not in given]
        return Subgraph(GraphModule({}, part.graph), inputs, sizes, outputs, calls)

    def _is_read_outside(self, node: Node) -> bool:
        return any(
            self._is_read_outside(user) if user in self._bases else user not in self._open
            for user in node.users
        )


def _tensors(nodes: Sequence[Node]) -> list[Any]:
    """Of several results, the first. A batch norm's others are empty."""
    values = (tree_leaves(node.meta.get("val"))[:1] for node in nodes)
    return [value for first in values for value in first if isinstance(value, torch.Tensor)]


def _is_trivial(node: Node) -> bool:
    """It gives an empty tensor, or is arithmetic on sizes."""
    return all(map(_is_empty, _tensors([node]) or _tensors(node.all_input_nodes)))


def _is_empty(tensor: Any) -> bool:
    return 0 in map(expression, tensor.shape)


def _is_view(node: Node) -> bool:
    is_unsafe = node.target is torch.ops.aten._unsafe_view.default
    return is_unsafe or bool(getattr(node.target, "is_view", False))
