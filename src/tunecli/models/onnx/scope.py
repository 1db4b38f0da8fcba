"""Imports the nodes of one graph, subgraph or function body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
)
from onnx.shape_inference import InferenceError

from tunecli.dag.tensor import Tensor
from tunecli.errors import NeedsValues, WorkloadError
from tunecli.models.graph import Node
from tunecli.models.onnx.builder import GraphBuilder
from tunecli.models.onnx.context import NodeContext, Operand, Stored, stored_dtype
from tunecli.models.onnx.empty import applied
from tunecli.models.onnx.ordering import needed_nodes
from tunecli.models.onnx.registry import implementations
from tunecli.models.onnx.repeats import Repeats
from tunecli.models.onnx.schemas import Opsets, Schema, domain_of, opsets_of, schema_of
from tunecli.models.onnx.support import Functions, function_key
from tunecli.ops.arguments import require

# What Python raises where a node breaks a rule of ONNX that its implementation relies on.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
_MOST_NODES = 100_000
# Attributes that are too large to compare, or that read names from around them.
_UNCOMPARED = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR, AttributeProto.GRAPH)


@dataclass(frozen=True, eq=False)
class Namespace:
    """Inside a subgraph or a function, `caller` is the node of the main graph that it belongs to,
    and `arguments` are the attributes of the function. All scopes share `loaded`, `repeats`,
    and `imported`, by which equal nodes are imported once."""

    builder: GraphBuilder
    functions: Functions
    opsets: Opsets
    values: ChainMap[str, Stored] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: Node | None = None
    loaded: dict[int, tuple[TensorProto, Tensor]] = field(default_factory=dict)
    imported: dict[object, list[Operand]] = field(default_factory=dict)
    repeats: Repeats = field(default_factory=Repeats)

    def run_graph(self, graph: GraphProto, inputs: Mapping[str, Operand]) -> list[Operand]:
        own: dict[str, Stored] = {each.name: each for each in graph.initializer}
        own |= {each.values.name: self.builder.stored(each) for each in graph.sparse_initializer}
        inner = replace(self, values=self.values.new_child({**own, **inputs}))
        return inner._run(graph.node, [each.name for each in graph.output])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Operand]:
        for node, proto in needed_nodes(nodes, outputs):
            try:
                self._import(node, proto)
            except NeedsValues as error:
                raise NeedsValues(f"in the {node}, {error}", error.names) from None
            except WorkloadError as error:
                raise WorkloadError(f"in the {node}, {error}") from None
            except _MALFORMED as error:
                fault = f"the {node} has inputs or attributes that do not fit together ({error})"
                raise WorkloadError(fault) from error
        return [self._load(self._read(name, "output")) for name in outputs]

    def _read(self, name: str, role: str) -> Stored:
        try:
            return self.values[name] if name else None
        except KeyError:
            raise WorkloadError(f"nothing defines the {role} {name!r}") from None

    def _load(self, value: Stored) -> Operand:
        if not isinstance(value, TensorProto):
            return value
        if id(value) not in self.loaded:
            self.loaded[id(value)] = value, self.builder.stored(value)
        return self.loaded[id(value)][1]

    def _import(self, node: Node, proto: NodeProto) -> None:
        origin = self.caller or node
        is_endless = self.caller and len(self.imported) > _MOST_NODES
        require(not is_endless, f"its loops and functions come to more than {_MOST_NODES} nodes")
        self.builder.sizes.place = f"in the {origin}"
        operands = [self._read(name, "input") for name in proto.input]
        attributes = self._attributes(proto)
        form = self._form(proto, attributes)
        if (key := (form, *map(_identity, operands))) not in self.imported:
            context = self._context(origin, proto, attributes, operands)
            self.imported[key] = self._results(form, context)
        for name, result in zip(proto.output, self.imported[key]):
            self.values[name] = result
            if name and not self.caller and isinstance(result, Tensor):
                self.builder.name_result(result, node, name)

    def _form(self, proto: NodeProto, attributes: Mapping[str, AttributeProto]) -> object:
        """It is equal only for nodes that differ at most in their inputs."""
        if any(each.type in _UNCOMPARED for each in attributes.values()):
            return object()
        settings = tuple((name, each.SerializeToString()) for name, each in attributes.items())
        opset, wanted = self.opsets.get(domain_of(proto)), tuple(map(bool, proto.output))
        return function_key(proto), opset, settings, wanted

    def _attributes(self, proto: NodeProto) -> dict[str, AttributeProto]:
        found = {
            each.name: self.arguments.get(each.ref_attr_name) if each.ref_attr_name else each
            for each in proto.attribute
        }
        return {name: each for name, each in found.items() if each is not None}

    def _context(
        self,
        origin: Node,
        proto: NodeProto,
        attributes: Mapping[str, AttributeProto],
        operands: Sequence[Stored],
    ) -> NodeContext:
        domain = domain_of(proto)
        require(domain or "" in self.opsets, "the model does not say which opset it has")
        opset = self.opsets.get(domain, 1)
        if schema := schema_of(domain, proto.op_type, opset):
            schema.check(proto, attributes)
            schema.check_types(list(map(stored_dtype, operands)))
            attributes = {**schema.defaults, **attributes}
        run = partial(self._run_subgraph, origin)
        return NodeContext(
            proto, opset, attributes, operands, self.builder, origin, self._load, run
        )

    def _results(self, form: object, node: NodeContext) -> list[Operand]:
        key = domain, op_type, _ = function_key(node.proto)
        if implementation := implementations().get((domain, op_type)):
            results = self.repeats.results(form, node, partial(applied, implementation))
        else:
            schema = schema_of(domain, op_type, node.opset)
            results = self._call(self.functions.get(key) or _body(schema, node), node)
        count = len(results)
        require(not any(node.proto.output[count:]), f"only its first {count} outputs are supported")
        return [self._finished(x, node.origin) for _, x in zip(node.proto.output, results)]

    def _finished(self, result: Operand, origin: Node) -> Operand:
        if isinstance(result, list):
            return [self.builder.folded(each, origin) for each in result]
        return None if result is None else self.builder.folded(result, origin)

    def _run_subgraph(
        self, caller: Node, graph: GraphProto, inputs: Sequence[Operand]
    ) -> list[Operand]:
        counts = len(graph.input), len(inputs)
        require(counts[0] == counts[1], "a subgraph takes {} inputs, and gets {}".format(*counts))
        named = {each.name: x for each, x in zip(graph.input, inputs)}
        return replace(self, caller=caller).run_graph(graph, named)

    def _call(self, function: FunctionProto, node: NodeContext) -> list[Operand]:
        most = len(function.input)
        require(len(node.operands) <= most, f"the function takes at most {most} inputs")
        inner = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=ChainMap(dict(zip_longest(function.input, node.operands))),
            arguments={**{x.name: x for x in function.attribute_proto}, **node.attributes},
            caller=node.origin,
        )
        wanted = [name if node.wants(n) else "" for n, name in enumerate(function.output)]
        return inner._run(function.node, wanted)


def _identity(operand: Stored) -> object:
    """A list or an initializer is held by the key, so that its address is not used again."""
    if isinstance(operand, TensorProto):
        return _Held(id(operand), operand)
    return tuple(operand) if isinstance(operand, list) else operand


@dataclass(frozen=True)
class _Held:
    address: int
    initializer: TensorProto = field(compare=False)


def _body(schema: Schema | None, node: NodeContext) -> FunctionProto:
    """ONNX's definition of the node by other operators."""
    given = NodeProto(op_type=node.type, input=node.proto.input, output=node.proto.output)
    for name, attribute in node.attributes.items():
        given.attribute.append(attribute)
        given.attribute[-1].name = name
    types = [_type_of(node.operand(n)) for n in range(len(node.operands))]
    try:
        body = schema.body(given, types) if schema and schema.has_body else None
    except (InferenceError, RuntimeError) as error:
        raise WorkloadError(f"ONNX's definition of it fails: {error}") from None
    if body is None:
        raise WorkloadError(f"this form of {node.type} is not supported")
    return body


def _type_of(operand: Operand) -> TypeProto:
    if isinstance(operand, list):
        return helper.make_sequence_type_proto(_type_of(operand[0] if operand else None))
    if operand is None:
        return TypeProto()
    shape = [int(length) if isinstance(length, int) else None for length in operand.lengths]
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype.value))
    return helper.make_tensor_type_proto(element_type, shape)
