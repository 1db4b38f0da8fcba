"""What all steps have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tunecli.errors import ScheduleError

if TYPE_CHECKING:
    from tunecli.schedule.state import State


class StepError(ScheduleError):
    """A fault that shows only after later steps. Steps are numbered from 0."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position, self.reason = position, reason

    def __str__(self) -> str:
        return f"step {self.position} does not apply: {self.reason}"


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
    """A change to one stage. Stages and loops are given by their positions before the step."""

    stage: int

    @abstractmethod
    def apply(self, state: State) -> None:
        """Edits the state, or raises a ScheduleError that says why it cannot."""

    @abstractmethod
    def sentence(self, names: Names) -> str:
        """What the step does, in words."""
