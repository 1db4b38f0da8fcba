"""The exceptions that reach a user. Each message names the cause and, if any, the remedy."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from traceback import walk_stack

# The list that warnings are recorded in, if any, and whether they are withheld from the user.
_RECORDING: ContextVar[tuple[list[str], bool] | None] = ContextVar("recording", default=None)


class TunecliError(Exception):
    """Bad usage or bad input."""


class TunecliWarning(UserWarning):
    """Something was passed over or replaced, and the work went on."""


class WorkloadError(TunecliError):
    """A workload cannot be found, called or understood."""


class ModelError(WorkloadError):
    """A model's file cannot be read, or has what tunecli does not support."""


class NeedsValues(ModelError):
    """A shape depends on the values of the inputs in `names`. Given those, an import may go on to
    ask for more."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class GradientError(TunecliError):
    """A backward pass cannot be derived."""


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
    """A call has the wrong arrays or keywords. Callers may catch it as either built-in type."""


def require_supported_platform() -> None:
    if sys.platform.startswith("win"):
        raise TunecliError("tunecli does not run on Windows; use it under WSL 2, or on Linux")


def warn(message: str) -> None:
    messages, withheld = _RECORDING.get() or ([], False)
    messages.append(message)
    if not withheld:
        warnings.warn(message, TunecliWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """For `warn`: that of the code which called into tunecli, whose line tells a user more."""
    frames = enumerate(walk_stack(sys._getframe(1)), start=1)
    modules = ((level, frame.f_globals.get("__name__", "")) for level, (frame, _) in frames)
    return 1 + max(level for level, module in modules if module.startswith("tunecli."))


@contextmanager
def recorded_warnings(withheld: bool = False) -> Iterator[list[str]]:
    """Lists what `warn` is given in this thread, whatever the filters of `warnings` are."""
    token = _RECORDING.set((messages := list[str](), withheld))
    try:
        yield messages
    finally:
        _RECORDING.reset(token)
