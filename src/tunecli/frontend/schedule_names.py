"""The way in to scheduling by hand. Only a workload that takes it imports the steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeGuard

from tunecli.dag.operation import Compute, Primitive
from tunecli.dag.reduction import as_tuple
from tunecli.errors import ScheduleError
from tunecli.records.record import Layout

if TYPE_CHECKING:
    from tunecli.frontend.scheduling import ManualSchedule


def create_schedule(ops: Any, layout: int | None = None) -> ManualSchedule:
    """An empty schedule for the operations of the outputs, such as `C.op`.

    `layout` is Ansor's option for layout-free inputs; by default they are packed ahead.
    """
    from tunecli.frontend.scheduling import ManualSchedule

    listed: list[Any] = [getattr(op, "op", op) for op in as_tuple(ops)]
    if not listed or not all(isinstance(op, Compute | Primitive) for op in listed):
        raise ScheduleError("te.create_schedule takes the operations of outputs, such as C.op")
    return ManualSchedule(listed, None if layout is None else Layout(layout))


def is_schedule(value: object) -> TypeGuard[ManualSchedule]:
    from tunecli.frontend.scheduling import ManualSchedule

    return isinstance(value, ManualSchedule)
