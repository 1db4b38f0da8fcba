"""A plan with its kernels: where in memory each argument of each call lies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate

from tunecli.codegen.model.arena import ALIGNMENT, ArenaPlan, Block, plan_arena
from tunecli.codegen.model.kernels import LayerKernel, Packer
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Requirement
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import ZERO, Index, Length, Size, Var, as_length, maximum
from tunecli.models.plan import Call, Layer, Plan, Schedules
from tunecli.records.record import Candidate
from tunecli.schedule.loops import ceil_div


@dataclass(frozen=True)
class Weight:
    """A constant as a kernel reads it: as it is, or else what a packer makes of its elements from
    `start` on."""

    constant: Buffer
    packer: Packer | None = None
    start: int = 0

    @property
    def bytes(self) -> int:
        return self.packer.bytes if self.packer else self.constant.bytes


@dataclass(frozen=True)
class Place:
    """`offset` bytes into an input or an output of the model, a weight, or a block of the arena."""

    memory: Buffer | Weight | Block
    offset: Length = 0


@dataclass(frozen=True)
class Version:
    """A call under the schedule that was tuned for the layer's sizes `point`. `places` are those of
    the kernel's buffers. `workspace` is None for a kernel that needs none."""

    kernel: LayerKernel
    point: tuple[int, ...]
    places: tuple[Place, ...]
    workspace: Block | None


@dataclass(frozen=True, eq=False)
class ModelProgram:
    """`arrays` are the inputs and then the outputs. Each of the `calls` runs the nearest of its
    versions, on at most `threads`. `weights` has offsets, which rise in the order of use.

    It holds no constant's value, so the model's file need not stay open.
    """

    arrays: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    requirements: tuple[Requirement, ...]
    calls: Sequence[tuple[Call, Sequence[Version]]]
    weights: Mapping[Weight, int]
    weight_bytes: int
    arena: ArenaPlan
    threads: int

    @property
    def kernels(self) -> dict[str, LayerKernel]:
        """By their symbols."""
        return {x.kernel.compiled.symbol: x.kernel for _, own in self.calls for x in own}


def link(
    plan: Plan,
    schedules: Schedules,
    kernel_of: Callable[[Dag, Candidate], LayerKernel],
    threads: int = 1,
) -> ModelProgram:
    kernels = {
        layer: [(kernel_of(dag, candidate), dag.values) for dag, candidate in schedules[layer]]
        for layer in plan.layers
    }
    linker = _Linker(plan, kernels, threads)
    calls = [(call, linker.versions(n, call)) for n, call in enumerate(plan.calls)]
    return ModelProgram(
        *((*plan.inputs.values(), *plan.outputs.values()), plan.sizes, plan.requirements, calls),
        *(linker.weights, linker.weight_bytes, plan_arena(linker.blocks), threads),
    )


@dataclass
class _Linker:
    """Takes the calls in order."""

    plan: Plan
    kernels: Mapping[Layer, Sequence[tuple[LayerKernel, tuple[int, ...]]]]
    threads: int
    weights: dict[Weight, int] = field(default_factory=dict)
    weight_bytes: int = 0
    blocks: list[Block] = field(default_factory=list)

    def __post_init__(self) -> None:
        plan = self.plan
        self._memory: dict[Buffer, Buffer | Block] = {
            tensor: tensor for tensor in (*plan.inputs.values(), *plan.outputs.values())
        }
        self._last_use = {
            plan.view_of(tensor).base: n
            for n, call in enumerate(plan.calls)
            for tensor in call.inputs + call.outputs
        }

    def versions(self, now: int, call: Call) -> list[Version]:
        own = self.kernels[call.layer]
        self._overwrite_inputs(now, call)
        sizes = dict[Var, Index](zip(call.layer.dag.sizes, map(Index.of, call.sizes)))
        needs = [[Index.of(x).substitute(sizes) for x in self._scratch(call, k)] for k, _ in own]
        offsets = [list(accumulate(map(_aligned, each), initial=0)) for each in needs]
        most = as_length(reduce(maximum, (Index.of(each[-1]) for each in offsets)))
        scratch = self._block(most, now, now) if most else None
        versions = []
        for (kernel, point), starts in zip(own, offsets):
            tensors = enumerate(call.inputs + call.outputs)
            places = [self._place(now, tensor, kernel.packers.get(n)) for n, tensor in tensors]
            places += [Place(scratch, start) for start in starts[1:-1] if scratch]
            versions.append(Version(kernel, point, tuple(places), scratch))
        return versions

    def _scratch(self, call: Call, kernel: LayerKernel) -> list[Length]:
        """The bytes of a CPU's workspace, and of each result that passes between launches."""
        formulas = kernel.compiled.formulas
        workspace = formulas.workspace.global_bytes + self.threads * formulas.workspace.local_bytes
        return [workspace, *formulas.buffer_bytes[len(call.inputs + call.outputs) :]]

    def _overwrite_inputs(self, now: int, call: Call) -> None:
        """Gives an output the memory of an input that ends here, which is then in the caches."""
        bases = [self.plan.view_of(tensor).base for tensor in call.inputs + call.outputs]
        tensors = call.inputs + call.outputs
        allowed = frozenset.intersection(*(x.in_place for x, _ in self.kernels[call.layer]))
        for read, written in sorted(allowed):
            block, output = self._memory.get(bases[read]), bases[written]
            if (
                isinstance(block, Block)
                and block.last == now
                and output not in self._memory
                and bases.count(bases[read]) == 1
                and _bytes(bases[read]) == _bytes(output)
                and not any(self.plan.view_of(tensors[n]).offset for n in (read, written))
                and self._last_use[output] > now
            ):
                self._memory[output], block.last = block, self._last_use[output]

    def _place(self, now: int, tensor: Buffer, packer: Packer | None) -> Place:
        view = self.plan.view_of(tensor)
        base, offset = view.base, as_length(view.offset)
        if packer:
            assert isinstance(offset, int), "a layout-free input is the same at all sizes"
            return Place(self._weight(Weight(base, packer, offset)))
        if base in self.plan.constants:
            return Place(self._weight(Weight(base)), offset * base.dtype.bytes)
        if base not in self._memory:
            self._memory[base] = self._block(_aligned(_bytes(base)), now, self._last_use[base])
        return Place(self._memory[base], offset * base.dtype.bytes)

    def _weight(self, weight: Weight) -> Weight:
        if weight not in self.weights:
            self.weights[weight] = self.weight_bytes
            self.weight_bytes += ceil_div(weight.bytes, ALIGNMENT) * ALIGNMENT
        return weight

    def _block(self, size: Length, first: int, last: int) -> Block:
        self.blocks.append(Block(size, first, last))
        return self.blocks[-1]


def _bytes(tensor: Buffer) -> Length:
    return tensor.length * tensor.dtype.bytes


def _aligned(size: Length) -> Length:
    return as_length(ceil_div(maximum(Index.of(size), ZERO), ALIGNMENT) * ALIGNMENT)
