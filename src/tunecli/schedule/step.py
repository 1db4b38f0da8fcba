"""What all steps have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tunecli.schedule.state import State

HINT_PREFIX = "tunecli."
PACK_HINT = HINT_PREFIX + "pack"
DOUBLE_HINT = HINT_PREFIX + "double_buffer"
PREFETCH_HINT = HINT_PREFIX + "prefetch"
WIDEN_HINT = HINT_PREFIX + "widen"
LIBRARY_HINT = HINT_PREFIX + "library$"  # The name of the library follows.
LANES_HINT = HINT_PREFIX + "lanes"


@dataclass(frozen=True)
class Names:
    """Calls stages and loops by name in the state before a step, or by number if there is none."""

    state: State | None = None

    def stage(self, stage: int) -> str:
        return self.state.stage(stage).name if self.state else f"stage {stage}"

    def loops(self, stage: int, *positions: int) -> str:
        if self.state:
            listed = ", ".join(self.state.stage(stage).loop(n).name for n in positions)
        else:
            listed = ", ".join(map(str, positions))
        return f"loop{'s' * (len(positions) != 1)} {listed} of {self.stage(stage)}"


@dataclass(frozen=True)
class Step(ABC):
    """A change to one stage. In a record it is its tag followed by its fields, in their order.

    Stages and loops are given by their positions at the moment of the step.
    """

    tag: ClassVar[str]
    stage: int

    @abstractmethod
    def apply(self, state: State) -> None:
        """Edits the state, or raises a ScheduleError that says why it cannot."""

    @abstractmethod
    def sentence(self, names: Names) -> str:
        """What the step does, in words."""
