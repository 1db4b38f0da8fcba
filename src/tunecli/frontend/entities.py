"""The value of a knob, as `cfg["name"]` gives it, and how each kind is applied to a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from tunecli.errors import ScheduleError
from tunecli.frontend.axes import Axis, extent_of, thread_axis


class Entity:
    @property
    def value(self) -> Any:
        """The subclass's only field, whose name is AutoTVM's."""
        (value,) = vars(self).values()
        return value


@dataclass(frozen=True)
class OptionEntity(Entity):
    val: Any


@dataclass(frozen=True)
class SplitEntity(Entity):
    """`size` has the length of each piece, outermost first; -1 stands for what is left."""

    size: list[int]

    def apply(self, sch: Any, op: Any, axis: Any) -> list[Axis]:
        pieces = []
        for n in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, prod(self.size[n:]))
            pieces.append(outer)
        return [*pieces, axis]


@dataclass(frozen=True)
class ReorderEntity(Entity):
    perm: list[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[Any]) -> list[Any]:
        ordered = [axes[n] for n in self.perm if n < len(axes)]
        sch[op].reorder(*ordered)
        return ordered


@dataclass(frozen=True)
class AnnotateEntity(Entity):
    """For each axis "none", "unroll", "vec", the name of a thread axis, or "fuse", which joins it
    to the next. With the policy "locate_cache", the positions of some axes instead."""

    anns: list[Any]

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[Any],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: object = None,
        source: Sequence[Sequence[Any]] | None = None,
    ) -> list[Any]:
        """A loop longer than `max_unroll`, or of no length in `vec_size`, rules the values out.
        `source` has, for each position of "locate_cache", the tensors to compute at that loop."""
        stage, loops = sch[op], list(axes)
        if source is not None:
            for tensors, position in zip(source, self.anns):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, loops[position])
            return loops
        lengths = axis_lens or [extent_of(axis) for axis in axes]
        for n, (_, length, annotation) in enumerate(zip(axes, lengths, self.anns)):
            if annotation == "unroll" and max_unroll and length > max_unroll:
                raise ScheduleError(f"a loop of {length} is longer than max_unroll, {max_unroll}")
            if annotation == "vec" and vec_size and length not in vec_size:
                raise ScheduleError(f"a loop of {length} has none of the lengths in vec_size")
            if annotation in ("unroll", "vec"):
                (stage.unroll if annotation == "unroll" else stage.vectorize)(loops[n])
            elif annotation == "fuse":
                loops[n + 1] = stage.fuse(loops[n], loops[n + 1])
            elif annotation != "none":
                stage.bind(loops[n], thread_axis(annotation))
        return loops
