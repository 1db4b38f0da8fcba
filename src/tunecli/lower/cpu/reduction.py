"""The loops of a reduction, with its accumulators in registers wherever they fit.

The *tile* is the run of spatial loops inside the last reduction loop. If it is small, it is
unrolled, and has an accumulator for each of its vectors across the reduction loops just outside
it. Accumulators start from the identity and are merged into memory when those loops end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.conditions import conjunction, conjuncts, implied_guards
from tunecli.ir.expr import Expr, Load, variables_in
from tunecli.ir.index import Index, Var, minimum
from tunecli.ir.interval import full_ranges, interval_of
from tunecli.ir.simplify import is_negative, negative_part
from tunecli.ir.stmt import Allocate, For, LoopKind, Stmt, block, branch
from tunecli.lower.accumulate import Reduction, accumulators
from tunecli.lower.cpu.lanes import LaneLoop
from tunecli.lower.cpu.uniform import uniform_update
from tunecli.lower.expressions import Terms, store
from tunecli.lower.loops import vector_loop
from tunecli.lower.plan import PlannedLoop
from tunecli.lower.stage import StageLoops
from tunecli.lower.storage import Storage
from tunecli.lower.unswitch import assuming, greatest_values
from tunecli.schedule.loops import Role, ceil_div


def register_reduction(
    stage: StageLoops, results: Sequence[Storage], terms: Terms, registers: int
) -> Stmt:
    stage = replace(stage, term_guards=tuple(implied_guards(terms.where)))
    loops = stage.loops
    mixed = any(loop.role is Role.MIXED for loop in loops)
    lane_loop = None if mixed else _lane_loop(stage, registers)
    if lane_loop:
        terms = lane_loop.terms(terms, stage.bounds.guards)
        registers //= ceil_div(lane_loop.counter.extent, stage.lanes)
        loops = loops[:-1]
    reduction = _CpuReduction(stage, terms, lane_loop)
    tile_at = max((n + 1 for n, x in enumerate(loops) if x.role is not Role.SPATIAL), default=0)
    fits = _fits_registers(loops[tile_at:], stage.lanes, registers)
    if lane_loop:
        tile_at = tile_at if tile_at and fits else len(loops)
    elif tile_at == 0:  # There is one term, so nothing to keep between iterations.
        values = reduction.with_term(reduction.identity)
        return stage.nest(loops, store(stage.elements(results), values))
    elif mixed or not fits:
        return reduction.with_wide_accumulator(results, reduction.in_memory)
    run_at = max(
        (n + 1 for n, x in enumerate(loops[:tile_at]) if x.role is Role.SPATIAL), default=0
    )
    skipped, strip_length = reduction.longest_chain(loops[run_at:tile_at])
    start = run_at + skipped
    chain = _Chain(loops[:start], loops[start:tile_at], loops[tile_at:], strip_length)
    if strip_length or any(loop.role is Role.REDUCE for loop in chain.outside):
        return reduction.with_wide_accumulator(results, partial(reduction.in_registers, chain))
    return reduction.in_registers(chain, results)


def _lane_loop(stage: StageLoops, registers: int) -> LaneLoop | None:
    """The hint holds for the innermost loop only, and only if its accumulators are few."""
    for loop in stage.loops[-1:]:
        if loop.in_lanes and not loop.attached and loop.counter.extent <= registers * stage.lanes:
            return LaneLoop.of(loop.counter, stage.lanes)
    return None


def _fits_registers(tile: Sequence[PlannedLoop], lanes: int, registers: int) -> bool:
    """Twice the register file is allowed, since spills cost no more than memory would."""
    counts = (
        ceil_div(loop.counter.extent, lanes if loop.kind is LoopKind.VECTOR else 1) for loop in tile
    )
    plain = not any(loop.attached or loop.kind is LoopKind.PARALLEL for loop in tile)
    return plain and prod(counts) <= 2 * registers


@dataclass(frozen=True)
class _Chain:
    """The loops outside the accumulators, those that they live across, and the tile.

    With a `strip_length`, they live across only that many iterations of the first of `run`.
    """

    outside: tuple[PlannedLoop, ...]
    run: tuple[PlannedLoop, ...]
    tile: tuple[PlannedLoop, ...]
    strip_length: int = 0


@dataclass(frozen=True)
class _CpuReduction(Reduction):
    lane_loop: LaneLoop | None

    def in_registers(self, chain: _Chain, results: Sequence[Storage]) -> Stmt:
        stage, lane_loop, targets = self.stage, self.lane_loop, self.stage.elements(results)
        held = accumulators(targets, "acc", [x.counter for x in chain.tile], Scope.REGISTER)
        partials = lane_loop.partials(held) if lane_loop else held

        def over_tile(body: Stmt) -> Stmt:
            return stage.nest(chain.tile, body, in_registers=True)

        def over_partials(body: Stmt) -> Stmt:
            return over_tile(lane_loop.nest(body) if lane_loop else body)

        start = over_partials(store(partials, self.identity))
        uniform, rest = self._without_uniform_conditions(chain.tile)
        update = over_partials(rest.update(partials))
        if unmasked := rest.without_masks(chain.tile):
            update = branch(unmasked[0], over_partials(unmasked[1].update(partials)), update)
        for condition in uniform:
            update = branch(condition, update)
        update, strips = self.chain(chain.run, update, chain.strip_length)
        inside = full_ranges(loop.counter for loop in stage.loops[len(chain.outside) :])
        for guard in stage.term_guards:
            update = branch(is_negative(interval_of(guard, inside).start), update)
        tree, registers = lane_loop.tree(partials, held, self.merged) if lane_loop else ([], [])
        earlier = [loop.counter for loop in chain.outside if loop.role is Role.REDUCE] + strips
        finish = branch(
            is_negative(Index(dict.fromkeys(earlier, 1), -1)),
            over_tile(store(targets, held)),
            over_tile(store(targets, self.merged(targets, held))),
        )
        registers += dict.fromkeys(load.buffer for load in (*partials, *held))
        body: Stmt = Allocate(
            tuple(registers), block([start, update, *map(over_tile, tree), finish])
        )
        for counter in strips:
            body = For(counter, body)
        # The first pass over a result stores it, so that one is never skipped.
        first = Index({x: 1 for x in earlier if x not in strips}, -1)
        guards = tuple(minimum(guard, first) for guard in stage.term_guards)
        return replace(stage, term_guards=guards).nest(chain.outside, body)

    def _without_uniform_conditions(
        self, tile: Sequence[PlannedLoop]
    ) -> tuple[list[Expr], _CpuReduction]:
        """The inequalities in `where` that are the same throughout the tile, and the reduction that
        is left to do under them. As a branch around the tile, one can become a loop's bound."""
        counters = {loop.counter for loop in tile}
        counters |= {self.lane_loop.counter} if self.lane_loop else set()
        conditions = conjuncts(self.terms.where)
        uniform = [
            x for x in conditions if negative_part(x) and counters.isdisjoint(variables_in([x]))
        ]
        where = (
            conjunction([x for x in conditions if x not in uniform])
            if uniform
            else self.terms.where
        )
        return uniform, replace(self, terms=replace(self.terms, where=where))

    def without_masks(self, tile: Sequence[PlannedLoop]) -> tuple[Expr, Reduction] | None:
        """The condition under which the inequalities in `where` hold throughout the tile, and the
        reduction that is then left. None if it has none, or they never do."""
        guards = filter(None, map(negative_part, conjuncts(self.terms.where)))
        greatest = greatest_values(guards, (loop.counter for loop in tile))
        if self.lane_loop or not greatest or any(most.low >= 0 for most in greatest.values()):
            return None
        *values, where = assuming(greatest, [*self.terms.values, self.terms.where])
        holds = conjunction([is_negative(most) for most in greatest.values()])
        return holds, replace(self, terms=replace(self.terms, values=values, where=where))

    def updates(self, loops: Sequence[PlannedLoop], accumulators: Sequence[Load]) -> Stmt:
        if innermost := uniform_update(self, accumulators):
            return self.stage.nest(loops[:-1], innermost)
        return super().updates(loops, accumulators)

    def in_memory(self, results: Sequence[Storage]) -> Stmt:
        """Sets the identity just outside the outermost reduction loop, and updates in place."""
        stage, targets = self.stage, self.stage.elements(results)
        if any(loop.role is Role.MIXED for loop in stage.loops):
            start = self._over_box(results, lambda _: self.identity)
            return block([start, stage.nest(stage.loops, self.update(targets))])
        first = next(n for n, loop in enumerate(stage.loops) if loop.role is Role.REDUCE)
        return stage.nest(stage.loops[:first], self.accumulate(stage.loops[first:], targets))

    def with_wide_accumulator(
        self, results: Sequence[Storage], build: Callable[[Sequence[Storage]], Stmt]
    ) -> Stmt:
        """Keeps the partial results of a 16-bit output in float32 until the last term is in."""
        narrow = [result for result in results if result.memory.dtype.is_half]
        if not narrow:
            return build(results)
        wide = {r: replace(r, memory=_widened(r.memory)) for r in narrow}
        copy = self._over_box(narrow, lambda at: [each.element(at) for each in wide.values()])
        body = block([build([wide.get(result, result) for result in results]), copy])
        return Allocate(tuple(each.memory for each in wide.values()), body)

    def _over_box(
        self, results: Sequence[Storage], values: Callable[[Sequence[Index]], Sequence[Expr]]
    ) -> Stmt:
        """Stores to every element of the stage's box, apart from the stage's own loops."""
        bounds = self.stage.bounds
        counters = [Var(axis.name, side.extent) for axis, side in zip(bounds.op.axes, bounds.box)]
        at = [side.start + Index.of(counter) for side, counter in zip(bounds.box, counters)]
        body = store([result.element(at) for result in results], values(at))
        for n, counter in enumerate(reversed(counters)):
            body = For(counter, body) if n else vector_loop(counter, body, self.stage.lanes)
        return body


def _widened(buffer: Buffer) -> Buffer:
    return replace(buffer, name=f"{buffer.name}.wide", dtype=buffer.dtype.arithmetic)
