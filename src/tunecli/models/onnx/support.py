"""Finds every operator of a model that cannot be imported, before any node is."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from onnx import FunctionProto, ModelProto, NodeProto, defs

from tunecli.errors import WorkloadError
from tunecli.models.onnx.ordering import described, names_read, needed_nodes, subgraphs
from tunecli.models.onnx.registry import implementations
from tunecli.models.onnx.schemas import Opsets, domain_of, opsets_of, schema_of

Functions = Mapping[tuple[str, str, str], FunctionProto]
_MOST_NAMED = 5


def local_functions(model: ModelProto) -> Functions:
    return {(domain_of(each), each.name, each.overload): each for each in model.functions}


def function_key(node: NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def require_supported(model: ModelProto) -> None:
    opsets, newest = opsets_of(model.opset_import), defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise WorkloadError(
            f"it has opset {opsets['']}, and the installed onnx package knows only up to {newest}"
        )
    search, places = _Search(local_functions(model)), defaultdict(list)
    data = {x.name for x in model.graph.input} - {x.name for x in model.graph.initializer}
    for node, proto in needed_nodes(model.graph.node, (x.name for x in model.graph.output)):
        if proto.op_type not in ("Shape", "Size") and not data.isdisjoint(names_read(proto)):
            data.update(proto.output)
            if proto.op_type == "NonZero":  # Its shape would depend on the data.
                places[proto.op_type].append(f"the {node}")
        for missing, place in search.missing(proto, opsets):
            places[missing].append(f"{place}the {node}")
    if places:
        lines = (f"  {name}: {_listed(found)}" for name, found in sorted(places.items()))
        raise WorkloadError("it has operators that are not supported:\n" + "\n".join(lines))


def _listed(places: Sequence[str]) -> str:
    more = f", and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
    return ", ".join(places[:_MOST_NAMED]) + more


class _Search:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        # None marks a function whose body is being searched.
        self._found: dict[tuple[str, str, str], list[tuple[str, str]] | None] = {}

    def missing(self, node: NodeProto, opsets: Opsets) -> Iterator[tuple[str, str]]:
        """Each operator, with the words that lead from its node to this one."""
        key = domain, op_type, _ = function_key(node)
        for graph in subgraphs(node):
            yield from self._inside(graph.node, opsets)
        if (domain, op_type) in implementations():
            return
        if key in self._functions:
            yield from self._in_function(key, opsets)
            return
        schema = schema_of(domain, op_type, opsets.get(domain, 1))
        if not (schema and schema.has_body):
            yield f"{domain}.{op_type}" if domain else str(op_type), ""
        elif body := schema.body(node, ()):
            yield from self._inside(body.node, {**opsets, **opsets_of(body.opset_import)})

    def _in_function(self, key: tuple[str, str, str], opsets: Opsets) -> list[tuple[str, str]]:
        if key not in self._found:
            function, self._found[key] = self._functions[key], None
            inner = self._inside(function.node, {**opsets, **opsets_of(function.opset_import)})
            self._found[key] = list(dict(inner).items())
        if (found := self._found[key]) is None:
            raise WorkloadError(f"the function {key[1]!r} calls itself")
        return found

    def _inside(self, nodes: Sequence[NodeProto], opsets: Opsets) -> Iterator[tuple[str, str]]:
        for position, node in enumerate(nodes):
            for name, place in self.missing(node, opsets):
                yield name, f"{place}the {described(position, node)} in "
