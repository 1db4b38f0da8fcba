"""The axes that a schedule by hand and its knobs refer to."""

import operator
from dataclasses import dataclass
from typing import Any

from tunecli.dag.value import ReduceAxis
from tunecli.errors import ScheduleError
from tunecli.schedule.loops import Annotation, Loop

_THREADS = {each.label: each for each in Annotation if each >= Annotation.VTHREAD}
_THREADS["cthread"] = Annotation.VTHREAD


@dataclass(frozen=True)
class Axis:
    """A loop that a split or a fuse made. `extent` assumes that its stage stays at root."""

    loop: Loop
    extent: int


def thread_axis(dom: object = None, tag: str = "", name: str = "") -> Annotation:
    """What `bind` takes: `"blockIdx.x"`, `"threadIdx.y"` and so on, or `"vthread"`."""
    label = tag or str(dom)
    if label not in _THREADS:
        raise ScheduleError(f"{label!r} is no thread axis; use one of {', '.join(_THREADS)}")
    return _THREADS[label]


def extent_of(axis: Any) -> int:
    """The extent of any kind of axis. A number stands for itself."""
    axis = axis.counter if isinstance(axis, ReduceAxis) else axis
    return whole_number(getattr(axis, "extent", axis), "an axis")


def whole_number(value: Any, role: str) -> int:
    try:
        is_whole = isinstance(value, float) and value.is_integer()
        return int(value if is_whole else operator.index(value))
    except TypeError:
        raise ScheduleError(f"{role} needs a whole number, not {value!r}") from None
