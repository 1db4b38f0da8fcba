"""Emits the steps that give a stage the loops which a sketch has decided on."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tunecli.schedule.loop_steps import Annotate, FuseLoops, Reorder, SplitLoop
from tunecli.schedule.loops import Annotation, Loop
from tunecli.schedule.stage_steps import ComputeAt
from tunecli.schedule.state import Stage, State


class Piece(NamedTuple):
    """`extent` iterations along the loop that is now at position `axis`."""

    axis: int
    extent: int


def arrange(state: State, stage: Stage, bands: Sequence[Sequence[Piece]]) -> list[dict[int, Loop]]:
    """Splits and reorders the loops into bands of pieces, and returns each band's loops by axis.

    Pieces of one iteration get no loop. An axis's outermost piece takes whatever is left of it.
    """
    number, before = state.stages.index(stage), list(stage.loops)
    kept = [[piece for piece in band if piece.extent > 1] for band in bands]
    pieces: dict[int, list[Loop]] = {}
    for axis, loop in enumerate(before):
        extents = [piece.extent for band in kept for piece in band if piece.axis == axis]
        position = stage.loops.index(loop)
        if len(extents) > 1:
            state.apply(SplitLoop(number, position, prod(extents), tuple(extents[1:]), True))
        pieces[axis] = stage.loops[position : position + len(extents)]
    unused = [loop for axis, loop in enumerate(before) if not pieces[axis]]
    loops = [{piece.axis: pieces[piece.axis].pop(0) for piece in band} for band in kept]
    order = [stage.loops.index(x) for x in (*unused, *(x for band in loops for x in band.values()))]
    if order != sorted(order):
        state.apply(Reorder(number, tuple(order)))
    return loops


def annotate(state: State, stage: Stage, loop: Loop, annotation: Annotation) -> None:
    state.apply(Annotate(state.stages.index(stage), stage.loops.index(loop), annotation))


def attach(state: State, stage: Stage, host: Stage, loop: Loop) -> None:
    stages = state.stages
    state.apply(ComputeAt(stages.index(stage), stages.index(host), host.loops.index(loop)))


def split(state: State, stage: Stage, loop: Loop, extent: int, *lengths: int) -> list[Loop]:
    """What is left of the loop, and then a loop for each length, even one of 1."""
    position = stage.loops.index(loop)
    state.apply(SplitLoop(state.stages.index(stage), position, extent, lengths, True))
    return stage.loops[position : position + len(lengths) + 1]


def fuse(state: State, stage: Stage, loops: Sequence[Loop]) -> Loop:
    """No loops at all, as a stage of rank 0 has, fuse into one of a single iteration."""
    first = stage.loops.index(loops[0]) if loops else 0
    if len(loops) != 1:
        state.apply(FuseLoops(state.stages.index(stage), tuple(range(first, first + len(loops)))))
    return stage.loops[first]
