"""A plan with its kernels: where in memory each argument of each call lies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tunecli.codegen.compiled import Compiled
from tunecli.codegen.model.arena import ArenaBlock, ArenaPlan
from tunecli.dag.operation import Requirement
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Length, Size
from tunecli.lower.program import Program
from tunecli.models.plan import LayerCall


@dataclass(frozen=True)
class CompiledPacker:
    """An object file, whose function writes `bytes`. Equal packers have one `symbol`."""

    symbol: str
    code: bytes
    bytes: int


@dataclass(frozen=True)
class LayerKernel:
    """`compiled` takes the inputs at the positions in `packers` packed. Its symbol is that of no
    other kernel. `in_place` has the positions of an input and an output that may be one array.

    A kernel for an export has no code of its own, and is kept `lowered` instead.
    """

    compiled: Compiled
    packers: Mapping[int, CompiledPacker]
    in_place: frozenset[tuple[int, int]]
    lowered: Program | None = None


@dataclass(frozen=True)
class Weight:
    """A constant as a kernel reads it: as it is, or else what a packer makes of its elements from
    `start` on."""

    constant: Buffer
    packer: CompiledPacker | None = None
    start: int = 0

    @property
    def bytes(self) -> int:
        return self.packer.bytes if self.packer else self.constant.bytes


@dataclass(frozen=True)
class Place:
    """`offset` bytes into an input or an output of the model, a weight, or a block of the arena."""

    memory: Buffer | Weight | ArenaBlock
    offset: Length = 0


@dataclass(frozen=True)
class Transfer:
    source: Place
    target: Place
    bytes: Length


@dataclass(frozen=True)
class CallVersion:
    """A call under the schedule that was tuned for the layer's sizes `point`. `places` are those of
    the kernel's buffers."""

    kernel: LayerKernel
    point: tuple[int, ...]
    places: tuple[Place, ...]


@dataclass(frozen=True)
class LinkedCall:
    """It runs the nearest of its `versions`. On a GPU, a view that is not aligned is copied to a
    block `before` the call, or from one `after` it."""

    call: LayerCall
    versions: Sequence[CallVersion]
    workspace: ArenaBlock | None
    before: Sequence[Transfer]
    after: Sequence[Transfer]

    @property
    def points(self) -> tuple[tuple[int, ...], ...]:
        return tuple(version.point for version in self.versions)

    @property
    def results(self) -> list[tuple[Buffer, Place]]:
        """Where the kernel writes each output, in any version."""
        return list(zip(self.call.outputs, self.versions[0].places[len(self.call.inputs) :]))


@dataclass(frozen=True, eq=False)
class ModelProgram:
    """`arrays` are the inputs and then the outputs. The workspaces have room for `threads`.
    `weights` has offsets, which rise in the order of use.

    It holds no constant's value, so the model's file need not stay open.
    """

    arrays: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    requirements: tuple[Requirement, ...]
    calls: Sequence[LinkedCall]
    weights: Mapping[Weight, int]
    weight_bytes: int
    arena: ArenaPlan
    threads: int

    @property
    def lowered(self) -> list[Program]:
        """The kernels, if they are for an export."""
        return [kernel.lowered for kernel in self.kernels.values() if kernel.lowered]

    @cached_property
    def kernels(self) -> dict[str, LayerKernel]:
        """By their symbols."""
        return {x.kernel.compiled.symbol: x.kernel for call in self.calls for x in call.versions}
