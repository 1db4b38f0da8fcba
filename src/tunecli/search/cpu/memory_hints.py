"""Chooses the hints that say when data move between memory and the caches."""

from tunecli.choices import Chooser
from tunecli.intrinsics.table import STORE_FENCE
from tunecli.ir.buffer import Buffer
from tunecli.schedule.hints import Prefetch, PrefetchPanels, Stream
from tunecli.search.cpu import core
from tunecli.search.footprint import Footprints
from tunecli.search.reads import has_reuse, reads_of
from tunecli.target.cpu import Cpu


def choose_prefetches(chooser: Chooser, footprints: Footprints, cpu: Cpu) -> None:
    """In each loop nest, the busiest stage that streams an input may prefetch for all."""
    state, programs = footprints.state, footprints.programs
    large = {tensor for tensor in state.dag.inputs if tensor.bytes > cpu.cache_bytes[1]}
    for root, stages in state.trees().items():
        streaming = {
            stage: core.least_cycles(programs[stage], cpu.vector_bytes)
            for stage in stages[:-1]
            if any(x.buffer in large and not x.is_reused for x in reads_of(programs[stage]))
        }
        chance = 0.7 if len(stages) > 2 else 0.3
        if streaming and chooser.flip(f"{root.name} prefetched", chance):
            state.defer(Prefetch, max(streaming, key=streaming.__getitem__))


def choose_panel_prefetches(
    chooser: Chooser, footprints: Footprints, cpu: Cpu, prepacked: frozenset[Buffer]
) -> None:
    """For a product with an operand that the second cache does not keep, or with weights, which in
    a model it does not keep either."""
    for stage, op in footprints.programs.items():
        if not op.reducer or stage.library or not has_reuse(op):
            continue
        large = {tensor for tensor in op.inputs if 2 * tensor.bytes > cpu.cache_bytes[1]}
        weights = prepacked.intersection(op.inputs)
        chance = 0.7 if large & weights else 0.3 if large or weights else 0
        if chooser.flip(f"{op.name} prefetches panels", chance):
            footprints.state.defer(PrefetchPanels, stage)


def choose_streaming(chooser: Chooser, footprints: Footprints, cpu: Cpu) -> None:
    """A large elementwise output that nothing reads need not pass through the caches. That saves
    reading each of its lines first, but costs time if it would have stayed in them."""
    if not STORE_FENCE.is_available(cpu.extensions):
        return
    state, (_, second, third) = footprints.state, cpu.cache_bytes
    arguments = state.dag.inputs + state.dag.outputs
    chance = 0.7 if sum(tensor.bytes for tensor in arguments) > third else 0.15
    for stage, op in footprints.programs.items():
        is_last = state.is_output(stage) and not footprints.readers[stage]
        is_large = op.outputs[0].bytes > 2 * second * cpu.threads
        if is_last and is_large and not op.reducer and chooser.flip(f"{op.name} streamed", chance):
            state.defer(Stream, stage)
