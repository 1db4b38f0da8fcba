"""Puts a barrier wherever threads could otherwise meet in shared memory."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.expr import loads
from tunecli.ir.stmt import Allocate, Barrier, Block, Collective, For, If, Stmt, Store, block
from tunecli.ir.visit import bodies, buffers_in, statements_in


@dataclass(frozen=True)
class _Accesses:
    """The shared buffers that may have been used since the last barrier."""

    read: frozenset[Buffer] = frozenset()
    written: frozenset[Buffer] = frozenset()

    def __or__(self, other: _Accesses) -> _Accesses:
        return _Accesses(self.read | other.read, self.written | other.written)

    def clashes(self, later: _Accesses) -> bool:
        return bool(self.written & (later.read | later.written) or self.read & later.written)


def place_barriers(statement: Stmt) -> Stmt:
    """Also unwraps collectives. Whatever encloses one must be the same for all threads."""
    barriers = (each for each in statements_in(statement) if isinstance(each, Barrier))
    shared = {buffer for buffer in buffers_in(statement) if buffer.scope is Scope.SHARED}
    shared = shared.difference(*(barrier.pipelined for barrier in barriers))
    return _placed(statement, _Accesses(), shared)[0]


def _placed(
    statement: Stmt, before: _Accesses, shared: Container[Buffer]
) -> tuple[Stmt, _Accesses]:
    if isinstance(statement, Barrier):
        return Barrier(), _Accesses()
    if isinstance(statement, Collective):
        return _placed(statement.body, before, shared)
    nested = list(statements_in(statement))
    if not any(isinstance(inner, Collective | Barrier) for inner in nested):
        stores = [inner for inner in nested if isinstance(inner, Store)]
        read = (load.buffer for store in stores for load in loads(store.values))
        written = (target.buffer for store in stores for target in store.targets)
        own = _Accesses(*(frozenset(b for b in side if b in shared) for side in (read, written)))
        return (
            (block([Barrier(), statement]), own)
            if before.clashes(own)
            else (statement, before | own)
        )
    if isinstance(statement, Block):
        parts = []
        for inner in statement.body:
            part, before = _placed(inner, before, shared)
            parts.append(part)
        return block(parts), before
    assert isinstance(statement, For | If | Allocate)
    entry = before
    body, after = _placed(bodies(statement)[0], entry, shared)
    while isinstance(statement, For) and entry | after != entry:
        entry |= after
        body, after = _placed(statement.body, entry, shared)
    return replace(statement, body=body), after | before if isinstance(statement, If) else after
