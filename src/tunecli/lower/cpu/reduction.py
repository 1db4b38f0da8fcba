"""The loops of a reduction, with its accumulators in registers wherever they fit.

The *tile* is the run of spatial loops inside the last reduction loop. If it is small, it is
unrolled, and has an accumulator for each of its vectors across the reduction loops just outside
it. Accumulators start from the identity and are merged into memory when those loops end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from tunecli.dag.operation import Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import Allocate, For, LoopKind, Stmt, block, branch
from tunecli.lower.cpu.lanes import LaneLoop
from tunecli.lower.cpu.terms import Terms
from tunecli.lower.expressions import identity_of, merged, store, with_term
from tunecli.lower.layout import IndexMap, Storage, plain_digits
from tunecli.lower.loops import strip, vector_loop
from tunecli.lower.plan import PlannedLoop
from tunecli.lower.stage import StageLoops
from tunecli.schedule.loops import Role, ceil_div

# A float accumulator takes no more terms than this. One that took millions would grow so far
# beyond its terms that it dropped the small ones altogether.
LONGEST_CHAIN = 4096

Builder = Callable[[Sequence[Storage]], Stmt]
ValuesAt = Callable[[Sequence[Index]], Sequence[Expr]]


def reduction_loops(
    stage: StageLoops,
    results: Sequence[Storage],
    terms: Terms,
    registers: int,
) -> Stmt:
    reducer = stage.bounds.op.reducer
    assert reducer is not None
    loops = stage.loops
    mixed = any(loop.role is Role.MIXED for loop in loops)
    lane_loop = None if mixed else _lane_loop(stage, registers)
    if lane_loop:
        terms = lane_loop.terms(terms, stage.bounds.guards)
        registers //= ceil_div(lane_loop.counter.extent, stage.lanes)
        loops = loops[:-1]
    reduction = _Reduction(stage, reducer, terms, lane_loop)
    tile_at = max((n + 1 for n, x in enumerate(loops) if x.role is not Role.SPATIAL), default=0)
    fits = _fits_registers(loops[tile_at:], stage.lanes, registers)
    if lane_loop:
        tile_at = tile_at if tile_at and fits else len(loops)
    elif tile_at == 0:  # There is one term, so nothing to keep between iterations.
        return stage.nest(loops, reduction.single_term(results))
    elif mixed or not fits:
        return reduction.widely(results, reduction.in_memory)
    chain = _Chain.of(loops, tile_at, any(value.dtype.is_float for value in terms.values))
    if chain.restarts:
        return reduction.widely(results, lambda wide: reduction.in_registers(wide, chain))
    return reduction.in_registers(results, chain)


def _lane_loop(stage: StageLoops, registers: int) -> LaneLoop | None:
    """The hint holds for the innermost loop only, and only if its accumulators are few."""
    for loop in stage.loops[-1:]:
        if loop.in_lanes and not loop.guests and loop.counter.extent <= registers * stage.lanes:
            return LaneLoop.of(loop.counter, stage.lanes)
    return None


def _fits_registers(tile: Sequence[PlannedLoop], lanes: int, registers: int) -> bool:
    """Twice the register file is allowed, since spills cost no more than memory would."""
    counts = (
        ceil_div(loop.counter.extent, lanes if loop.kind is LoopKind.VECTOR else 1) for loop in tile
    )
    plain = not any(loop.guests or loop.kind is LoopKind.PARALLEL for loop in tile)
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

    @staticmethod
    def of(loops: tuple[PlannedLoop, ...], tile_at: int, rounds: bool) -> _Chain:
        spatial = (n + 1 for n, loop in enumerate(loops[:tile_at]) if loop.role is Role.SPATIAL)
        run_at = max(spatial, default=0)
        room = LONGEST_CHAIN
        for n in reversed(range(run_at, tile_at) if rounds else ()):
            if loops[n].counter.extent > room:
                start, length = (n, room) if room > 1 else (n + 1, 0)
                return _Chain(loops[:start], loops[start:tile_at], loops[tile_at:], length)
            room //= loops[n].counter.extent
        return _Chain(loops[:run_at], loops[run_at:tile_at], loops[tile_at:])

    @property
    def restarts(self) -> bool:
        return bool(self.strip_length) or any(loop.role is Role.REDUCE for loop in self.outside)


@dataclass(frozen=True)
class _Reduction:
    stage: StageLoops
    reducer: Reducer
    terms: Terms
    lane_loop: LaneLoop | None

    @property
    def identity(self) -> tuple[Expr, ...]:
        return identity_of(self.reducer)

    def merged(self, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
        return merged(self.reducer, left, right)

    def with_term(self, current: Sequence[Expr]) -> tuple[Expr, ...]:
        return with_term(self.reducer, current, self.terms.values, self.terms.where)

    def single_term(self, results: Sequence[Storage]) -> Stmt:
        return store(self._elements(results), self.with_term(self.identity))

    def in_registers(self, results: Sequence[Storage], chain: _Chain) -> Stmt:
        stage, targets = self.stage, self._elements(results)
        held = self._accumulators(results, chain.tile)

        def tile(into: Sequence[Load], values: Sequence[Expr]) -> Stmt:
            return stage.nest(chain.tile, store(into, values), in_registers=True)

        lane_loop = self.lane_loop
        partials = lane_loop.partials(held) if lane_loop else held

        def each_partial(values: Sequence[Expr], prefetches: Sequence[Load] = ()) -> Stmt:
            body = store(partials, values, prefetches)
            return stage.nest(chain.tile, lane_loop.nest(body) if lane_loop else body, True)

        earlier = [loop.counter for loop in chain.outside if loop.role is Role.REDUCE]
        update = each_partial(self.with_term(partials), self.terms.prefetches)
        if chain.strip_length:
            first, *rest = chain.run
            body = stage.loop_body(first, stage.nest(rest, update))
            strips, counter, body = strip(first.counter, body, chain.strip_length)
            update = For(counter, body, unroll_limit=first.unroll_limit)
            earlier.append(strips)
        else:
            update = stage.nest(chain.run, update)
        is_first = is_negative(Index(dict.fromkeys(earlier, 1), -1))
        finish = branch(is_first, tile(targets, held), tile(targets, self.merged(targets, held)))
        tree, registers = lane_loop.tree(partials, held, self.merged) if lane_loop else ([], [])
        merging = (stage.nest(chain.tile, level, in_registers=True) for level in tree)
        registers += dict.fromkeys(load.buffer for load in (*partials, *held))
        steps = block([each_partial(self.identity), update, *merging, finish])
        body = Allocate(tuple(registers), steps, registers=True)
        return stage.nest(chain.outside, For(earlier[-1], body) if chain.strip_length else body)

    def in_memory(self, results: Sequence[Storage]) -> Stmt:
        """Sets the identity just outside the outermost reduction loop, and updates in place."""
        stage, targets = self.stage, self._elements(results)
        update = store(targets, self.with_term(targets))
        if any(loop.role is Role.MIXED for loop in stage.loops):
            start = self._over_box(results, lambda _: self.identity)
            return block([start, stage.nest(stage.loops, update)])
        first = next(n for n, loop in enumerate(stage.loops) if loop.role is Role.REDUCE)
        inner = stage.loops[first:]
        spatial = [replace(loop, guests=()) for loop in inner if loop.role is Role.SPATIAL]
        start = stage.nest(spatial, store(targets, self.identity))
        return stage.nest(stage.loops[:first], block([start, stage.nest(inner, update)]))

    def widely(self, results: Sequence[Storage], build: Builder) -> Stmt:
        """Keeps the partial results of a float16 output in float32 until the last is in."""
        wide = [
            replace(
                r, memory=Buffer(f"{r.memory.name}.wide", r.memory.shape, r.memory.dtype.arithmetic)
            )
            if r.memory.dtype is not r.memory.dtype.arithmetic
            else r
            for r in results
        ]
        pairs = [(new, old) for new, old in zip(wide, results) if new is not old]
        if not pairs:
            return build(results)
        copy = self._over_box(
            [old for _, old in pairs], lambda at: [new.element(at) for new, _ in pairs]
        )
        return Allocate(tuple(new.memory for new, _ in pairs), block([build(wide), copy]))

    def _elements(self, results: Sequence[Storage]) -> list[Load]:
        return [self.stage.element(result) for result in results]

    def _accumulators(self, results: Sequence[Storage], tile: Sequence[PlannedLoop]) -> list[Load]:
        index_map = IndexMap.of(plain_digits([loop.counter.extent for loop in tile]))
        index = Index({loop.counter: stride for loop, stride in zip(tile, index_map.strides)})
        return [
            Load(
                Buffer(f"{r.memory.name}.acc", (index_map.size,), r.memory.dtype.arithmetic),
                (index,),
            )
            for r in results
        ]

    def _over_box(self, results: Sequence[Storage], values: ValuesAt) -> Stmt:
        """Stores to every element of the stage's box, apart from the stage's own loops."""
        bounds = self.stage.bounds
        counters = [Var(axis.name, side.extent) for axis, side in zip(bounds.op.axes, bounds.box)]
        at = [side.start + Index.of(counter) for side, counter in zip(bounds.box, counters)]
        body: Stmt = store([result.element(at) for result in results], values(at))
        for n, counter in enumerate(reversed(counters)):
            body = For(counter, body) if n else vector_loop(counter, body, self.stage.lanes)
        return body
