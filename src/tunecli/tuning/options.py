"""The options of a tuning run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from tunecli.backends.choice import DeviceOptions, DeviceUse
from tunecli.errors import TunecliError, warn
from tunecli.ir.dtype import DType
from tunecli.measure.trial_setup import Timeouts
from tunecli.target.cpu import MOST_THREADS

if TYPE_CHECKING:
    from tunecli.dag.graph import Dag
    from tunecli.frontend.tuned_sizes import SizeValues
    from tunecli.target.target import Target
    from tunecli.validation.inputs import Inputs


@dataclass(frozen=True)
class TuneOptions:
    """With `evenly`, tasks get equal times, whatever they could gain."""

    targets: Sequence[str] = ("llvm",)
    target_host: str | None = None
    seconds: float | None = None
    trials: int | None = None
    early_stopping: int | None = None
    log: str | Path | None = None
    seed: int = 0
    threads: int | None = None
    inputs: Inputs | None = None
    timeouts: Timeouts = field(default_factory=Timeouts)
    require_device: bool = False
    flush_l2: bool = False
    cluster: str | None = None
    evenly: bool = False
    rewrites: bool = True
    cold_weights: bool = False
    sizes: SizeValues | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        require_in_range("seconds", self.seconds, 1e-9, inf)
        require_in_range("trials", self.trials, 0, inf)
        require_in_range("early_stopping", self.early_stopping, 1, inf)
        require_in_range("seed", self.seed, 0, inf)
        require_in_range("threads", self.threads, 1, MOST_THREADS)
        require_in_range("build_timeout", self.timeouts.build, 1e-9, 1e6)
        require_in_range("run_timeout", self.timeouts.run, 1e-9, 1e6)
        for name, value in ("sizes", self.sizes), ("inputs", self.inputs):
            if not isinstance(value, Mapping | None):
                raise TunecliError(f"{name} must be a dict by name, not a {type(value).__name__}")
        if self.precision not in (None, "float32", "bfloat16"):
            raise TunecliError(f"the precision is float32 or bfloat16, not {self.precision!r}")

    @property
    def narrow_type(self) -> DType | None:
        """What a model's products round their operands to, if the file's own types do not hold."""
        return DType.named("bfloat16") if self.precision == "bfloat16" else None

    @property
    def device(self) -> DeviceOptions:
        use = DeviceUse.REQUIRED if self.require_device else DeviceUse.IF_PRESENT
        return DeviceOptions(self.threads, use, self.flush_l2, self.cold_weights)


def warn_of_no_weights(dags: Iterable[Dag], targets: Iterable[Target]) -> None:
    """For where the user asks for cold weights. On a GPU they mean a cold cache for any kernel."""
    if any(each.device == "cpu" for each in targets) and not all(x.layout_free for x in dags):
        warn(
            "--cold-weights has no effect on a workload with no layout-free input; "
            'name its weights in attrs={"layout_free_placeholders": [...]}'
        )


def require_in_range(name: str, value: object, least: float, most: float) -> None:
    """None, for an option that was not given, is valid."""
    kinds = (int,) if name == "threads" else (int, float)
    if value is not None and not (isinstance(value, kinds) and least <= value <= most):
        raise TunecliError(f"{value!r} is not a valid value for {name}")
