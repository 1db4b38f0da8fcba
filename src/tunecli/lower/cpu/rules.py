"""What lowering does for a CPU: one function, with threads, registers and packed inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from math import prod

from tunecli.dag.analysis import profile, vector_lanes
from tunecli.dag.operation import Primitive
from tunecli.intrinsics.match import matches, unrounded_tensors
from tunecli.ir.buffer import Scope
from tunecli.ir.expr import TRUE, Expr
from tunecli.ir.stmt import Allocate, For, LoopKind, Stmt, block
from tunecli.lower.cpu.exponentials import with_nonpositive_exponents
from tunecli.lower.cpu.interiors import specialise_interiors
from tunecli.lower.cpu.packers import packer_of
from tunecli.lower.cpu.panels import prefetch_panels
from tunecli.lower.cpu.prefetch import place_prefetches, prefetches
from tunecli.lower.cpu.reduction import register_reduction
from tunecli.lower.cpu.transposes import merge_strided_stores
from tunecli.lower.cpu.workspace import plan_workspace
from tunecli.lower.expressions import Terms, lowered
from tunecli.lower.flatten import flatten
from tunecli.lower.nest import NestBuilder
from tunecli.lower.primitives.dispatch import for_cpu
from tunecli.lower.program import Function, Pass, Program, on_body
from tunecli.lower.reciprocals import hoist_reciprocals, inexact_sums
from tunecli.lower.stage import StageLoops
from tunecli.lower.storage import Storage, argument_storage, temporary_storage
from tunecli.lower.tails import peel_edges, shorten_loops, specialise_tiles
from tunecli.lower.tensorize import tensorize
from tunecli.lower.unroll import choose_unrolling, unroll
from tunecli.lower.vectorize import vectorize
from tunecli.records.record import Layout
from tunecli.rewrites.operations import is_rounded
from tunecli.schedule.bounds import StageBounds, infer_bounds
from tunecli.schedule.loops import Annotation, Loop
from tunecli.schedule.state import AttachPoint, Stage, State
from tunecli.target.cpu import Cpu

_SHORTEST_ROW = 128  # That is worth a reciprocal.


def _is_long_vector_loop(loops: Sequence[For]) -> bool:
    is_long = prod(loop.var.extent for loop in loops) >= _SHORTEST_ROW
    return is_long and loops[-1].kind is LoopKind.VECTOR


class CpuRules:
    device = "cpu"

    def __init__(self, state: State, cpu: Cpu, layout: Layout) -> None:
        self.state, self._cpu, self._layout = state, cpu, layout
        self.bounds = infer_bounds(state)
        self.arguments = state.dag.inputs + state.dag.outputs
        self.storage = temporary_storage(self.bounds, self._scope)
        made = (tensor for op in state.dag.primitives for tensor in op.outputs)
        self.storage |= {t: argument_storage(t, t.dtype.arithmetic) for t in made}
        self.storage |= {t: argument_storage(t, t.dtype) for t in self.arguments}
        computes = [own.op for own in self.bounds.values()]
        self._unrounded = unrounded_tensors(computes)
        self._maxima = {
            op.outputs[0]: op
            for op in computes
            if op.reducer and op.reducer.op == "max" and not is_rounded(op, state.dag.outputs)
        }

    def passes(self) -> Sequence[Pass]:
        sums = inexact_sums(self.state.dag, self.bounds, self.storage)
        return (
            on_body(hoist_reciprocals, sums, _is_long_vector_loop, Scope.GLOBAL),
            on_body(choose_unrolling),
            on_body(shorten_loops),
            on_body(peel_edges),
            on_body(specialise_tiles),
            on_body(specialise_interiors),
            flatten,
            plan_workspace,
            on_body(unroll),
            on_body(place_prefetches),
            wraps(prefetch_panels)(partial(prefetch_panels, cache_bytes=self._cpu.cache_bytes[1])),
            on_body(vectorize, self._cpu.extensions),
            on_body(merge_strided_stores),
        )

    def program(self, name: str, nests: NestBuilder) -> Program:
        dag, packers = self.state.dag, {}
        buffers = [self.storage[tensor].memory for tensor in self.arguments]
        roots = self.state.roots()
        for tensor in dag.layout_free if self._layout is not Layout.PLAIN else ():
            if packer := packer_of(tensor, self.state, self.bounds, self.storage, self._cpu):
                position = dag.inputs.index(tensor)
                both = buffers[position], packer.packed
                packers[position] = Function(f"{name}.pack{position}", both, packer.body)
                self.storage[packer.tensor] = Storage.whole(packer.packed)
                roots = [stage for stage in roots if stage is not packer.stage]
        memory = {tensor: storage.memory for tensor, storage in self.storage.items()}
        primitives = {
            x: for_cpu(x.op, memory, self._cpu) for x in roots if isinstance(x.op, Primitive)
        }
        body = nests.stages(roots, given=primitives)
        if self._layout is Layout.PREPACKED:
            for position, function in packers.items():
                buffers[position] = function.parameters[1]
        elif packers:
            copies = tuple(packer.parameters[1] for packer in packers.values())
            body = Allocate(copies, block([*(packer.body for packer in packers.values()), body]))
            packers = {}
        streamed = frozenset(
            self.storage[tensor].memory.flat
            for stage in roots
            for tensor in stage.op.outputs
            if stage.streaming and tensor in dag.outputs
        )
        prefetched = frozenset(
            self.storage[tensor].memory.flat
            for stage, own in self.bounds.items()
            for tensor in own.op.inputs
            if stage.prefetching_panels
        )
        main = Function(
            name, tuple(buffers), body, streamed=streamed, prefetched=prefetched, sizes=dag.sizes
        )
        return Program(name, main.parameters, len(dag.inputs), (main,), packers)

    def parallel_loops(self, stage: Stage) -> Mapping[Loop, LoopKind]:
        at = self._parallel_loop(stage)
        return {at.loop: LoopKind.PARALLEL} if at else {}

    def specialised(
        self, stage: Stage, loops: StageLoops, terms: Terms
    ) -> tuple[StageLoops, Terms]:
        op = loops.bounds.op
        maxima = tuple(self._maxima[tensor] for tensor in op.inputs if tensor in self._maxima)
        if maxima and (marked := with_nonpositive_exponents(op, maxima)) is not op:
            *values, where = lowered(marked.expressions, loops.bounds.axes, self.storage)
            terms = Terms(values, where)
        terms = replace(terms, prefetches=prefetches(self.state, stage, self.bounds, self.storage))
        fitting = matches(op, self._cpu.extensions, self._unrounded)
        loops, terms = tensorize(loops, terms, fitting, self.storage)
        return replace(loops, lanes=self._lanes(loops), scratch_scope=self._scope(stage)), terms

    def is_writer(self, bounds: StageBounds) -> Expr:
        return TRUE

    def reduction(self, loops: StageLoops, results: Sequence[Storage], terms: Terms) -> Stmt:
        return register_reduction(loops, results, terms, self._cpu.vector_registers)

    def _parallel_loop(self, stage: Stage) -> AttachPoint | None:
        """Only the outermost parallel loop of a nest gets threads."""
        for at in stage.nest() if self._cpu.threads > 1 else ():
            extent = self.bounds[at.stage].counters[at.loop].extent
            if at.loop.annotation is Annotation.PARALLEL and extent > 1:
                return at
        return None

    def _scope(self, stage: Stage) -> Scope:
        at = self._parallel_loop(stage)
        return Scope.LOCAL if at and at.stage is not stage else Scope.GLOBAL

    def _lanes(self, loops: StageLoops) -> int:
        """A long chain of dependent operations gets vectors of several registers. LLVM splits each
        operation on those, which interleaves independent chains and so hides their latency."""
        op = loops.bounds.op
        lanes = vector_lanes(op, self._cpu.vector_bytes)
        if op.reducer or not profile(op).transcendentals or not loops.loops:
            return lanes
        counter = loops.loops[-1].counter
        extent = 2 * lanes if counter.varies else counter.extent
        return next((n * lanes for n in (4, 2) if extent % (n * lanes) == 0), lanes)
