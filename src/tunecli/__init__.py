"""An auto-scheduler for tensor programs: a few lines of maths in, a fast, checked kernel out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunecli.errors import (
    ArgumentError,
    CheckError,
    ClusterError,
    DeviceError,
    GradientError,
    ModelError,
    RecordError,
    ScheduleError,
    TargetError,
    TunecliError,
    TunecliWarning,
    WorkloadError,
    require_supported_platform,
)

if TYPE_CHECKING:
    from tunecli import ops
    from tunecli.api.checking import replay, verify
    from tunecli.api.compiling import compile
    from tunecli.api.exporting import export
    from tunecli.api.gradients import backward
    from tunecli.api.loading import load
    from tunecli.api.tuning import tune
    from tunecli.frontend import te
    from tunecli.frontend.knobs import get_config
    from tunecli.frontend.workload import workload
    from tunecli.frontend.workload import workload as template
    from tunecli.runtime.kernel import Kernel
    from tunecli.runtime.model.model import Model

__all__ = [
    "ArgumentError",
    "CheckError",
    "ClusterError",
    "DeviceError",
    "GradientError",
    "Kernel",
    "Model",
    "ModelError",
    "RecordError",
    "ScheduleError",
    "TargetError",
    "TunecliError",
    "TunecliWarning",
    "WorkloadError",
    "backward",
    "compile",
    "export",
    "get_config",
    "load",
    "ops",
    "replay",
    "te",
    "template",
    "tune",
    "verify",
    "workload",
]

# Imported on first use, so that the command line starts without numpy.
_MODULES = {"ops": "ops", "te": "frontend.te"}
_MEMBERS = {
    "Kernel": "runtime.kernel",
    "Model": "runtime.model.model",
    "backward": "api.gradients",
    "compile": "api.compiling",
    "export": "api.exporting",
    "get_config": "frontend.knobs",
    "load": "api.loading",
    "replay": "api.checking",
    "tune": "api.tuning",
    "verify": "api.checking",
    "workload": "frontend.workload",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name == "template":  # Any workload may have knobs, so this only tells the reader.
        name = "workload"
    if name in _MEMBERS:
        if _MEMBERS[name].startswith("api."):
            require_supported_platform()
        return getattr(import_module(f"{__name__}.{_MEMBERS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
