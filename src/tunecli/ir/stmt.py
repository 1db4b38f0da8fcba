"""Loop statements: what a schedule is lowered to, and what code is generated from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import assert_never, cast

from tunecli.ir.expr import Buffer, Const, Expr, Load
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify


class LoopKind(StrEnum):
    SERIAL = "for"
    UNROLLED = "unrolled"
    VECTOR = "vector"
    PARALLEL = "parallel"


@dataclass(frozen=True, slots=True)
class Store:
    """Evaluates all `values` and only then writes `targets`, as a coupled reduction needs."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class For:
    """Runs over the range of `var`, or up to `stop` if that is given. `stop` may be negative."""

    var: Var
    body: Stmt
    kind: LoopKind = LoopKind.SERIAL
    stop: Index | None = None
    unroll_limit: int = 0


@dataclass(frozen=True, slots=True)
class Block:
    body: tuple[Stmt, ...]


NOTHING = Block(())


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    body: Stmt
    otherwise: Stmt = NOTHING


@dataclass(frozen=True, slots=True)
class Allocate:
    """Scratch for `body`. Once loops are unrolled, registers are only indexed by constants."""

    buffers: tuple[Buffer, ...]
    body: Stmt
    registers: bool = False


Stmt = Store | For | Block | If | Allocate


def block(statements: Iterable[Stmt]) -> Stmt:
    flat: list[Stmt] = []
    for statement in statements:
        flat += statement.body if isinstance(statement, Block) else (statement,)
    return flat[0] if len(flat) == 1 else Block(tuple(flat)) if flat else NOTHING


def branch(condition: Expr, body: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    if isinstance(condition, Const):
        return body if condition.value else otherwise
    return NOTHING if body is otherwise is NOTHING else If(condition, body, otherwise)


def bodies(statement: Stmt) -> tuple[Stmt, ...]:
    match statement:
        case Block():
            return statement.body
        case If():
            return statement.body, statement.otherwise
        case For() | Allocate():
            return (statement.body,)
    return ()


def statements_in(statement: Stmt) -> Iterator[Stmt]:
    """The statement and all that are nested in it, outermost first."""
    yield statement
    for body in bodies(statement):
        yield from statements_in(body)


def expressions_in(statement: Stmt) -> Iterator[Expr]:
    for inner in statements_in(statement):
        match inner:
            case Store():
                yield from inner.targets + inner.values
            case If():
                yield inner.condition
            case For(stop=Index() as stop):
                yield stop


def map_bodies(statement: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    """Rebuilds a statement around its changed bodies, dropping what has become empty."""
    match statement:
        case Store():
            return statement
        case Block():
            return block(map(change, statement.body))
        case If():
            return branch(statement.condition, change(statement.body), change(statement.otherwise))
        case For() | Allocate():
            body = change(statement.body)
            return body if body is NOTHING else replace(statement, body=body)
    assert_never(statement)


def bind(statement: Stmt, values: Mapping[Var, Index]) -> Stmt:
    """Replaces variables throughout a statement, and simplifies."""
    match statement:
        case Store(targets, stored):
            new = simplify(targets + stored, values)
            return Store(cast(tuple[Load, ...], new[: len(targets)]), new[len(targets) :])
        case If(condition):
            statement = replace(statement, condition=simplify([condition], values)[0])
        case For(stop=Index() as stop):
            statement = replace(statement, stop=stop.substitute(values))
    return map_bodies(statement, lambda body: bind(body, values))
