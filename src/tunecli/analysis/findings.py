"""What the analysis of a kernel finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tunecli.analysis.roofline import Peaks
from tunecli.dag.operation import Compute, Primitive
from tunecli.records.record import InputLayout, Record
from tunecli.schedule.state import Stage
from tunecli.search.footprint import Footprints

ARITHMETIC = "arithmetic"
# A stage with less of the time has too few samples for its own speed to be known, and is not worth
# a remark.
MINOR_SHARE = 0.03
_NOISE = 1.1


@dataclass(frozen=True)
class LeastTime:
    """The seconds that some work would take if only its arithmetic counted, or only its memory.
    `level` is the cache, or main memory, that would take most of the latter."""

    arithmetic: float = 0
    memory: float = 0
    level: str = ""

    @property
    def seconds(self) -> float:
        return max(self.arithmetic, self.memory)

    @property
    def bound(self) -> str:
        return ARITHMETIC if self.arithmetic >= self.memory else self.level

    @staticmethod
    def together(parts: Sequence["LeastTime"]) -> "LeastTime":
        """Of work in which one part's arithmetic may hide another's memory."""
        level = max(parts, key=lambda part: part.memory, default=LeastTime()).level
        return LeastTime(sum(x.arithmetic for x in parts), sum(x.memory for x in parts), level)

    @staticmethod
    def in_sequence(parts: Sequence["LeastTime"]) -> "LeastTime":
        """Of parts that run one after the other. It is bound as most of that time is."""
        total = sum(part.seconds for part in parts)
        bounds = [part.bound for part in parts]
        bound = max(bounds, key=lambda x: sum(part.seconds for part in parts if part.bound == x))
        return LeastTime(total) if bound == ARITHMETIC else LeastTime(0, total, bound)


@dataclass(frozen=True)
class Instructions:
    """What a stage's hottest code has. Of its `count` instructions, `spills` move a value between a
    register and the stack, and `gathers` fetch single lanes. `others` names any more of note.
    `vector_bits` is 0 for scalar code."""

    count: int
    vector_bits: int
    fma: bool
    intrinsics: list[str]
    gathers: int = 0
    spills: int = 0
    others: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StageTime:
    """A stage that has loops of its own, or on a GPU a launch. `op` includes the stages that are
    `fused` into it, whose time cannot be told from its own."""

    stage: Stage
    op: Compute | Primitive | None
    fused: list[str]
    seconds: float
    share: float
    least: LeastTime
    instructions: Instructions | None
    remarks: list[str] = field(default_factory=list)
    vector_axis: int | None = None

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def inside(self) -> str | None:
        """The stage in whose loops it is computed."""
        return self.stage.attach_point.stage.name if self.stage.attach_point else None

    @property
    def share_of_limit(self) -> float | None:
        if self.share < MINOR_SHARE or not self.least.seconds:
            return None
        return min(self.least.seconds / self.seconds, 1)

    @property
    def beats_limit(self) -> bool:
        """By more than the noise of a measurement."""
        return self.share >= MINOR_SHARE and self.least.seconds > _NOISE * self.seconds


@dataclass(frozen=True)
class Breakdown:
    """The stages of a kernel producers first. Unless it is `measured`, their
    shares and the `peaks` are estimates. `seconds` are too, unless it `is_timed`."""

    footprints: Footprints
    stages: list[StageTime]
    seconds: float
    least: LeastTime
    peaks: Peaks
    measured: bool
    is_timed: bool
    remarks: list[str] = field(default_factory=list)

    @property
    def share_of_limit(self) -> float:
        return min(self.least.seconds / self.seconds, 1)


class Reason(StrEnum):
    """Why an instruction or a rewrite is not used."""

    HARDWARE = "hardware"
    TARGET = "target"
    TYPES = "types"
    SCHEDULE = "schedule"
    TURNED_OFF = "turned off"
    NOT_OFFERED = "not offered"
    NEVER_TRIED = "never tried"
    FAILED = "failed"
    SLOWER = "slower"
    ELSEWHERE = "in a faster record"


@dataclass(frozen=True)
class Missed:
    """`remedy` is a target, or a change of types, with which it could be used."""

    name: str
    reason: Reason
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class Advice:
    text: str
    command: str = ""


@dataclass(frozen=True)
class Analysis:
    """A record that failed has no `breakdown`. `device` says what it was analysed for, and
    `is_own_device` that this is what the record's time is from."""

    record: Record
    device: str
    is_own_device: bool
    breakdown: Breakdown | None
    packing: dict[str, InputLayout]
    missed: list[Missed]
    advice: list[Advice]
