"""What a trial consists of: a task, a candidate schedule for it, and a result."""

from __future__ import annotations

import json
import marshal
import re
from collections.abc import Container
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from time import time
from typing import Any

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.dag.sizes import format_sizes
from tunecli.errors import VariantError
from tunecli.records.knobs import LoggedConfig

NO_TIME = 1e10  # The cost that Ansor gives a record that has none.
# A kernel that runs for longer than these seconds is timed only once where time is short.
LONG_RUN = 0.1
# Ends the features of a machine whose times were taken with the weights outside its caches.
COLD_WEIGHTS = ", cold weights"

Choices = dict[str, Any]
Identity = tuple[int, bytes, str]


class Layout(IntEnum):
    """What happens to layout-free inputs, by Ansor's numbers."""

    PLAIN = 0
    PACKED_IN_KERNEL = 1
    PREPACKED = 2


@dataclass(frozen=True)
class InputLayout:
    """What really happens to one layout-free input, and if that is nothing, the `reason`."""

    layout: Layout
    reason: str = ""


class ErrorKind(IntEnum):
    NONE = 0
    INSTANTIATION = 1
    COMPILE_HOST = 2
    COMPILE_DEVICE = 3
    RUNTIME = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN = 8

    @property
    def label(self) -> str:
        return self.name.lower()


class Phase(StrEnum):
    """Where in a trial a failure came."""

    DEFINITION = "definition"
    BUILD = "build"
    CHECK = "check"
    TIMING = "timing"


@dataclass(frozen=True)
class Machine:
    """Times are compared only if they come from equal machines. `features` is a digest."""

    model: str
    features: str
    threads: int

    @property
    def has_cold_weights(self) -> bool:
        return self.features.endswith(COLD_WEIGHTS)

    @property
    def hardware(self) -> str:
        """The features, without how the caches were treated. A GPU's say nothing else."""
        return "" if self.features in ("cold", "warm") else self.features.removesuffix(COLD_WEIGHTS)


@dataclass(frozen=True)
class Task:
    """A workload on a target. A record from TVM has no definition, digest or machine."""

    key: str
    target: str
    digest: str = ""
    machine: Machine | None = None
    definition: dict[str, Any] | None = field(default=None, compare=False, repr=False)
    from_autotvm: bool = False

    @property
    def call(self) -> tuple[str, list[Any]]:
        """The workload's name, or its hash, and its arguments."""
        return self._parsed_key()[:2]

    @property
    def sizes(self) -> dict[str, int]:
        """Those that it was tuned for, if the workload has any. They end its key."""
        return self._parsed_key()[2]

    def _parsed_key(self) -> tuple[str, list[Any], dict[str, int]]:
        try:
            name, *arguments = json.loads(self.key)
        except (ValueError, TypeError, RecursionError):
            return self.key, [], {}
        match arguments:
            case [*others, {"sizes": dict(sizes)}] if not self.from_autotvm:
                if all(type(value) is int and value > 0 for value in sizes.values()):
                    return str(name), others, sizes
        return str(name), arguments, {}

    @property
    def name(self) -> str:
        return self.call[0]

    @property
    def is_hashed(self) -> bool:
        """Whether its name is the hash that TVM gives a definition from a network."""
        return bool(re.fullmatch("[0-9a-f]{32}", self.name))

    @property
    def kind(self) -> str:
        """The target's kind, such as `llvm`."""
        return self.target.strip().partition(" ")[0]

    @property
    def allows_tf32(self) -> bool:
        return "-tf32=1" in self.target.split()

    @property
    def title(self) -> str:
        return self.workload_title + (f" at {format_sizes(self.sizes)}" if self.sizes else "")

    @property
    def workload_title(self) -> str:
        """The same at all sizes."""
        name, arguments = self.call
        return f"{name}({', '.join(json.dumps(a, ensure_ascii=False) for a in arguments)})"


@dataclass(frozen=True)
class Variant:
    """What a template gave for some values of its knobs: a definition, or the `fault` that it
    raised. The `digest` is that of the definition, or else of the values."""

    digest: str
    knobs: dict[str, Any]
    definition: dict[str, Any] | None
    fault: str = ""

    @staticmethod
    def failed(knobs: dict[str, Any], fault: str) -> Variant:
        return Variant(json.dumps(knobs), knobs, None, fault)

    def dag(self, error_prefix: str = "") -> Dag:
        if self.definition is None:
            raise VariantError(error_prefix + self.fault)
        return dag_from_json(self.definition)

    def setting(self, names: Container[str] | None = None) -> str:
        """The values of the knobs, or of some, in words."""
        chosen = (name for name in self.knobs if names is None or name in names)
        return ", ".join(f"{name} = {json.dumps(self.knobs[name])}" for name in chosen)


class Candidate:
    """Steps in their stored form. `choices` are those that the search made to arrive at them. They
    apply to the definition of the `variant` if there is one, and else to that of the task."""

    __slots__ = ("_steps", "choices", "layout", "variant")

    def __init__(
        self,
        steps: list[Any],
        layout: Layout = Layout.PLAIN,
        choices: Choices | None = None,
        variant: Variant | None = None,
    ) -> None:
        # As bytes they take far less memory, which counts when a long log is resumed. Version 2 of
        # marshal has no back references, so equal steps give equal bytes.
        self._steps = marshal.dumps(steps, 2)
        self.layout, self.choices, self.variant = layout, choices, variant

    @property
    def steps(self) -> list[Any]:
        return list(marshal.loads(self._steps))

    @property
    def identity(self) -> Identity:
        """Equal for candidates that are the same program. It is never stored."""
        return self.layout, self._steps, self.variant.digest if self.variant else ""


@dataclass(frozen=True, slots=True)
class Noise:
    """`spread` is a kernel's mean time over its least. `waiting` is how long the runner's threads
    were ready to run and had no CPU, as a share of the time of timing."""

    spread: float = 1.0
    waiting: float = 0.0


_NO_NOISE = Noise()


@dataclass(slots=True)
class Result:
    """`costs` are seconds per run. `elapsed` is the time that building and measuring took.

    `pace` is the machine's slowdown at that moment: the baseline kernel's time over its usual time.
    `noise` is only measured when kernels are timed against each other, and is not stored.
    """

    costs: list[float]
    error: ErrorKind = ErrorKind.NONE
    elapsed: float = 0.0
    timestamp: float = 0.0
    message: str = ""
    estimate: float | None = None
    phase: str = ""
    pace: float = 1.0
    noise: Noise = _NO_NOISE

    @staticmethod
    def estimated(seconds: float) -> Result:
        return Result([NO_TIME], timestamp=time(), estimate=seconds)

    @property
    def seconds(self) -> float | None:
        """The mean cost, as Ansor ranks by; None for a failure or an estimate."""
        if self.error or not self.costs:
            return None
        mean = sum(self.costs) / len(self.costs)
        return mean if 0 < mean < NO_TIME else None

    @property
    def steady_seconds(self) -> float | None:
        """The time corrected for the slowdown, for ranking trials; never shown as measured."""
        seconds = self.seconds
        return seconds and seconds / self.pace


@dataclass(frozen=True, slots=True)
class Retiming:
    """A later timing of one of a task's best records, with a cost for each interleaved round.
    One that `is_final` was taken within a model, and supersedes all earlier timings of the task."""

    costs: list[float]
    timestamp: float
    is_final: bool = False

    @property
    def seconds(self) -> float:
        """The least cost, since noise only ever adds time."""
        return min(self.costs)


@dataclass(slots=True)
class Record:
    """`number` counts from 1 in file order. `link` is the hash by which notes refer to it.

    `hardware`, `host` and `inputs` are Ansor's, and have no effect on what the steps mean.
    A record from AutoTVM has a `config`, and no steps until `Definitions.scheduled` makes them.
    """

    task: Task
    candidate: Candidate
    result: Result
    hardware: list[int] | None = None
    host: str = ""
    inputs: list[str] | None = None
    version: str = "v0.6"
    number: int = 0
    link: str = ""
    retiming: Retiming | None = None
    config: LoggedConfig | None = None

    @property
    def seconds(self) -> float | None:
        return self.retiming.seconds if self.retiming else self.result.seconds

    @property
    def timed_at(self) -> float:
        return (self.retiming or self.result).timestamp
