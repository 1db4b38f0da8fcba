"""Chooses the back end for a target, and makes its `Device`. Nothing else makes that choice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING

from tunecli.errors import DeviceError, TargetError, warn
from tunecli.libraries.registry import LIBRARY_DEVICES
from tunecli.records.record import Task
from tunecli.target.cpu import MOST_THREADS
from tunecli.target.gpu import Gpu
from tunecli.target.host import Host, this_host
from tunecli.target.openmp import requested_threads
from tunecli.target.resources import usable_cpus
from tunecli.target.sets import TargetSet, parse_targets
from tunecli.target.target import DEVICES, Target

if TYPE_CHECKING:  # It imports the whole compiler, which a saved model does not need.
    from tunecli.backends.device import Device


class DeviceUse(Enum):
    IF_PRESENT = "if present"
    REQUIRED = "required"
    NEVER = "never"  # For work that runs nothing, and so must not depend on a driver.


@dataclass(frozen=True)
class DeviceOptions:
    threads: int | None = None
    use: DeviceUse = DeviceUse.IF_PRESENT
    flush_l2: bool = False
    cold_weights: bool = False


_DEFAULTS = DeviceOptions()


def target_set(
    texts: str | Sequence[str], host: str | None = None, several_cpus: bool = False
) -> TargetSet:
    listed = [texts] if isinstance(texts, str) else texts
    return parse_targets(listed, LIBRARY_DEVICES, host, several_cpus)


def one_target(text: str) -> Target:
    first, *others = target_set(text).targets
    if others:
        raise TargetError(f"this takes one device at a time, and '{text}' names several")
    return first


def device_for(target: str | Target, options: DeviceOptions = _DEFAULTS) -> Device:
    parsed = one_target(target) if isinstance(target, str) else target
    present = None
    if parsed.kind == "cuda" and options.use is not DeviceUse.NEVER:
        from tunecli.runtime.cuda.probe import present_gpu

        present = present_gpu()
    if parsed.kind == "llvm" and not (options.threads or parsed.option("num-cores")):
        options = replace(options, threads=default_threads())
    device = device_on(this_host(), present, parsed, options)
    if options.use is DeviceUse.REQUIRED and device.machine is None:
        raise DeviceError(
            f"{device.why_not_timed}, and --require-device forbids estimating; "
            "run this on a machine that has one, or leave the option out"
        )
    return device


def default_threads() -> int:
    """For this machine only: Dask sets OMP_NUM_THREADS to 1, so its workers use all their cores."""
    requested = requested_threads()
    return min(requested, len(usable_cpus())) if requested else this_host().cores


def device_on(host: Host, gpu: Gpu | None, target: Target, options: DeviceOptions) -> Device:
    """The device for a target, on a machine that has this CPU and this GPU."""
    if target.kind == "llvm":
        from tunecli.backends.cpu import CpuDevice

        return CpuDevice.of(target, options.threads, host, options.cold_weights)
    from tunecli.backends.cuda import CudaDevice

    return CudaDevice.of(target, gpu, options.flush_l2 or options.cold_weights)


def device_for_task(
    task: Task,
    target: str | None,
    use: DeviceUse = DeviceUse.IF_PRESENT,
    flush_l2: bool = False,
    threads: int | None = None,
    cold_weights: bool = False,
) -> Device:
    """The given target; else the task's own, or this machine's in place of one it cannot run.
    A task that was timed with cold weights is always timed so."""
    kind, machine = task.kind, task.machine
    if machine and kind == "llvm" and not threads and "num-cores" not in (target or ""):
        most = MOST_THREADS if use is DeviceUse.NEVER else default_threads()
        threads = min(max(machine.threads, 1), most)
    cold_weights |= bool(machine and machine.has_cold_weights)
    options = DeviceOptions(threads, use, flush_l2, cold_weights)
    if target is not None:
        return device_for(target, options)
    try:
        device = device_for(task.target, options)
        if device.machine or kind == "cuda" or use is DeviceUse.NEVER:
            return device
    except TargetError as error:
        if kind not in DEVICES or (kind == "cuda" and isinstance(error, DeviceError)):
            raise
    # Unlike the hardware that a target names, -tf32 changes results, and so is kept.
    device = device_for(f"{kind} -tf32" if task.allows_tf32 else kind, options)
    warn(f"this machine cannot run '{task.target}', so the target is {device.description}")
    return device
