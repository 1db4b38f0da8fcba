"""Runs the nodes of an ONNX file one by one in onnx's evaluator. It never sees the importer."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, helper
from onnx.reference import ReferenceEvaluator

from tunecli.models.graph import Node
from tunecli.models.onnx.file import OnnxFile
from tunecli.reference.values import Array
from tunecli.validation.models.operators import own_operators

# It sees a value that a node reads or gives, with its name, and returns the value to go on with.
Hook = Callable[[Node, str, Any], Any]
_HALF_TYPES = ("float16", "bfloat16")


class EvaluationError(Exception):
    """The evaluator lacks an operator, or cannot run it on these values."""


def _unchanged(_node: Node, _name: str, value: Any) -> Any:
    return value


class Evaluator:
    """A weight is read when a node needs it, and a value is dropped after its last reader.

    16-bit floats are held in float32, as kernels hold their temporaries, unless the model looks at
    their bits.
    """

    def __init__(self, file: OnnxFile) -> None:
        self._file, graph = file, file.proto.graph
        self.nodes = _in_order({Node(n, x.name, x.op_type): x for n, x in enumerate(graph.node)})
        self.outputs = [value.name for value in graph.output]
        self._reads = {node: _names_read(proto) for node, proto in self.nodes.items()}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._opsets = {_domain(x.domain): x.version for x in file.proto.opset_import}
        self._widens = all(node.operator != "BitCast" for node in self.nodes)
        self._definitions = {(x.domain, x.name): x for x in file.proto.functions}
        self._functions: dict[tuple[str, str], ReferenceEvaluator] = {}

    def run(
        self,
        given: Mapping[str, Array],
        wanted: Collection[str],
        on_read: Hook = _unchanged,
        on_result: Hook = _unchanged,
    ) -> dict[str, Any]:
        """Runs only the nodes that lie between the `given` values and the `wanted` ones."""
        nodes = self.nodes_between(given, wanted)
        last_readers = {name: node for node in nodes for name in self._reads[node]}
        values: dict[str, Any] = dict(given)
        for node in nodes:
            reads = self._reads[node]
            feeds = {name: on_read(node, name, self._value(name, values)) for name in reads}
            for name, result in self._results(node, feeds):
                if name not in given:
                    values[name] = on_result(node, name, self._widened(result))
            for name in reads:
                if last_readers[name] == node and name not in wanted:
                    values.pop(name, None)
        return {name: self._value(name, values) for name in wanted}

    def nodes_between(self, given: Collection[str], wanted: Collection[str]) -> list[Node]:
        needed, found = set(wanted), []
        for node, proto in reversed(self.nodes.items()):
            if any(name in needed and name not in given for name in proto.output):
                needed.update(self._reads[node])
                found.append(node)
        return found[::-1]

    def dependents(self, inputs: Collection[str]) -> set[str]:
        """The values that change with the elements of the inputs, not just with their shapes."""
        found = set(inputs)
        for node, proto in self.nodes.items():
            if node.operator not in ("Shape", "Size") and not found.isdisjoint(self._reads[node]):
                found.update(proto.output)
        return found

    def _value(self, name: str, values: Mapping[str, Any]) -> Any:
        if name in values:
            return self._widened(values[name])
        if name not in self._weights:
            raise EvaluationError(f"the evaluator has no value for {name!r}")
        # numpy multiplies unaligned matrices without BLAS.
        return self._widened(np.require(self._file.array(self._weights[name]), requirements="A"))

    def _widened(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        is_half = self._widens and value.dtype.name in _HALF_TYPES
        return np.asarray(value, np.float32 if is_half else None)

    def _results(self, node: Node, feeds: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        proto = self._file.with_data(self.nodes[node])
        names = [name for name in proto.output if name]
        graph = GraphProto(node=[proto], output=map(helper.make_empty_tensor_value_info, names))
        graph.node[0].domain = _domain(proto.domain)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                results = self._evaluator(graph, self._opsets).run(None, feeds)
        except Exception as error:  # onnx's operators raise errors of every kind.
            reason = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
            raise EvaluationError(f"onnx's evaluator cannot run the {node}: {reason}") from error
        return zip(names, results)

    def _evaluator(
        self, body: GraphProto | FunctionProto, opsets: dict[str, int] | None = None
    ) -> ReferenceEvaluator:
        called = self._definitions.keys() & {(x.domain, x.op_type) for x in _nested(body.node)}
        for key in called - self._functions.keys():
            self._functions[key] = self._evaluator(self._file.with_data(self._definitions[key]))
        functions: list[Any] = [self._functions[key] for key in called]
        return ReferenceEvaluator(body, opsets, functions, new_ops=own_operators())


def _in_order(nodes: dict[Node, NodeProto]) -> dict[Node, NodeProto]:
    """That of the file, unless it has a reader before a producer."""
    producers = {name: node for node, proto in nodes.items() for name in proto.output}
    earlier = {
        node: [producers[name] for name in _names_read(proto) if name in producers]
        for node, proto in nodes.items()
    }
    if all(producer < node for node in nodes for producer in earlier[node]):
        return nodes
    return {node: nodes[node] for node in TopologicalSorter(earlier).static_order()}


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g.node)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _names_read(node: NodeProto) -> Sequence[str]:
    """Its inputs, and what its subgraphs read from outside themselves."""
    names = list(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        inside = [name for inner in graph.node for name in _names_read(inner)]
        names += (x for x in (*inside, *(value.name for value in graph.output)) if x not in own)
    return [name for name in dict.fromkeys(names) if name]
