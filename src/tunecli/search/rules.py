"""The sketch rules that all targets share: inlining, splitting reductions, and fusion."""

from collections import defaultdict
from collections.abc import Container
from math import prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import Access, accesses, profile
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import is_padding
from tunecli.ir.index import Index
from tunecli.schedule.loop_steps import SplitLoop
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.stage_steps import ComputeInline, Rfactor
from tunecli.schedule.state import Stage
from tunecli.search.footprint import Footprints
from tunecli.search.reads import Read, reads_of, slides_over_channels

_LARGEST_INLINED_BODY = 200
_PADDING_INLINED = 0.7

_Indices = tuple[Index | None, ...]


def inline_stages(
    chooser: Chooser,
    footprints: Footprints,
    temporary_cost: float = 0,
    most_added: float = 0,
    fixed: Container[Stage] = (),
) -> None:
    """Inlines each stage where that recomputes nothing. Where it would, inlining is a choice.

    Both the cost of a temporary and what inlining may add are in operations for each element.
    Nothing is inlined into the reductions that are among the `fixed` stages.
    """
    state, programs = footprints.state, footprints.programs
    numbers = {stage: number for number, stage in enumerate(state.stages)}
    hosts = {stage.attach_point.stage for stage in programs if stage.attach_point}
    sizes = {stage: profile(op).operations for stage, op in programs.items()}
    # The distinct reads of each tensor by each stage that keeps its loops. They are tracked here,
    # since inlining the bodies themselves after each step takes cubic time in a long chain.
    reads: dict[Buffer, dict[Stage, set[_Indices]]] = defaultdict(lambda: defaultdict(set))
    for stage, op in reversed(programs.items()):
        readers: dict[Stage, set[_Indices]] = defaultdict(set)
        for tensor in op.outputs:
            for reader, indices in reads[tensor].items():
                readers[reader] |= indices
        is_placed = stage.attach_point or stage in hosts
        is_kept = any(reader in fixed and programs[reader].reducer for reader in readers)
        if not (op.reducer or stage.scope or is_placed or is_kept or state.is_output(stage)):
            counts = {reader: len(indices) for reader, indices in readers.items()}
            repeats = sum(programs[r].points * count for r, count in counts.items()) / op.points
            gathers = _transposes(op) and not any(programs[x].reducer for x in readers)
            added = (repeats - 1) * (sizes[stage] + (2 * temporary_cost if gathers else 0))
            grown = {r: sizes[r] + sizes[stage] * count for r, count in counts.items()}
            fits = added <= most_added and max(grown.values(), default=0) <= _LARGEST_INLINED_BODY
            chance = min(0.9, temporary_cost / max(temporary_cost + added, 1))
            if temporary_cost and _is_padding_of_a_window(op, [programs[x] for x in readers]):
                chance = _PADDING_INLINED
            if fits and chooser.flip(f"{stage.name} inlined", chance if repeats > 1 else 1):
                state.apply(ComputeInline(numbers[stage]))
                sizes |= grown
        for access in accesses(op):
            if not stage.inlined:
                reads[access.buffer][stage].add(access.indices)
                continue
            for reader, indices in readers.items():
                reads[access.buffer][reader] |= {_through(access, op, at) for at in indices}
    if any(stage.inlined for stage in programs):
        footprints.refresh()


def _is_padding_of_a_window(op: Compute, readers: list[Compute]) -> bool:
    """Where a copy would cost more than the tests at the edges do."""
    return is_padding(op.body[0]) and all(map(slides_over_channels, readers))


def _transposes(op: Compute) -> bool:
    """Whether it reads with a stride along its last axis. A reduction packs such an operand, but
    any other reader would gather it again each time."""
    return bool(op.axes) and any(read.strides[len(op.axes) - 1] > 1 for read in reads_of(op))


def _through(access: Access, op: Compute, at: _Indices) -> _Indices:
    """The indices of one of the reads of `op`, where `op` is itself read at `at`."""
    known = {axis: index for axis, index in zip(op.axes, at) if index}
    return tuple(
        index.substitute(known) if index and index.variables <= known.keys() else None
        for index in access.indices
    )


def split_reduction(footprints: Footprints, stage: Stage, parts: int, unit: int = 1) -> Stage:
    """Cuts the first long enough reduce axis into at most `parts`, each a multiple of `unit` long,
    and returns their stage."""
    state, op = footprints.state, stage.compute
    number, longest = state.stages.index(stage), max(axis.extent for axis in op.reduce_axes)
    axis = next(x for x in op.reduce_axes if x.extent >= min(max(4, unit) * parts, longest))
    position, length = op.all_axes.index(axis), unit * ceil_div(axis.extent, unit * parts)
    state.apply(SplitLoop(number, position, int(axis.extent), (length,), True))
    state.apply(Rfactor(number, position, 0))
    footprints.refresh()
    return state.stages[number]


def fusable_producer(footprints: Footprints, stage: Stage) -> tuple[Stage, list[int | None]] | None:
    """The heaviest reduction that only `stage` reads, each element once, and for each of that
    reduction's axes the stage's own."""
    op, found = footprints.programs[stage], []
    for read in reads_of(op):
        producer = footprints.producers.get(read.buffer)
        if producer and producer.compute.reducer and (axes := _matching_axes(read, op)):
            readers = footprints.readers[producer]
            alone = all(r is stage and x.dimensions == read.dimensions for r, x in readers)
            if alone and not footprints.state.is_output(producer):
                found.append((producer, axes))
    return max(found, key=lambda entry: entry[0].compute.points, default=None)


def _matching_axes(read: Read, reader: Compute) -> list[int | None]:
    """For each dimension the axis that runs through it, if that pairs them off; else nothing."""
    axes: list[int | None] = []
    for dimension in read.dimensions:
        match dimension.terms:
            case [(axis, 1)] if reader.axes[axis].extent == dimension.size:
                axes.append(axis)
            case [] if dimension.size == 1:
                axes.append(None)
            case _:
                return []
    moving = [n for n, axis in enumerate(reader.axes) if axis.extent > 1]
    return axes if sorted(n for n in axes if n is not None) == moving and read.count == 1 else []


def term_count(op: Compute) -> int:
    return prod(axis.extent for axis in op.reduce_axes)
