"""A model as one graph of tensor operations, which the importer makes and the passes change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tunecli.dag.operation import Compute, Primitive, Requirement
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Index, Size
from tunecli.models.constants import Constants
from tunecli.rewrites.operations import without_dead

Computed = Compute | Primitive


@dataclass(frozen=True, order=True)
class Node:
    """A node of the model's file, at its `position` there. Its texts are the user's."""

    position: int
    name: str
    operator: str

    def __str__(self) -> str:
        return f"{self.operator} node " + (repr(self.name) if self.name else f"#{self.position}")


@dataclass(frozen=True)
class Provenance:
    """The node that a tensor was made for. If it is a result of that node, `value` has its name
    in the file. If its layout was changed, dimension `n` is dimension `order[n]` of that value."""

    node: Node
    value: str = ""
    order: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    """Producers come before their readers. A tensor that no operation gives is an input or a
    constant. One that an operation gives may be in `constants` too, if its value is known but is
    not worth storing. An output may be any tensor, and two outputs may be the same one.

    `requirements` are on the sizes, beyond those that the operations imply.
    """

    name: str
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    operations: tuple[Computed, ...]
    constants: Constants
    sources: Mapping[Buffer, Provenance] = field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()

    @cached_property
    def sizes(self) -> tuple[Size, ...]:
        """The symbolic dimensions, in order of their first appearance in the inputs."""
        lengths = (Index.of(x) for tensor in self.inputs.values() for x in tensor.lengths)
        found = (size for length in lengths for size in sorted(length.variables, key=str))
        return tuple(dict.fromkeys(size for size in found if isinstance(size, Size)))

    @cached_property
    def producers(self) -> dict[Buffer, Computed]:
        return {tensor: op for op in self.operations for tensor in op.outputs}

    @cached_property
    def readers(self) -> Mapping[Buffer, list[Computed]]:
        found: dict[Buffer, list[Computed]] = defaultdict(list)
        for op in self.operations:
            for tensor in dict.fromkeys(op.inputs):
                found[tensor].append(op)
        return found

    @cached_property
    def returned(self) -> frozenset[Buffer]:
        return frozenset(self.outputs.values())

    def is_stored_constant(self, tensor: Buffer) -> bool:
        return tensor in self.constants and tensor not in self.producers

    def with_operations(self, operations: Iterable[Computed]) -> Graph:
        """Those that no output needs are left out."""
        return replace(self, operations=tuple(without_dead(list(operations), self.returned)))
