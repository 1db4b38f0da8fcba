"""A model as a sequence of kernel calls. It says what is computed, and nothing of schedules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Requirement
from tunecli.dag.sizes import requirements, size_limits
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, Size, Var, length_at
from tunecli.models.constants import Constants
from tunecli.models.graph import Node, Provenance
from tunecli.records.record import Candidate


@dataclass(frozen=True, eq=False)
class Layer:
    """What one kernel computes. Nothing in it comes from the model's names, so equal layers of any
    two models are one task. `key` is its workload key, and `description` says it in a few words.

    The sizes of `dag` are its own. Each of its layout-free inputs is a constant in every call.
    """

    key: str
    description: str
    dag: Dag


# For each layer, its schedules: one, or one for each set of sizes that it was tuned for, smallest
# first. A graph is the layer's own, or that fixed at those sizes.
Schedules = Mapping[Layer, Sequence[tuple[Dag, Candidate]]]


@dataclass(frozen=True, eq=False)
class LayerCall:
    """`inputs` and `outputs` are the model's tensors, for the arguments of the layer. Each has the
    argument's elements in the same order, but may have another shape. `sizes` has the value of each
    of the layer's sizes, in terms of the model's. `nodes` are those that it computes."""

    layer: Layer
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    sizes: tuple[Length, ...] = ()
    nodes: tuple[Node, ...] = ()

    def sizes_at(self, values: Mapping[Var, int]) -> dict[str, int]:
        own = zip(self.layer.dag.sizes, self.sizes)
        return {size.name: length_at(length, values) for size, length in own}


@dataclass(frozen=True)
class View:
    """The elements of `base` from `offset` on. The base has the same type, and is no view."""

    base: Buffer
    offset: Length = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """The `calls` run in order. A tensor in `views` has no memory of its own; a call may read or
    write it. Any other is an input, an output, a constant or a temporary. The outputs are distinct,
    and none is an input, a constant or a view. A `precision` is the narrower type that the user
    chose for products."""

    name: str
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    sizes: tuple[Size, ...]
    calls: tuple[LayerCall, ...]
    constants: Constants
    views: Mapping[Buffer, View]
    sources: Mapping[Buffer, Provenance]
    own_requirements: tuple[Requirement, ...] = ()
    precision: DType | None = None

    @cached_property
    def layers(self) -> dict[Layer, int]:
        """With how often each is called."""
        return dict(Counter(call.layer for call in self.calls))

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        """On the model's sizes, for every call to stay within its tensors."""
        found = [*size_limits(self.sizes), *self.own_requirements]
        for call in self.calls:
            values = dict[Var, Index](zip(call.layer.dag.sizes, map(Index.of, call.sizes)))
            for each in requirements(call.layer.dag):
                excess = each.excess.substitute(values)
                lengths = tuple(length.substitute(values) for length in each.lengths)
                if excess.high >= 0:
                    found.append(Requirement(excess, lengths, self._reason(call, each)))
        return tuple({(x.excess, x.lengths): x for x in reversed(found)}.values())[::-1]

    def _reason(self, call: LayerCall, requirement: Requirement) -> str:
        where = f"in the {call.nodes[0]}" if call.nodes else f"in a {call.layer.description}"
        return f"{where}, {requirement.text}"

    def view_of(self, tensor: Buffer) -> View:
        return self.views.get(tensor) or View(tensor)
