"""Chooses, among the best records of several tasks, those for a name, a target and a machine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for, one_target
from tunecli.errors import TargetError
from tunecli.records.record import Machine, Record, Task
from tunecli.target.sets import lacks_device
from tunecli.target.target import DEVICES

if TYPE_CHECKING:
    from tunecli.backends.device import Device


def for_target(
    records: Sequence[Record], target: str | None, log: str, strict: bool = True
) -> list[Record]:
    """The records of the target's kind, or all if there is none. That is an error if `strict`,
    unless every record is for a device that tunecli does not support."""
    kind = target and one_target(target).kind
    own = [record for record in records if kind in (None, record.task.kind)]
    kinds = [record.task.kind for record in records]
    if not own and strict and any(each in DEVICES for each in kinds):
        raise lacks_device(f"{log} has", str(kind), kinds)
    return own or list(records)


def for_device(
    records: Sequence[Record], device: Device, any_threads: bool = False
) -> list[Record]:
    """Of the best records of several tasks, those that were made for the device's target on an
    equal machine: one for each definition and size. Cold and warm weights count alike, and with
    `any_threads` all numbers of threads do, but the device's own come first."""
    here = device.machine

    def is_equal(machine: Machine | None) -> bool:
        if machine is None or here is None:
            return machine is here
        same_hardware = (machine.model, machine.hardware) == (here.model, here.hardware)
        return same_hardware and (any_threads or machine.threads == here.threads)

    def fit(record: Record) -> tuple[object, ...]:
        machine = record.task.machine
        same_threads = bool(machine and here and machine.threads == here.threads)
        return bool(record.seconds), same_threads, machine == here, record.timed_at

    own = (x for x in records if x.task.target == str(device.target) and is_equal(x.task.machine))
    return list({(x.task.key, x.task.digest): x for x in sorted(own, key=fit)}.values())


def versions_by_workload(
    records: Sequence[Record], target: str | None, options: DeviceOptions | None = None
) -> list[list[Record]]:
    """Groups the result of `best_fits`. A workload whose sizes vary has a record for each set of
    values that its most fitting definition was tuned for, smallest first; any other has one."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        kind = "" if options else record.task.kind
        groups.setdefault((record.task.workload_title, kind), []).append(record)
    found = []
    for group in groups.values():
        lead = _most_fitting(group, target, options or DeviceOptions(use=DeviceUse.NEVER))
        alike = (each for each in group if _code_of(each) == _code_of(lead))
        found.append(sorted(alike, key=lambda each: list(each.task.sizes.values())))
    return found


def _code_of(record: Record) -> tuple[object, ...]:
    """Equal for records that can be versions of one kernel."""
    return record.task.target, definition_of(record.task)


def definition_of(task: Task) -> tuple[object, ...]:
    """Equal for tasks that differ only in their targets, machines and values of the sizes."""
    general = {name: part for name, part in (task.definition or {}).items() if name != "at"}
    return task.workload_title, task.kind, list(task.sizes) or task.digest, general


def best_fits(
    records: Sequence[Record],
    target: str | None,
    each_device: bool,
    threads: int | None = None,
    cold_weights: bool = False,
) -> list[Record]:
    """One for each workload and size, and with `each_device` for each kind of target too."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        kind = record.task.kind if each_device else ""
        groups.setdefault((record.task.title, kind), []).append(record)
    use = DeviceUse.NEVER if each_device else DeviceUse.IF_PRESENT
    options = DeviceOptions(threads, use, cold_weights=cold_weights)
    return [_most_fitting(group, target, options) for group in groups.values()]


def _most_fitting(records: list[Record], target: str | None, options: DeviceOptions) -> Record:
    """The latest definition, as timed for the target on the machine most like this one.

    A kernel that may use tf32 is less exact, so it comes first only if the target asks for that.
    """
    if len(records) == 1:
        return records[0]
    latest = max(records, key=lambda r: (bool(r.task.digest), r.timed_at, r.number)).task.digest
    wanted = target and str(device_for(target, options).target)
    wants_tf32 = bool(target and one_target(target).option("tf32"))

    def fit(record: Record) -> tuple[object, ...]:
        task = record.task
        first = task.digest == latest, task.allows_tf32 == wants_tf32, task.target == wanted
        try:
            here = device_for(task.target, options).machine
        except TargetError:
            return first
        same_model = bool(here and task.machine and here.model == task.machine.model)
        is_cold = bool(task.machine and task.machine.has_cold_weights)
        closeness = (
            here is not None,
            same_model,
            here == task.machine,
            is_cold == options.cold_weights,
        )
        return *first, *closeness, bool(record.seconds), -(record.seconds or 0)

    return max(records, key=fit)
