"""Loop statements: what a schedule is lowered to, and what code is generated from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import assert_never, cast

from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Const, Expr, Load, rewrite
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify


class LoopKind(StrEnum):
    SERIAL = "for"
    UNROLLED = "unrolled"
    VECTOR = "vector"
    PARALLEL = "parallel"
    VTHREAD = "vthread"
    BLOCK_X, BLOCK_Y, BLOCK_Z = "blockIdx.x", "blockIdx.y", "blockIdx.z"
    THREAD_X, THREAD_Y, THREAD_Z = "threadIdx.x", "threadIdx.y", "threadIdx.z"

    @property
    def is_launched(self) -> bool:
        """Whether each iteration is a block or a thread of a GPU."""
        return "Idx" in self


@dataclass(frozen=True, slots=True)
class Store:
    """Evaluates all `values` and only then writes `targets`, as a coupled reduction needs.

    The elements in `prefetches` are asked into the cache. They may lie outside their buffers.
    """

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    prefetches: tuple[Load, ...] = ()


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


@dataclass(frozen=True, slots=True)
class Collective:
    """All threads of a block run `body`, whatever the guards around it that tell them apart. It
    runs once for all virtual threads, unless `repeated`. The `doubled` buffers that it writes
    may be filled an iteration ahead."""

    body: Stmt
    repeated: bool = False
    doubled: tuple[Buffer, ...] = ()


@dataclass(frozen=True, slots=True)
class Barrier:
    """Waits for all threads of the block."""


@dataclass(frozen=True, slots=True)
class Call:
    """Calls a function of a library. A load among the arguments stands for its address."""

    library: str
    function: str
    arguments: tuple[Expr, ...]


Stmt = Store | For | Block | If | Allocate | Collective | Barrier | Call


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
        case For() | Allocate() | Collective():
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
        case Store() | Barrier() | Call():
            return statement
        case Block():
            return block(map(change, statement.body))
        case If():
            return branch(statement.condition, change(statement.body), change(statement.otherwise))
        case For() | Allocate() | Collective():
            body = change(statement.body)
            return body if body is NOTHING else replace(statement, body=body)
    assert_never(statement)


def map_loads(statement: Stmt, change: Callable[[Load], Load]) -> Stmt:
    """Changes every element that is read or written."""
    if not isinstance(statement, Store):
        return map_bodies(statement, lambda body: map_loads(body, change))
    values = rewrite(
        statement.values, lambda node: change(node) if isinstance(node, Load) else node
    )
    return Store(tuple(map(change, statement.targets)), values)


def bind(statement: Stmt, values: Mapping[Var, Index]) -> Stmt:
    """Replaces variables throughout a statement, and simplifies."""
    match statement:
        case Store(targets, stored, prefetches):
            new = simplify(stored + targets + prefetches, values)
            elements = cast(tuple[Load, ...], new[len(stored) :])
            return Store(elements[: len(targets)], new[: len(stored)], elements[len(targets) :])
        case Call(arguments=arguments):
            return replace(statement, arguments=simplify(arguments, values))
        case If(condition):
            statement = replace(statement, condition=simplify([condition], values)[0])
        case For(stop=Index() as stop):
            statement = replace(statement, stop=stop.substitute(values))
    return map_bodies(statement, lambda body: bind(body, values))


def store_count(statement: Stmt) -> int:
    """How many stores a statement makes at most, as a measure of its work."""
    inside = sum(map(store_count, bodies(statement))) + isinstance(statement, Store)
    return inside * (trip_count(statement) if isinstance(statement, For) else 1)


def trip_count(loop: For) -> int:
    return max(loop.stop.high, 1) if loop.stop else loop.var.extent
