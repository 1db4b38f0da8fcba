"""Which nodes of a graph its outputs need, in an order in which they can be imported."""

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from tunecli.errors import WorkloadError
from tunecli.models.graph import Node


def described(position: int, proto: NodeProto) -> Node:
    return Node(position, str(proto.name), str(proto.op_type))


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def names_read(node: NodeProto) -> Iterator[str]:
    """With those that its subgraphs take from outside."""
    yield from node.input
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        yield from (x for x in (*read, *(each.name for each in graph.output)) if x not in own)


def needed_nodes(
    nodes: Sequence[NodeProto], outputs: Iterable[str]
) -> list[tuple[Node, NodeProto]]:
    """In the file's order, if that has producers before their readers."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise WorkloadError(f"the {described(position, node)} defines {name!r} again")
            producers[name] = position
    reads: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (position := pending.pop()) not in reads:
            reads[position] = [producers[x] for x in names_read(nodes[position]) if x in producers]
            pending += reads[position]
    order: dict[int, None] = {}
    for first in sorted(reads):
        path = {first: iter(reads[first])}
        while path:
            last = next(reversed(path))
            waiting = next((x for x in path[last] if x not in order), None)
            if waiting is None:
                order[path.popitem()[0]] = None
            elif waiting in path:
                raise WorkloadError(f"the {described(last, nodes[last])} depends on its own result")
            else:
                path[waiting] = iter(reads[waiting])
    return [(described(position, nodes[position]), nodes[position]) for position in order]
