"""Chooses the loops to unroll, and unrolls them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tunecli.ir.index import ZERO, Index, Lane, Var
from tunecli.ir.simplify import negative_part, simplify
from tunecli.ir.stmt import (
    NOTHING,
    Evaluate,
    For,
    If,
    LibraryCall,
    LoopKind,
    Stmt,
    Store,
    block,
    branch,
)
from tunecli.ir.visit import bind, bodies, map_bodies

# Past this many statements an unrolled loop outgrows the instruction cache, and takes seconds to
# compile. A register tile is far smaller, so it is always unrolled.
MOST_UNROLLED_STATEMENTS = 1024


def choose_unrolling(statement: Stmt) -> Stmt:
    """Applies `auto_unroll_max_step` from the innermost loops outwards, and the limit above."""
    statement = map_bodies(statement, choose_unrolling)
    if not isinstance(statement, For) or statement.kind in (LoopKind.VECTOR, LoopKind.PARALLEL):
        return statement
    size, flat = _measure(statement.body)
    total = size * statement.var.extent
    wanted = statement.kind is LoopKind.UNROLLED or (flat and total <= statement.unroll_limit)
    unrolled = wanted and total <= MOST_UNROLLED_STATEMENTS
    return replace(statement, kind=LoopKind.UNROLLED if unrolled else LoopKind.SERIAL)


def _measure(statement: Stmt) -> tuple[int, bool]:
    """The stores in a statement after unrolling, and whether it is then free of loops."""
    if isinstance(statement, Store | LibraryCall):
        return 1, True
    parts = [_measure(body) for body in bodies(statement)]
    size, flat = sum(size for size, _ in parts), all(flat for _, flat in parts)
    if not isinstance(statement, For) or statement.kind is LoopKind.VECTOR:
        return size, flat
    return (
        (size * statement.var.extent, flat)
        if statement.kind is LoopKind.UNROLLED
        else (size, False)
    )


def unroll(statement: Stmt, values: Mapping[Var, Index] | None = None) -> Stmt:
    """Spells out unrolled loops. Each vector loop gets a `Lane` as its counter, and only the lanes
    that can pass its guards."""
    known = values or {}
    match statement:
        case Store() | Evaluate() | LibraryCall():
            return bind(statement, known) if known else statement
        case For(var, body, kind, None) if kind is LoopKind.UNROLLED or var.extent == 1:
            return block(unroll(body, {**known, var: Index.of(n)}) for n in range(var.extent))
        case For(var, body, LoopKind.VECTOR):
            lanes = Lane(var.name, _active_lanes(var, body, known))
            body = unroll(body, {**known, var: Index.of(lanes)}) if lanes.extent else NOTHING
            return (
                For(lanes, body, LoopKind.VECTOR)
                if lanes.extent > 1 and body is not NOTHING
                else body
            )
        case For(stop=Index() as stop):
            statement = replace(statement, stop=stop.substitute(known))
        case If(condition, body, otherwise):
            decided = branch(simplify([condition], known)[0], body, otherwise)
            if decided is body or decided is otherwise:
                return unroll(decided, known)
            statement = decided
    return map_bodies(statement, lambda body: unroll(body, known))


def _active_lanes(var: Var, body: Stmt, known: Mapping[Var, Index]) -> int:
    lanes = var.extent
    while isinstance(body, If) and body.otherwise is NOTHING:
        guard = (negative_part(body.condition) or ZERO).substitute(known)
        if list(guard.terms) == [var] and guard.terms[var] > 0:
            lanes = min(lanes, max(0, -(guard.offset // guard.terms[var])))
        body = body.body
    return lanes
