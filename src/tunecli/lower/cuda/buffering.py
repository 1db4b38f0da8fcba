"""Double buffering: a loop fetches its next tile while it computes on the present one.

    for k: tile = fetch(k); use(tile)

becomes, with one barrier an iteration where there were two,

    tile[0] = fetch(0); barrier
    for k: registers = fetch(k + 1); use(tile[k % 2]); tile[(k + 1) % 2] = registers; barrier
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Load, loads
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import (
    Allocate,
    Barrier,
    Block,
    Collective,
    For,
    LoopKind,
    Stmt,
    Store,
    bind,
    block,
    branch,
    expressions_in,
    map_bodies,
    map_loads,
    statements_in,
)
from tunecli.lower.cuda.threads import shifted
from tunecli.lower.layout import IndexMap, plain_digits


@dataclass
class DoubleBuffering:
    """`doubled` gathers the buffers that were replaced, each with the one twice its size."""

    doubled: dict[Buffer, Buffer] = field(default_factory=dict)

    def __call__(self, statement: Stmt) -> Stmt:
        statement = map_bodies(statement, self)
        match statement:
            case For(var, Allocate(buffers, Block(parts)), LoopKind.SERIAL):
                fetches = list(takewhile(lambda part: _can_run_ahead(part, buffers), parts))
                if fetches:
                    return self._pipelined(statement, var, buffers, fetches, parts[len(fetches) :])
        return statement

    def _pipelined(
        self,
        loop: For,
        var: Var,
        buffers: Sequence[Buffer],
        fetches: list[Stmt],
        rest: Sequence[Stmt],
    ) -> Stmt:
        tiles = [b for fetch in fetches if isinstance(fetch, Collective) for b in fetch.doubled]
        # Each half starts on a whole vector, as the buffer itself does.
        halves = {tile: tile.size + -tile.size % 16 for tile in tiles}
        self.doubled |= {t: Buffer(t.name, (2 * halves[t],), t.dtype) for t in tiles}

        def in_half(statement: Stmt, half: Index) -> Stmt:
            def moved(load: Load) -> Load:
                if load.buffer not in halves:
                    return load
                return shifted(load, self.doubled[load.buffer], half * halves[load.buffer])

            return map_loads(statement, moved)

        now, following = Index.of(var), Index.of(var) + 1
        more = is_negative(following - var.extent)
        early, late, registers = zip(*(_in_two_parts(bind(f, {var: following})) for f in fetches))
        steps = [
            branch(more, block(early)),
            in_half(block(rest), now % 2),
            branch(more, in_half(block(late), following % 2)),
            Barrier(),
        ]
        own = (*(b for b in buffers if b not in halves), *(b for each in registers for b in each))
        first = in_half(bind(block(fetches), {var: ZERO}), ZERO)
        body = block([first, Barrier(), replace(loop, body=Allocate(own, block(steps)))])
        return Allocate(tuple(self.doubled[tile] for tile in tiles), body)


def _can_run_ahead(statement: Stmt, made_in_loop: Sequence[Buffer]) -> bool:
    if not isinstance(statement, Collective) or not statement.doubled:
        return False
    used = {load.buffer for load in loads(expressions_in(statement))} - {*statement.doubled}
    stores = sum(isinstance(inner, Store) for inner in statements_in(statement))
    return stores == 1 and used.isdisjoint(made_in_loop)


def _in_two_parts(fetch: Stmt) -> tuple[Stmt, Stmt, list[Buffer]]:
    """The fetch's loops reading into registers, the same writing them out, and the registers."""
    nested = list(statements_in(fetch))
    counters = [inner.var for inner in nested if isinstance(inner, For)]
    layout = IndexMap.of(plain_digits([counter.extent for counter in counters]))
    index = Index.sum((Index.of(c), stride) for c, stride in zip(counters, layout.strides))
    targets = [target for inner in nested if isinstance(inner, Store) for target in inner.targets]
    held = tuple(
        Load(Buffer(f"{t.buffer.name}.next", (layout.size,), t.dtype), (index,)) for t in targets
    )

    def part(statement: Stmt, reading: bool) -> Stmt:
        if isinstance(statement, Store):
            return Store(held, statement.values) if reading else Store(statement.targets, held)
        if isinstance(statement, For) and statement.kind is LoopKind.SERIAL:
            statement = replace(statement, kind=LoopKind.UNROLLED)
        return map_bodies(statement, lambda body: part(body, reading))

    return part(fetch, True), part(fetch, False), [load.buffer for load in held]
