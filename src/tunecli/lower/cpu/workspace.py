"""Places scratch buffers in the workspace. Those that are never live together share memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.index import Length
from tunecli.ir.stmt import Allocate, Block, Stmt
from tunecli.ir.visit import bodies, buffers_in
from tunecli.ir.workspace import Workspace
from tunecli.lower.program import Function
from tunecli.schedule.loops import L, ceil_div

CACHE_LINE = 64
# Threads' parts lie pages apart, so that prefetching for one never takes lines from another.
_PAGE = 4096

# The first and the last moment at which a buffer is live, on a count of statements in their order.
Lifetimes = dict[Buffer, tuple[int, int]]


def plan_workspace(function: Function) -> Function:
    """Buffers of constant size come first, and those whose sizes vary after them."""
    lifetimes: Lifetimes = {}
    _find_lifetimes(function.body, count(), lifetimes)
    in_order = sorted(lifetimes, key=lambda buffer: lifetimes[buffer][0])
    offsets: dict[Buffer, Length] = {}
    parts = []
    for scope in (Scope.GLOBAL, Scope.LOCAL):
        own = [buffer for buffer in in_order if buffer.scope is scope]
        fixed, start = _first_fit([x for x in own if isinstance(x.length, int)], lifetimes)
        slots, end = _in_slots([x for x in own if x not in fixed], lifetimes, whole_lines(start))
        offsets |= fixed | slots
        parts.append((ceil_div(end, _PAGE) + 1) * _PAGE if own else 0)
    offsets = {buffer: offsets[buffer] for buffer in in_order}
    return replace(function, workspace=Workspace(*parts), offsets=offsets)


def _first_fit(buffers: Sequence[Buffer], lifetimes: Lifetimes) -> tuple[dict[Buffer, int], int]:
    """Each buffer takes the lowest offset that is free for all of its lifetime."""
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for buffer in buffers:
        live = [other for other in live if lifetimes[other][1] >= lifetimes[buffer][0]]
        offset = 0
        for other in sorted(live, key=offsets.__getitem__):
            if offsets[other] < offset + buffer.bytes:
                offset = max(offset, whole_lines(offsets[other] + other.bytes))
        offsets[buffer] = offset
        live.append(buffer)
    return offsets, max((offset + x.bytes for x, offset in offsets.items()), default=0)


def _in_slots(
    buffers: Sequence[Buffer], lifetimes: Lifetimes, end: Length
) -> tuple[dict[Buffer, Length], Length]:
    """Sizes that vary cannot be ordered, so a buffer reuses only the memory of one as large."""
    offsets: dict[Buffer, Length] = {}
    occupants: dict[Length, Buffer] = {}
    for buffer in buffers:
        size, start = _bytes(buffer), lifetimes[buffer][0]
        free = (at for at, x in occupants.items() if lifetimes[x][1] < start and _bytes(x) == size)
        offsets[buffer] = offset = next(free, end)
        end += size if offset is end else 0
        occupants[offset] = buffer
    return offsets, end


def _bytes(buffer: Buffer) -> Length:
    return whole_lines(buffer.length * buffer.dtype.bytes)


def whole_lines(size: L) -> L:
    return ceil_div(size, CACHE_LINE) * CACHE_LINE


def _find_lifetimes(statement: Stmt, clock: Iterator[int], lifetimes: Lifetimes) -> None:
    """A buffer is live throughout the statements directly under its allocation, from the first that
    uses it to the last. That covers all iterations of any loop among them."""
    if not isinstance(statement, Allocate) or statement.buffers[0].scope is Scope.REGISTER:
        for body in bodies(statement):
            _find_lifetimes(body, clock, lifetimes)
        return
    own = set(statement.buffers)
    for part in statement.body.body if isinstance(statement.body, Block) else (statement.body,):
        start = next(clock)
        _find_lifetimes(part, clock, lifetimes)
        end = next(clock)
        for buffer in filter(own.__contains__, buffers_in(part)):
            lifetimes[buffer] = lifetimes.get(buffer, (start,))[0], end
