"""A target as this machine serves it. Here alone is it decided which back end a target gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json
from tunecli.errors import DeviceError, TargetError, warn
from tunecli.measure.services import Services
from tunecli.records.record import Candidate, Machine, Task
from tunecli.reference.case import Case
from tunecli.runtime.kernel import Executable
from tunecli.search.space import Space
from tunecli.target.host import this_host
from tunecli.target.target import Target, parse_target


class Device(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def description(self) -> str: ...

    @property
    def machine(self) -> Machine | None:
        """What times are taken on. None if nothing can be timed, and there are only estimates."""

    @property
    def hardware(self) -> list[int]:
        """Ansor's hardware parameters."""

    @property
    def plain_schedules(self) -> list[Candidate]:
        """The loops as written, if they can run here."""

    def space(self, dag: Dag) -> Space: ...

    def services(
        self, definition: Json, cases: Sequence[Case], searching: bool = False
    ) -> Services:
        """Kernels are checked on all the cases, and timed on the first."""

    def executable(self, dag: Dag, candidate: Candidate) -> Executable: ...

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        """A candidate's code as `ir`, `llvm` or `asm`."""

    def packing(self, dag: Dag, candidate: Candidate) -> str:
        """What a candidate does with layout-free inputs, in words."""


class GpuUse(Enum):
    IF_PRESENT = "if present"
    REQUIRED = "required"
    NEVER = "never"  # For work that runs nothing, and so must not depend on a driver.


@dataclass(frozen=True)
class DeviceOptions:
    threads: int | None = None
    gpu: GpuUse = GpuUse.IF_PRESENT
    flush_l2: bool = False


_DEFAULTS = DeviceOptions()


def device_for(target: str, options: DeviceOptions = _DEFAULTS) -> Device:
    parsed = parse_target(target)
    if parsed.kind == "llvm":
        from tunecli.api.cpu_device import CpuDevice

        return CpuDevice.of(parsed, options.threads)
    from tunecli.api.cuda_device import CudaDevice
    from tunecli.runtime.cuda.probe import present_gpu

    present = None if options.gpu is GpuUse.NEVER else present_gpu()
    if options.gpu is GpuUse.REQUIRED and present is None:
        raise DeviceError(
            "no CUDA device was found, and --require-device forbids estimating; "
            "run this on a machine with a GPU, or leave the option out"
        )
    return CudaDevice.of(parsed, present, options.flush_l2)


def device_for_task(
    task: Task, target: str | None, gpu: GpuUse = GpuUse.IF_PRESENT, flush_l2: bool = False
) -> Device:
    """The given target; else the task's own, or this machine's in place of one it cannot run."""
    threads = min(max(task.machine.threads, 1), this_host().cores) if task.machine else None
    kind = task.target.partition(" ")[0]
    own_count = kind == "llvm" and "num-cores" not in (target or "")
    options = DeviceOptions(threads if own_count else None, gpu, flush_l2)
    try:
        return device_for(task.target if target is None else target, options)
    except TargetError as error:
        if target is not None or kind not in ("llvm", "cuda") or isinstance(error, DeviceError):
            raise
    device = device_for(kind, options)
    warn(f"this machine cannot run '{task.target}', so the target is {device.description}")
    return device
