"""The exceptions that reach a user. Each message names the cause and, if any, the remedy."""

import sys
import warnings


class TunecliError(Exception):
    """Bad usage or bad input."""


class TunecliWarning(UserWarning):
    """Something was passed over or replaced, and the work went on."""


class WorkloadError(TunecliError):
    """A workload cannot be found, called or understood."""


class ModelError(WorkloadError):
    """A model's file cannot be read, or has what tunecli does not support."""


class TargetError(TunecliError):
    """A target is malformed, or cannot be used on this machine."""


class DeviceError(TargetError):
    """A GPU, its driver or the emulator in its place reported a fault."""


class DeviceCompileError(DeviceError):
    """The device's own compiler refused a program."""


class SpillError(DeviceCompileError):
    """A program needs more registers than a thread can have."""


class ClusterError(TunecliError):
    """A cluster cannot be reached, or has no worker for a task."""


class RecordError(TunecliError):
    """A record file cannot be read or written, or lacks what was asked for."""


class ScheduleError(TunecliError):
    """A step is malformed or does not apply to the loops that it names."""


class VariantError(WorkloadError, ScheduleError):
    """A template failed: a fault of the workload to a user, and of the schedule to a search."""


class CheckError(TunecliError):
    """A result is wrong, or no valid kernel was found."""


class ArgumentError(TunecliError, TypeError, ValueError):
    """A kernel was called with the wrong arrays. Callers may catch it as either built-in type."""


def require_supported_platform() -> None:
    if sys.platform.startswith("win"):
        raise TunecliError("tunecli does not run on Windows; use it under WSL 2, or on Linux")


def warn(message: str) -> None:
    warnings.warn(message, TunecliWarning, stacklevel=2)
