"""Places scratch buffers in the workspace. Those that are never live together share memory."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.stmt import Allocate, Block, Stmt
from tunecli.ir.visit import bodies, buffers_in
from tunecli.lower.program import Function, Workspace

CACHE_LINE = 64
# Threads' parts lie pages apart, so that prefetching for one never takes lines from another.
_PAGE = 4096

# The first and the last moment at which a buffer is live, on a count of statements in their order.
Lifetimes = dict[Buffer, tuple[int, int]]


def plan_workspace(function: Function) -> Function:
    """Each buffer takes the lowest offset that is free for all of its lifetime."""
    lifetimes: Lifetimes = {}
    _find_lifetimes(function.body, count(), lifetimes)
    offsets: dict[Buffer, int] = {}
    sizes = {Scope.GLOBAL: 0, Scope.LOCAL: 0}
    live: list[Buffer] = []
    for buffer in sorted(lifetimes, key=lambda buffer: lifetimes[buffer][0]):
        live = [other for other in live if lifetimes[other][1] >= lifetimes[buffer][0]]
        offset = 0
        for other in sorted(live, key=offsets.__getitem__):
            if other.scope is buffer.scope and offsets[other] < offset + buffer.bytes:
                offset = max(offset, whole_lines(offsets[other] + other.bytes))
        offsets[buffer] = offset
        sizes[buffer.scope] = max(sizes[buffer.scope], offset + buffer.bytes)
        live.append(buffer)
    parts = (size + -size % _PAGE + _PAGE if size else 0 for size in sizes.values())
    return replace(function, workspace=Workspace(*parts), offsets=offsets)


def whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE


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
