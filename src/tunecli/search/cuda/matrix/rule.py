"""The sketch rule for matrix products and attention.

Its standard steps make a plain kernel of one result a thread, which is what a record means once
its hints are cut off. The hints then have that kernel built from matrix tiles.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import cached, inlined
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.matrix.factor import Factor, extent
from tunecli.matrix.forms import Attention, Form, as_attention, as_product
from tunecli.matrix.kernel import MatrixKernel, reader_axes, usable_intrinsics
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.hints import MatrixTiles, Tensorize
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.rewrite_steps import OnlineSoftmax, softmax_sites
from tunecli.schedule.stage_steps import ComputeInline
from tunecli.schedule.state import AttachPoint, Stage, State
from tunecli.schedule.step import Step
from tunecli.schedule.tiles import FEWEST_TERMS, SIDE
from tunecli.search.arrange import attach
from tunecli.search.cuda.matrix.tile_sizes import choose_tiles, fits, smallest_tiles
from tunecli.search.footprint import Footprints
from tunecli.search.general import General
from tunecli.search.rules import inline_stages, split_reduction
from tunecli.target.gpu import WARP, Gpu

_PLAIN_THREADS = 128
# A part of a split sum is whole steps of most tilings, and is long enough to fill a pipeline.
_PART_UNIT, _SHORTEST_PART = 64, 128
_TYPICAL_TILE = 64


def fuse_attention(chooser: Chooser, gpu: Gpu, footprints: Footprints) -> None:
    """Makes each softmax online, by choice, where that lets attention be one kernel."""
    state, declined = footprints.state, set[str]()
    while True:
        steps = _fusing_steps(state.dag, tuple(state.history), gpu)
        step = next((x for x in steps if state.stage(x.stage).name not in declined), None)
        if step is None:
            return
        name = state.stage(step.stage).name
        if chooser.flip(f"{name} online", 0.9):
            state.apply(step)
            footprints.refresh()
        else:
            declined.add(name)


@cached
def _fusing_steps(dag: Dag, history: tuple[Step, ...], gpu: Gpu) -> list[OnlineSoftmax]:
    def after(*steps: Step) -> State:
        state = State(dag)
        state.apply(*history, *steps)
        return state

    def fused_kernels(state: State) -> int:
        footprints = Footprints(state)
        rule = MatrixRule(Chooser(), gpu, footprints, General(footprints))
        inline_stages(rule.chooser, rule.footprints)
        return sum(bool(rule.attention_stages(stage)) for stage in rule.footprints.programs)

    steps = [OnlineSoftmax(x.stage, 0, 1) for x in softmax_sites(after()) if x.is_weighted]
    steps = [step for step in steps if step.holds_at_all_sizes(after())]
    return [step for step in steps if fused_kernels(after(step)) > fused_kernels(after())]


@dataclass(frozen=True)
class MatrixRule:
    chooser: Chooser
    gpu: Gpu
    footprints: Footprints
    general: General

    def apply(self) -> set[Stage]:
        """Returns the stages that it has scheduled."""
        kernels = list(filter(None, map(self.attention_stages, self.footprints.programs)))
        done = {stage for stages in kernels for stage in stages}
        for stages in kernels:
            self._inline_operands(stages)
        for stage in [x for x in self.footprints.programs if x.compute.reducer and x not in done]:
            if self._takes_product(stage):
                self._inline_operands([stage])
                kernels.append([self._split(stage)])
        # A reader of several products takes the largest.
        for stages in sorted(kernels, key=lambda stages: -stages[-1].compute.points):
            done.update(stages, [self._schedule(stages, done)])
        return done

    def attention_stages(self, stage: Stage) -> list[Stage]:
        """The product that gives an online stage its scores, and that stage; or else nothing."""
        footprints = self.footprints
        op = footprints.programs[stage]
        for producer in map(footprints.producers.get, op.inputs if len(op.outputs) > 1 else ()):
            is_private = producer and self._serves_only(producer, [stage])
            if producer and is_private and self._fitting_form([producer, stage]):
                return [producer, stage]
        return []

    def _takes_product(self, stage: Stage) -> bool:
        op = self.footprints.programs[stage]
        if op.terms < FEWEST_TERMS or not (form := self._fitting_form([stage])):
            return False
        is_narrow = min(extent(form.rows), extent(form.columns)) < SIDE
        has_tensor_cores = all(usable_intrinsics(form, self.gpu.features))
        chance = 0.9 if has_tensor_cores else 0.2 if is_narrow else 0.7
        return self.chooser.flip(f"{op.name} in matrix tiles", chance)

    def _inline_operands(self, stages: Sequence[Stage]) -> None:
        """A stage that only pads or rearranges a tensor costs nothing inside a copy to shared
        memory. Any other is computed again by each block that needs it."""
        footprints, seen = self.footprints, set[Stage]()
        while True:
            ops = [footprints.programs[stage] for stage in stages]
            inputs = (footprints.producers.get(tensor) for op in ops for tensor in op.inputs)
            producer = next((x for x in inputs if x and x not in seen), None)
            if producer is None:
                return
            seen.add(producer)
            source = footprints.programs[producer]
            if source.reducer or not self._serves_only(producer, stages):
                continue
            if not (form := self._fitting_form(stages, producer)):
                continue
            if self.chooser.flip(f"{source.name} inlined", self._inlining_chance(source, form)):
                footprints.state.apply(ComputeInline(footprints.state.stages.index(producer)))
                footprints.refresh()

    def _inlining_chance(self, source: Compute, form: Form) -> float:
        producers = map(self.footprints.producers.get, source.inputs)
        if any(producer and producer.compute.reducer for producer in producers):
            return 0.2  # It can be that reduction's epilogue instead.
        return 0.8 if all(factor.plain for factor in _factors(form)) else 0.4

    def _split(self, stage: Stage) -> Stage:
        """With too few tiles to fill the device, parts of each sum go to different blocks."""
        op = self.footprints.programs[stage]
        form, longest = as_product(op), max(axis.extent for axis in op.reduce_axes)
        assert form
        sides = (ceil_div(extent(axes), _TYPICAL_TILE) for axes in (form.rows, form.columns))
        lacking = self.gpu.multiprocessors / (extent(form.batch) * prod(sides))
        most = min(8 * lacking, longest // _PART_UNIT, op.terms // _SHORTEST_PART)
        counts = (n for n in (2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256) if n <= most)
        weights = {n: min(n / lacking, lacking / n) for n in counts}
        parts = self.chooser.pick(f"{op.name} split-k", {1: min(2 / lacking, 4)} | weights)
        return split_reduction(self.footprints, stage, parts, _PART_UNIT) if parts > 1 else stage

    def _schedule(self, stages: Sequence[Stage], taken: set[Stage]) -> Stage:
        """Returns the stage at the kernel's root."""
        state, last = self.footprints.state, stages[-1]
        root = self._fused_reader(last, taken) or last
        spatial = fuse(state, root, [x for x in root.loops if x.role is Role.SPATIAL])
        threads = min(_PLAIN_THREADS, self.gpu.threads // WARP * WARP)
        blocks, across = split(state, root, spatial, prod(root.compute.shape), threads)
        annotate(state, root, blocks, Annotation.BLOCK_X)
        annotate(state, root, across, Annotation.THREAD_X)
        if root is not last:
            attach(state, last, AttachPoint(root, across))
        for stage in stages[:-1]:
            attach(state, stage, AttachPoint(last, last.loops[-1]))
        if kernels := self._kernels(stages):
            for stage, row in zip(stages, kernels[0].intrinsics):
                state.defer(partial(Tensorize, intrinsic=row.name), stage, stage.loops[-1])
            tiles = choose_tiles(self.chooser, self.gpu, *kernels)
            state.defer(partial(MatrixTiles, **asdict(tiles)), last)
        return root

    def _fused_reader(self, stage: Stage, taken: set[Stage]) -> Stage | None:
        for reader, _ in self.footprints.readers[stage][:1]:
            if reader not in taken and self._serves_only(stage, [reader]):
                pairs = (reader_axes(each[stage], each[reader]) for _, each in self._graphs())
                return None if None in pairs else reader
        return None

    def _graphs(self) -> list[tuple[Dag, dict[Stage, Compute]]]:
        """The one that is searched, and then the one that is compiled, if that is another."""
        searched = self.footprints.state.dag, self.footprints.programs
        return [searched, (self.general.dag, self.general.programs)][: 1 + self.general.varies]

    def _kernels(self, stages: Sequence[Stage], source: Stage | None = None) -> list[MatrixKernel]:
        """One for each graph, or none. They have `source` inlined and the smallest tiles, and use
        tensor cores if all their products can."""
        kernels: list[MatrixKernel] = []
        for dag, programs in self._graphs():
            ops = [programs[stage] for stage in stages]
            ops = [inlined(op, (programs[source],)) for op in ops] if source else ops
            if not (form := _form_of(ops)):
                return []
            usable = usable_intrinsics(form, features := self.gpu.features)
            rows = tuple(each[0] for each in usable) if all(usable) else ()
            tiles, given = smallest_tiles(form, rows), frozenset(dag.inputs + dag.outputs)
            kernels.append(MatrixKernel(ops[-1], ops[-1], form, tiles, rows, features, given))
        if kernels[0].intrinsics != kernels[-1].intrinsics:
            return []
        return [replace(kernel, tiles=kernels[0].tiles) for kernel in kernels]

    def _fitting_form(self, stages: Sequence[Stage], source: Stage | None = None) -> Form | None:
        kernels = self._kernels(stages, source)
        return kernels[0].form if kernels and all(fits(x, self.gpu) for x in kernels) else None

    def _serves_only(self, stage: Stage, readers: Sequence[Stage]) -> bool:
        is_private = all(reader in readers for reader in self.general.readers(stage))
        return is_private and not self.footprints.state.is_output(stage)


def _form_of(ops: Sequence[Compute]) -> Form | None:
    return as_attention(ops[1], ops[0]) if len(ops) > 1 else as_product(ops[0])


def _factors(form: Form) -> tuple[Factor, ...]:
    if isinstance(form, Attention):
        return (*_factors(form.scores), form.values)
    return form.left, form.right
