"""Wraps statements in the loops of one stage, with the guards that those loops need."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tunecli.ir.expr import Load
from tunecli.ir.index import Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import For, LoopKind, Stmt, branch
from tunecli.lower.layout import Storage
from tunecli.lower.loops import guarded, vector_loop
from tunecli.lower.plan import PlannedLoop
from tunecli.schedule.bounds import StageBounds


@dataclass(frozen=True)
class StageLoops:
    """`guests` gives, for each counter, what puts the stages attached there before a body."""

    bounds: StageBounds
    loops: tuple[PlannedLoop, ...]
    lanes: int
    guests: Mapping[Var, Callable[[Stmt], Stmt]]

    def element(self, storage: Storage) -> Load:
        """The element that the stage is computing."""
        return storage.element([self.bounds.axes[axis] for axis in self.bounds.op.axes])

    def nest(self, loops: Sequence[PlannedLoop], body: Stmt, in_registers: bool = False) -> Stmt:
        for loop in reversed(loops):
            counter, body = loop.counter, self.loop_body(loop, body)
            if loop.kind is LoopKind.VECTOR:
                body = vector_loop(counter, body, self.lanes, in_registers)
            else:
                kind = LoopKind.UNROLLED if in_registers else loop.kind
                body = For(counter, body, kind, unroll_limit=loop.unroll_limit)
        return body

    def loop_body(self, loop: PlannedLoop, body: Stmt) -> Stmt:
        """`body` after the loop's guests, in those iterations that have any work to do."""
        counters = [planned.counter for planned in self.loops]
        inner = counters[counters.index(loop.counter) + 1 :]
        body = self.guests[loop.counter](body) if loop.guests else body
        return guarded(body, self.bounds.guards, loop.counter, inner)

    def guarded_whole(self, body: Stmt) -> Stmt:
        """`body` under the guards that depend on none of the stage's own loops."""
        counters = {loop.counter for loop in self.loops}
        for guard in self.bounds.guards:
            if guard.variables.isdisjoint(counters):
                body = branch(is_negative(guard), body)
        return body
