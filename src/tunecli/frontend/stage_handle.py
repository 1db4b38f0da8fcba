"""What `s[C]` offers: the calls that change the loops of one stage, or move it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tunecli.dag.integers import SignedVar
from tunecli.dag.operation import Compute, Operation
from tunecli.dag.value import ReduceAxis
from tunecli.errors import ScheduleError
from tunecli.frontend.axes import Axis, whole_number
from tunecli.ir.index import Var
from tunecli.records.steps import pragma
from tunecli.schedule import loop_steps as on_loops
from tunecli.schedule import stage_steps as on_stages
from tunecli.schedule.hints import DoubleBuffer, Hint
from tunecli.schedule.loops import Annotation, derive_extents
from tunecli.schedule.rewrite_steps import Rewrite
from tunecli.schedule.state import Stage

if TYPE_CHECKING:
    from tunecli.frontend.scheduling import ManualSchedule


class StageHandle:
    def __init__(self, schedule: ManualSchedule, stage: Stage) -> None:
        self._schedule, self.stage = schedule, stage

    @property
    def op(self) -> Operation:
        return self.stage.op

    @property
    def leaf_iter_vars(self) -> list[Axis]:
        """The loops as they are now, outermost first."""
        stage = self.stage
        whole = {root: int(axis.extent) for root, axis in zip(stage.roots, stage.compute.all_axes)}
        extents = derive_extents(whole, stage.relations)
        return [Axis(loop, extents[loop]) for loop in stage.loops]

    def split(self, parent: Any, factor: Any = None, nparts: Any = None) -> tuple[Axis, Axis]:
        """`factor` is the length of the inner loop, and `nparts` that of the outer."""
        if (factor is None) == (nparts is None):
            raise ScheduleError("split takes either factor= or nparts=")
        at = self.position(parent)
        length = whole_number(nparts if factor is None else factor, "a split")
        extent = self.leaf_iter_vars[at].extent
        self._apply(on_loops.SplitLoop, at, extent, (length,), factor is not None)
        outer, inner = self.leaf_iter_vars[at : at + 2]
        return outer, inner

    def tile(self, x_parent: Any, y_parent: Any, x_factor: Any, y_factor: Any) -> tuple[Axis, ...]:
        """Gives the two outer loops and then the two inner ones, nested in that order."""
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def fuse(self, *axes: Any) -> Axis:
        positions = tuple(sorted(map(self.position, axes)))
        self._apply(on_loops.FuseLoops, positions)
        return self.leaf_iter_vars[positions[0] if positions else 0]

    def reorder(self, *axes: Any) -> None:
        """The loops that are not listed keep their places."""
        listed = list(map(self.position, axes))
        if len(set(listed)) < len(listed):
            raise ScheduleError(f"reorder is given a loop of {self.stage.name} twice")
        moved = dict(zip(sorted(listed), listed))
        self._apply(on_loops.Reorder, tuple(moved.get(n, n) for n in range(len(self.stage.loops))))

    def vectorize(self, var: Any) -> None:
        self.bind(var, Annotation.VECTORIZE)

    def unroll(self, var: Any) -> None:
        self.bind(var, Annotation.UNROLL)

    def parallel(self, var: Any) -> None:
        self.bind(var, Annotation.PARALLEL)

    def bind(self, ivar: Any, thread_ivar: Annotation) -> None:
        if not isinstance(thread_ivar, Annotation):
            raise ScheduleError('bind takes a loop and a te.thread_axis("threadIdx.x")')
        self._apply(on_loops.Annotate, self.position(ivar), thread_ivar)

    def compute_at(self, parent: StageHandle, scope: Any) -> None:
        if not isinstance(parent, StageHandle):
            raise ScheduleError("compute_at takes a stage, such as s[C], and one of its loops")
        self._apply(on_stages.ComputeAt, parent.number, parent.position(scope))

    def compute_inline(self) -> None:
        self._apply(on_stages.ComputeInline)

    def compute_root(self) -> None:
        self._apply(on_stages.ComputeRoot)

    def storage_align(self, axis: Any, factor: int, offset: int) -> None:
        numbers = (whole_number(number, "storage_align") for number in (factor, offset))
        self._apply(on_loops.StorageAlign, self.position(axis), *numbers)

    def double_buffer(self) -> None:
        self._schedule.state.defer(DoubleBuffer, self.stage)

    def pragma(self, var: Any, pragma_type: str, pragma_value: Any = None) -> None:
        """`"auto_unroll_max_step"` with a number, or one of tunecli's hints."""
        at = self.position(var)
        if pragma_type == "unroll_explicit":  # All unrolling is explicit here.
            return
        takes_value = pragma_value is not None and pragma_type == "auto_unroll_max_step"
        text = (
            f"{pragma_type}${whole_number(pragma_value, 'a pragma')}"
            if takes_value
            else pragma_type
        )
        if isinstance(step := pragma(text, self.number, at), Hint):
            self._schedule.state.defer(partial(pragma, text), self.stage, self.stage.loops[at])
        elif isinstance(step, Rewrite):
            raise ScheduleError(f"{text} replaces stages, so a schedule by hand cannot have it")
        else:
            self._schedule.apply(step)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"tunecli's schedules have no {name}, which none of Ansor's steps can say"
        )

    @property
    def number(self) -> int:
        return self._schedule.state.stages.index(self.stage)

    def position(self, axis: Any) -> int:
        stage, op = self.stage, self.stage.op
        var = axis.counter if isinstance(axis, ReduceAxis) else axis
        if isinstance(var, SignedVar) and isinstance(op, Compute):  # It stood for a counter.
            var = next((counter for counter in op.reduce_axes if counter.name == var.name), var)
        loop = axis.loop if isinstance(axis, Axis) else None
        if isinstance(var, Var) and isinstance(op, Compute) and var in op.all_axes:
            loop = stage.roots[op.all_axes.index(var)]
        if loop is None or loop not in stage.loops:
            name = getattr(loop or var, "name", repr(var))
            present = ", ".join(each.name for each in stage.loops) or "none"
            raise ScheduleError(f"{name} is not a loop of {stage.name}, which now has {present}")
        return stage.loops.index(loop)

    def _apply(self, kind: Any, *fields: object) -> None:
        self._schedule.apply(kind(self.number, *fields))
