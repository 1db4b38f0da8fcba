"""Reductions along a vector: each lane keeps a partial result, and a tree merges them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import FALSE, Expr, Load, select
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.simplify import fold, is_negative, simplify
from tunecli.ir.stmt import Stmt, Store
from tunecli.lower.cpu.terms import Terms
from tunecli.lower.loops import vector_loop

Merge = Callable[[Sequence[Expr], Sequence[Expr]], tuple[Expr, ...]]


def padded_extent(extent: int) -> int:
    """The power of two that a loop is lengthened to, so that it can be halved down to one."""
    return 1 << (extent - 1).bit_length()


@dataclass(frozen=True)
class LaneLoop:
    """A reduction loop spread over vector lanes. Lanes past its end take no term."""

    original: Var
    counter: Var
    lanes: int

    @staticmethod
    def of(counter: Var, lanes: int) -> LaneLoop:
        return LaneLoop(counter, Var(counter.name, padded_extent(counter.extent)), lanes)

    def terms(self, terms: Terms, guards: Sequence[Index]) -> Terms:
        """The terms and their condition in terms of the padded counter. The loop's guards join the
        condition, since a guard would shorten the vector, and accumulators have one length."""
        renamed = {self.original: Index.of(self.counter)}
        *values, where = simplify([*terms.values, terms.where], renamed)
        own = [guard for guard in guards if self.original in guard.variables]
        for guard in (*own, Index.of(self.original) - self.original.extent):
            inside = is_negative(guard.substitute(renamed))
            always = getattr(where, "value", False)
            where = inside if always else fold(select(inside, where, FALSE))
        ahead = [x for x in simplify(terms.prefetches, renamed) if isinstance(x, Load)]
        return Terms(values, where, ahead)

    def partials(self, results: Sequence[Load]) -> list[Load]:
        """For each of the registers `results`, a run of registers with one for each lane."""
        return _runs(results, self.counter.extent, Index.of(self.counter))

    def nest(self, body: Stmt) -> Stmt:
        return vector_loop(self.counter, body, self.lanes, in_registers=True)

    def tree(
        self, partials: Sequence[Load], results: Sequence[Load], merge: Merge
    ) -> tuple[list[Stmt], list[Buffer]]:
        """Statements that merge `partials` into `results`, and the registers that they add."""
        statements: list[Stmt] = []
        registers: list[Buffer] = []
        count = self.counter.extent
        while count > 1:
            half = Var(self.counter.name, count // 2)
            lane = Index.of(half)
            low, high = (
                [_in_run(p.buffer, r, count, lane + start) for p, r in zip(partials, results)]
                for start in (0, half.extent)
            )
            count = half.extent
            partials = _runs(results, count, lane) if count > 1 else results
            registers += [load.buffer for load in partials] if count > 1 else []
            body = Store(tuple(partials), merge(low, high))
            statements.append(vector_loop(half, body, self.lanes, True) if count > 1 else body)
        return statements, registers


def _runs(results: Sequence[Load], count: int, lane: Index = ZERO) -> list[Load]:
    return [
        _in_run(
            Buffer(f"{r.buffer.name}{count}", (r.buffer.size * count,), r.dtype), r, count, lane
        )
        for r in results
    ]


def _in_run(buffer: Buffer, result: Load, count: int, lane: Index) -> Load:
    (index,) = result.indices
    assert isinstance(index, Index)
    return Load(buffer, (index * count + lane,))
