"""The steps that change the loops of one stage."""

from dataclasses import dataclass
from math import prod

from tunecli.errors import ScheduleError
from tunecli.schedule.loops import Annotation, Role
from tunecli.schedule.state import State
from tunecli.schedule.step import Names, Step


@dataclass(frozen=True)
class Annotate(Step):
    """`for i` becomes `parallel for i`, or is unrolled, vectorised or bound to GPU threads."""

    loop: int
    annotation: Annotation

    def apply(self, state: State) -> None:
        loop, label = state.stage(self.stage).loop(self.loop), self.annotation.label
        if loop.annotation:
            raise ScheduleError(f"{loop.name} is already marked {loop.annotation.label}")
        if loop.role is not Role.SPATIAL and label in ("vectorize", "parallel"):
            raise ScheduleError(
                f"{loop.name} is a reduction loop, whose iterations update the same element, so it "
                f"cannot be marked {label}; factor it out with RF first"
            )
        loop.annotation = self.annotation

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        return {
            Annotation.NONE: f"leave {loop} serial",
            Annotation.UNROLL: f"unroll {loop}",
            Annotation.VECTORIZE: f"vectorise {loop}",
            Annotation.PARALLEL: f"run {loop} in parallel",
        }.get(self.annotation, f"bind {loop} to {self.annotation.label}")


@dataclass(frozen=True)
class FuseLoops(Step):
    """`for i in 4: for j in 8` becomes `for i@j@ in 32`."""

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
class AutoUnroll(Step):
    """Within a loop, unrolls the innermost loops that come to at most `limit` statements."""

    loop: int
    limit: int

    def apply(self, state: State) -> None:
        state.stage(self.stage).loop(self.loop).unroll_limit = self.limit

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        if self.limit == 0:
            return f"unroll nothing automatically within {loop}"
        return f"unroll inner loops of up to {self.limit} statements within {loop}"


@dataclass(frozen=True)
class Reorder(Step):
    """With order (1, 0), `for i: for j` becomes `for j: for i`."""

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

    Without `inner` the lengths are those of the outer pieces. `extent` has no effect.
    """

    loop: int
    extent: int
    lengths: tuple[int, ...]
    inner: bool

    def apply(self, state: State) -> None:
        state.split(state.stage(self.stage), self.loop, self.lengths, self.inner)

    def sentence(self, names: Names) -> str:
        pieces = ["the rest", *self.lengths] if self.inner else [*self.lengths, "the rest"]
        return f"split {names.loops(self.stage, self.loop)} into {' x '.join(map(str, pieces))}"


@dataclass(frozen=True)
class FollowSplit(Step):
    """Splits as an earlier step did, its inner lengths merged so that `count` remain."""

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

    loop: int
    sources: tuple[int, ...]
    level: int
    inner: bool

    def apply(self, state: State) -> None:
        listed = [_lengths_of(state, source) for source in self.sources]
        if not all(0 <= self.level < len(lengths) for lengths in listed):
            raise ScheduleError(f"a split that it follows has no length {self.level}")
        length = prod(lengths[self.level] for lengths in listed)
        state.split(state.stage(self.stage), self.loop, (length,), self.inner)

    def sentence(self, names: Names) -> str:
        return (
            f"split {names.loops(self.stage, self.loop)} in two, the "
            f"{'inner' if self.inner else 'outer'} piece being the product of length {self.level} "
            f"of steps {', '.join(map(str, self.sources))}"
        )


@dataclass(frozen=True)
class StorageAlign(Step):
    """Pads the stride of a dimension until `stride % factor == offset`."""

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
