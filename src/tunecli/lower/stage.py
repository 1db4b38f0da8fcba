"""Wraps statements in the loops of one stage, with the guards that those loops need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tunecli.ir.buffer import Scope
from tunecli.ir.expr import Load
from tunecli.ir.index import Index
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import For, LoopKind, Stmt, branch
from tunecli.lower.loops import guarded, vector_loop
from tunecli.lower.plan import PlannedLoop
from tunecli.lower.storage import Storage
from tunecli.lower.unswitch import unswitch_masks
from tunecli.schedule.bounds import StageBounds
from tunecli.schedule.loops import Role
from tunecli.schedule.state import Stage


@dataclass(frozen=True)
class StageLoops:
    """`run_before` puts attached stages before a body. `lanes` is the length of a vector, and
    `scratch_scope` that of a buffer allocated outside all the loops. An iteration of a reduction
    is skipped, with the stages attached to it, unless each of `term_guards` is negative in it."""

    bounds: StageBounds
    loops: tuple[PlannedLoop, ...]
    run_before: Callable[[Sequence[Stage], Stmt], Stmt]
    lanes: int = 1
    scratch_scope: Scope = Scope.GLOBAL
    term_guards: tuple[Index, ...] = ()

    def elements(self, results: Sequence[Storage]) -> list[Load]:
        """The elements that the stage is computing."""
        at = [self.bounds.axes[axis] for axis in self.bounds.op.axes]
        return [result.element(at) for result in results]

    def scratch_scope_around(self, loop: PlannedLoop) -> Scope:
        """The scope of a buffer allocated just outside one of the loops."""
        outside = takewhile(lambda each: each.counter is not loop.counter, self.loops)
        is_threaded = any(each.kind is LoopKind.PARALLEL for each in outside)
        return Scope.LOCAL if is_threaded else self.scratch_scope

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
        """`body` after the loop's attached stages, in those iterations that have any work to do."""
        counters = [planned.counter for planned in self.loops]
        depth = counters.index(loop.counter) + 1
        inner = counters[depth:]
        if loop.attached:
            body = self.run_before(loop.attached, body)
            # Outside the first reduction loop, the body also sets the results' first values.
            if self.term_guards and any(x.role is not Role.SPATIAL for x in self.loops[:depth]):
                body = guarded(unswitch_masks(body), self.term_guards, loop.counter, inner)
        elif loop.role is Role.REDUCE and loop.kind is LoopKind.SERIAL:
            body = guarded(body, self.term_guards, loop.counter, inner)
        return guarded(body, self.bounds.guards, loop.counter, inner)

    def guarded_whole(self, body: Stmt) -> Stmt:
        """`body` under the guards that depend on none of the stage's own loops."""
        counters = {loop.counter for loop in self.loops}
        for guard in self.bounds.guards:
            if guard.variables.isdisjoint(counters):
                body = branch(is_negative(guard), body)
        return body
