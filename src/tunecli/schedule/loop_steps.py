"""The steps that change the loops of one stage."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from tunecli.errors import ScheduleError
from tunecli.schedule.loops import Annotation, Role
from tunecli.schedule.state import State
from tunecli.schedule.step import (
    DOUBLE_HINT,
    HINT_PREFIX,
    LANES_HINT,
    LIBRARY_HINT,
    PACK_HINT,
    PREFETCH_HINT,
    WIDEN_HINT,
    Names,
    Step,
)

UNROLL_PRAGMA = "auto_unroll_max_step$"


@dataclass(frozen=True)
class Annotate(Step):
    """`for i` becomes `parallel for i`, or is unrolled, vectorised or bound to GPU threads."""

    tag = "AN"
    loop: int
    annotation: int

    def apply(self, state: State) -> None:
        loop = state.stage(self.stage).loop(self.loop)
        if not 0 <= self.annotation < len(Annotation):
            raise ScheduleError(f"annotation {self.annotation} is not supported")
        annotation = Annotation(self.annotation)
        if loop.annotation:
            raise ScheduleError(f"{loop.name} is already marked {loop.annotation.label}")
        if loop.role is not Role.SPATIAL and annotation.label in ("vectorize", "parallel"):
            raise ScheduleError(
                f"{loop.name} is a reduction loop, whose iterations update the same element, so it "
                f"cannot be marked {annotation.label}; factor it out with RF first"
            )
        loop.annotation = annotation

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        plain = (
            f"leave {loop} serial",
            f"unroll {loop}",
            f"vectorise {loop}",
            f"run {loop} in parallel",
        )
        if 0 <= self.annotation < len(plain):
            return plain[self.annotation]
        if 0 <= self.annotation < len(Annotation):
            return f"bind {loop} to {Annotation(self.annotation).label}"
        return f"give {loop} the unsupported annotation {self.annotation}"


@dataclass(frozen=True)
class FuseLoops(Step):
    """`for i in 4: for j in 8` becomes `for i@j@ in 32`."""

    tag = "FU"
    loops: tuple[int, ...]

    def apply(self, state: State) -> None:
        stage = state.stage(self.stage)
        names = [stage.loop(position).name for position in self.loops]
        first = self.loops[0] if self.loops else 0
        if self.loops != tuple(range(first, first + len(self.loops))):
            raise ScheduleError(f"{', '.join(names)} are not neighbours in that order")
        if not self.loops and stage.compute.axes:
            raise ScheduleError(f"no loops of {stage.name} are listed")
        state.fuse(stage, first, len(self.loops))

    def sentence(self, names: Names) -> str:
        if not self.loops:
            return f"give {names.stage(self.stage)} a single loop of one iteration"
        return f"fuse {names.loops(self.stage, *self.loops)}"


@dataclass(frozen=True)
class Pragma(Step):
    """Sets a limit for automatic unrolling, or gives one of tunecli's own hints."""

    tag = "PR"
    loop: int
    text: str

    def apply(self, state: State) -> None:
        stage = state.stage(self.stage)
        loop = stage.loop(self.loop)
        if self.unroll_limit is not None:
            loop.unroll_limit = self.unroll_limit
        elif self.text == PACK_HINT:
            stage.packed = True
        elif self.text == DOUBLE_HINT:
            stage.doubled = True
        elif self.text == PREFETCH_HINT:
            stage.prefetching = True
        elif self.text == WIDEN_HINT:
            stage.widened = True
        elif self.text.startswith(LIBRARY_HINT):
            stage.library = self.text.removeprefix(LIBRARY_HINT)
        elif self.text == LANES_HINT:
            loop.in_lanes = loop.role is Role.REDUCE
        elif not self.is_hint:  # A hint never changes results, so an unknown one can be ignored.
            raise ScheduleError(f"the pragma {self.text!r} on {loop.name} is not supported")

    @property
    def unroll_limit(self) -> int | None:
        digits = self.text.removeprefix(UNROLL_PRAGMA)
        valid = digits != self.text and digits.isdecimal() and len(digits) < 19
        return int(digits) if valid else None

    @property
    def is_hint(self) -> bool:
        return self.text.startswith(HINT_PREFIX)

    def sentence(self, names: Names) -> str:
        if self.text == PACK_HINT:
            return f"store {names.stage(self.stage)} in the order in which it is read"
        if self.text == DOUBLE_HINT:
            return f"fetch the next tile of {names.stage(self.stage)} while this one is in use"
        if self.text == PREFETCH_HINT:
            return f"while computing {names.stage(self.stage)}, fetch what is needed next"
        if self.text == WIDEN_HINT:
            return f"keep the 8-bit integers of {names.stage(self.stage)} in 16 bits"
        if self.text.startswith(LIBRARY_HINT):
            return f"let {self.text.removeprefix(LIBRARY_HINT)} compute {names.stage(self.stage)}"
        loop = names.loops(self.stage, self.loop)
        if self.text == LANES_HINT:
            return f"reduce {loop} in the lanes of a vector, and merge them at the end"
        if self.unroll_limit is None:
            return f"mark {loop} with {self.text!r}"
        if self.unroll_limit == 0:
            return f"unroll nothing automatically within {loop}"
        return f"unroll inner loops of up to {self.unroll_limit} statements within {loop}"


@dataclass(frozen=True)
class Reorder(Step):
    """With order (1, 0), `for i: for j` becomes `for j: for i`."""

    tag = "RE"
    order: tuple[int, ...]

    def apply(self, state: State) -> None:
        stage = state.stage(self.stage)
        if sorted(self.order) != list(range(len(stage.loops))):
            raise ScheduleError(
                f"each of the {len(stage.loops)} loops of {stage.name} must be listed once"
            )
        stage.loops = [stage.loops[position] for position in self.order]

    def sentence(self, names: Names) -> str:
        return f"nest {names.loops(self.stage, *self.order)} in that order"


@dataclass(frozen=True)
class SplitLoop(Step):
    """With lengths (4, 2), `for i in 30` becomes `for i.0 in 4: for i.1 in 4: for i.2 in 2`.

    Without `inner` the lengths are those of the outer pieces. `extent` is only a note.
    """

    tag = "SP"
    loop: int
    extent: int
    lengths: tuple[int, ...]
    inner: int

    def apply(self, state: State) -> None:
        state.split(state.stage(self.stage), self.loop, self.lengths, bool(self.inner))

    def sentence(self, names: Names) -> str:
        pieces = ["the rest", *self.lengths] if self.inner else [*self.lengths, "the rest"]
        return f"split {names.loops(self.stage, self.loop)} into {' x '.join(map(str, pieces))}"


@dataclass(frozen=True)
class FollowSplit(Step):
    """Splits as an earlier step did, its inner lengths merged so that `count` remain."""

    tag = "FSP"
    loop: int
    source: int
    count: int

    def apply(self, state: State) -> None:
        lengths = _lengths_of(state, self.source)
        if not 1 <= self.count <= len(lengths) + 1:
            raise ScheduleError(f"{self.count} lengths cannot be made from {list(lengths)}")
        kept = self.count - 1
        merged = (*lengths[:kept], prod(lengths[kept:]))
        state.split(state.stage(self.stage), self.loop, merged, inward=True)

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        return f"split {loop} into {self.count + 1}, following step {self.source}"


@dataclass(frozen=True)
class FollowFusedSplit(Step):
    """Splits in two, by the product of one length from each of several earlier steps."""

    tag = "FFSP"
    loop: int
    sources: tuple[int, ...]
    level: int
    inner: int

    def apply(self, state: State) -> None:
        listed = [_lengths_of(state, source) for source in self.sources]
        if not all(0 <= self.level < len(lengths) for lengths in listed):
            raise ScheduleError(f"a split that it follows has no length {self.level}")
        length = prod(lengths[self.level] for lengths in listed)
        state.split(state.stage(self.stage), self.loop, (length,), bool(self.inner))

    def sentence(self, names: Names) -> str:
        return (
            f"split {names.loops(self.stage, self.loop)} in two, the "
            f"{'inner' if self.inner else 'outer'} piece being the product of length {self.level} "
            f"of steps {', '.join(map(str, self.sources))}"
        )


@dataclass(frozen=True)
class StorageAlign(Step):
    """Pads the stride of a dimension until `stride % factor == offset`."""

    tag = "SA"
    loop: int
    factor: int
    offset: int

    def apply(self, state: State) -> None:
        stage = state.stage(self.stage)
        loop = stage.loop(self.loop)
        if self.factor < 1:
            raise ScheduleError(f"the factor for {loop.name} must be at least 1")
        if loop.role is Role.SPATIAL and loop in stage.roots:
            stage.alignments[stage.roots.index(loop)] = (self.factor, self.offset)

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        return f"pad the stride of {loop} to {self.offset} more than a multiple of {self.factor}"


def _lengths_of(state: State, position: int) -> tuple[int, ...]:
    step = state.history[position] if 0 <= position < len(state.history) else None
    if not isinstance(step, SplitLoop):
        raise ScheduleError(f"it follows step {position}, which is not an earlier SP")
    return step.lengths
