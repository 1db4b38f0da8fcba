"""Turns loops over blocks and threads into the body that one thread runs.

A condition that differs between threads must not enclose what they do together, so it sinks into
the statements in between. A loop over virtual threads sinks to the innermost level, and the local
buffers that it passes get a copy for each of its values.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Binary, Expr, Load, walk
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import (
    Allocate,
    Collective,
    For,
    If,
    LoopKind,
    Stmt,
    Store,
    bind,
    branch,
    map_bodies,
    map_loads,
    statements_in,
)
from tunecli.lower.cuda.launch import Launch
from tunecli.schedule.threads import THREAD_AXES


def bind_threads(statement: Stmt, launch: Launch) -> Stmt:
    """Replaces each launched loop by its index, guarded if the loop is shorter than the launch."""
    if isinstance(statement, For) and statement.kind.is_launched:
        index = next(Index.of(v) for a, v in launch.indices.items() if a.label == statement.kind)
        inside = is_negative(index - statement.var.extent)
        statement = branch(inside, bind(statement.body, {statement.var: index}))
        return bind_threads(statement, launch)
    return map_bodies(statement, lambda body: bind_threads(body, launch))


@dataclass(frozen=True)
class _Sinking:
    """What has been passed on the way in, and has yet to be put back."""

    shared: Container[Buffer]
    varying: frozenset[Var]
    vthreads: tuple[Var, ...] = ()
    conditions: tuple[Expr, ...] = ()

    def into(self, statement: Stmt) -> Stmt:
        together = any(isinstance(inner, Collective) for inner in statements_in(statement))
        real = [c for c in self.conditions if _variables(c).isdisjoint(self.vthreads)]
        if real and not together:
            rest = tuple(c for c in self.conditions if all(c is not other for other in real))
            return _under(real, replace(self, conditions=rest).into(statement))
        match statement:
            case Store():
                return self._repeated(_under(self.conditions, statement))
            case Collective(_, repeated):
                inner = map_bodies(statement, _Sinking(self.shared, self.varying).into)
                return self._repeated(inner) if repeated else inner
            case For(var, body, LoopKind.VTHREAD):
                return replace(self, vthreads=(*self.vthreads, var)).into(body)
            case For(kind=LoopKind.VECTOR):
                return self._repeated(_under(self.conditions, statement))
            case If(condition, body):
                used = _variables(condition)
                if not used.isdisjoint(self.vthreads) or (together and used & self.varying):
                    return replace(self, conditions=(*self.conditions, condition)).into(body)
            case Allocate(buffers, body) if self.vthreads:
                copies = {b: self._copies(b) for b in buffers if b not in self.shared}
                body = map_loads(body, lambda load: _moved(load, copies))
                statement = Allocate(
                    tuple(copies[b][0] if b in copies else b for b in buffers), body
                )
        return map_bodies(statement, self.into)

    def _repeated(self, statement: Stmt) -> Stmt:
        for var in reversed(self.vthreads):
            statement = For(var, statement, LoopKind.UNROLLED)
        return statement

    def _copies(self, buffer: Buffer) -> tuple[Buffer, Index]:
        """A buffer with room for every virtual thread, and where the present one's part starts."""
        start, size = Index.of(0), buffer.size
        for var in self.vthreads:
            start, size = start + Index.of(var) * size, size * var.extent
        return Buffer(buffer.name, (size,), buffer.dtype), start


def sink_conditions(statement: Stmt, launch: Launch, shared: Container[Buffer]) -> Stmt:
    return _Sinking(shared, frozenset(launch.indices[axis] for axis in THREAD_AXES)).into(statement)


def _moved(load: Load, copies: Mapping[Buffer, tuple[Buffer, Index]]) -> Load:
    return shifted(load, *copies[load.buffer]) if load.buffer in copies else load


def shifted(load: Load, buffer: Buffer, start: Index) -> Load:
    """The same element of a larger buffer, in which the load's own begins at `start`."""

    def moved(address: Expr) -> Expr:
        # Terms from data are added on the right of the part that is an index.
        if isinstance(address, Index):
            return address + start
        assert isinstance(address, Binary)
        return replace(address, a=moved(address.a))

    return Load(buffer, (moved(load.indices[0]),))


def _under(conditions: tuple[Expr, ...] | list[Expr], statement: Stmt) -> Stmt:
    for condition in reversed(conditions):
        statement = branch(condition, statement)
    return statement


def _variables(condition: Expr) -> frozenset[Var]:
    indices = (node for node in walk([condition]) if isinstance(node, Index))
    return frozenset().union(*(index.variables for index in indices))
