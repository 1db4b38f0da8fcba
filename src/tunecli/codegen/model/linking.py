"""Gives each tensor of a plan its place: among the weights, or in a block of the arena."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import accumulate

from tunecli.codegen.model.arena import ArenaBlock, aligned, plan_arena
from tunecli.codegen.model.program import (
    CallVersion,
    LayerKernel,
    LinkedCall,
    ModelProgram,
    Place,
    Transfer,
    Weight,
)
from tunecli.dag.graph import Dag
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import ZERO, Index, Length, Var, as_length, maximum
from tunecli.lower.cuda import launch
from tunecli.models.plan import Layer, LayerCall, Plan, Schedules
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu

# For each layer, its kernels with the sizes that they were tuned for.
_Kernels = Mapping[Layer, Sequence[tuple[LayerKernel, tuple[int, ...]]]]


def link(
    plan: Plan,
    schedules: Schedules,
    kernel_of: Callable[[Dag, Candidate], LayerKernel],
    target: Cpu | Gpu,
) -> ModelProgram:
    kernels = {
        layer: [(kernel_of(dag, candidate), dag.values) for dag, candidate in schedules[layer]]
        for layer in plan.layers
    }
    threads, alignment = (target.threads, 1) if isinstance(target, Cpu) else (1, launch.ALIGNMENT)
    linker = _Linker(plan, kernels, threads, alignment)
    calls = [linker.linked(now, call) for now, call in enumerate(plan.calls)]
    return ModelProgram(
        arrays=(*plan.inputs.values(), *plan.outputs.values()),
        sizes=plan.sizes,
        requirements=plan.requirements,
        calls=calls,
        weights=linker.weights,
        weight_bytes=linker.weight_bytes,
        arena=plan_arena(linker.blocks),
        threads=threads,
    )


def sharing_weights(programs: Sequence[ModelProgram]) -> list[ModelProgram]:
    """Programs of one plan, with one memory for all their weights. It has each form once."""
    forms = list(dict.fromkeys(weight for program in programs for weight in program.weights))
    *starts, end = accumulate((aligned(weight.bytes) for weight in forms), initial=0)
    return [replace(x, weights=dict(zip(forms, starts)), weight_bytes=end) for x in programs]


class _Linker:
    """Takes the calls in order. A kernel's arguments lie at multiples of `alignment` bytes."""

    def __init__(self, plan: Plan, kernels: _Kernels, threads: int, alignment: int) -> None:
        self._plan, self._kernels, self._threads = plan, kernels, threads
        self._alignment = alignment
        self.weights: dict[Weight, int] = {}
        self.weight_bytes = 0
        self.blocks: list[ArenaBlock] = []
        self._memory: dict[Buffer, Buffer | ArenaBlock] = {
            tensor: tensor for tensor in (*plan.inputs.values(), *plan.outputs.values())
        }
        self._last_use = {
            plan.view_of(tensor).base: now
            for now, call in enumerate(plan.calls)
            for tensor in call.inputs + call.outputs
        }
        self._scratch_offsets = cache(self._find_scratch_offsets)

    def linked(self, now: int, call: LayerCall) -> LinkedCall:
        tensors = call.inputs + call.outputs
        self._overwrite_inputs(now, call)
        staged = {
            tensor: Place(self._block(_bytes(tensor), now, now))
            for tensor in dict.fromkeys(tensors)
            if self._offset(tensor) % self._alignment not in (0, ZERO)
        }
        offsets = self._scratch_offsets(call.layer, call.sizes)
        most = as_length(reduce(maximum, (Index.of(each[-1]) for each in offsets)))
        scratch = self._block(most, now, now) if most else None
        versions = []
        for (kernel, point), starts in zip(self._kernels[call.layer], offsets):
            places = [
                self._packed(tensor, kernel, n) or staged.get(tensor) or self._place(now, tensor)
                for n, tensor in enumerate(tensors)
            ]
            places += [Place(scratch, start) for start in starts[1:-1] if scratch]
            versions.append(CallVersion(kernel, point, tuple(places)))
        read, written = ([x for x in staged if x in side] for side in (call.inputs, call.outputs))
        before = [Transfer(self._place(now, x), staged[x], _bytes(x)) for x in read]
        after = [Transfer(staged[x], self._place(now, x), _bytes(x)) for x in written]
        return LinkedCall(call, versions, scratch, before, after)

    def _find_scratch_offsets(self, layer: Layer, lengths: Sequence[Length]) -> list[list[Length]]:
        """For each version, the starts of a CPU's workspace and of each result that passes between
        a GPU's launches, and then their end."""
        sizes = dict[Var, Index](zip(layer.dag.sizes, map(Index.of, lengths)))
        found = []
        for kernel, _ in self._kernels[layer]:
            formulas = kernel.compiled.formulas
            parts = [
                formulas.workspace.global_bytes + self._threads * formulas.workspace.local_bytes,
                *formulas.buffer_bytes[len(layer.dag.inputs + layer.dag.outputs) :],
            ]
            own = (aligned(Index.of(part).substitute(sizes)) for part in parts)
            found.append(list(accumulate(own, initial=0)))
        return found

    def _overwrite_inputs(self, now: int, call: LayerCall) -> None:
        """Gives an output the memory of an input that ends here, which is then in the caches."""
        tensors = call.inputs + call.outputs
        bases = [self._plan.view_of(tensor).base for tensor in tensors]
        for read, written in sorted(self._kernels[call.layer][0][0].in_place):
            block, output = self._memory.get(bases[read]), bases[written]
            if (
                isinstance(block, ArenaBlock)
                and block.last == now < self._last_use[output]
                and output not in self._memory
                and bases.count(bases[read]) == bases.count(output) == 1
                and _bytes(bases[read]) == _bytes(output)
                and self._offset(tensors[read]) == self._offset(tensors[written])
            ):
                self._memory[output], block.last = block, self._last_use[output]

    def _packed(self, tensor: Buffer, kernel: LayerKernel, position: int) -> Place | None:
        if position not in kernel.packers:
            return None
        view = self._plan.view_of(tensor)
        start = as_length(view.offset)
        assert isinstance(start, int), "a layout-free input is the same at all sizes"
        return Place(self._weight(Weight(view.base, kernel.packers[position], start)))

    def _place(self, now: int, tensor: Buffer) -> Place:
        base = self._plan.view_of(tensor).base
        if base in self._plan.constants:
            return Place(self._weight(Weight(base)), self._offset(tensor))
        if base not in self._memory:
            self._memory[base] = self._block(_bytes(base), now, self._last_use[base])
        return Place(self._memory[base], self._offset(tensor))

    def _offset(self, tensor: Buffer) -> Length:
        return as_length(self._plan.view_of(tensor).offset * tensor.dtype.bytes)

    def _weight(self, weight: Weight) -> Weight:
        if weight not in self.weights:
            self.weights[weight] = self.weight_bytes
            self.weight_bytes += aligned(weight.bytes)
        return weight

    def _block(self, size: Length, first: int, last: int) -> ArenaBlock:
        self.blocks.append(ArenaBlock(as_length(aligned(size)), first, last))
        return self.blocks[-1]


def _bytes(tensor: Buffer) -> Length:
    return tensor.length * tensor.dtype.bytes
