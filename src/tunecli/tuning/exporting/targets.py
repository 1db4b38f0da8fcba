"""Which targets an export has a version for, and which records of a log suit each."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for, one_target, target_set
from tunecli.errors import TargetError, warn
from tunecli.exporters.platforms import platform_of
from tunecli.records.record import Record
from tunecli.target.cpu import Cpu, architecture, cpu_for
from tunecli.target.features import exported_features


def requested_targets(texts: str | Sequence[str] | None) -> list[str]:
    """Any number of CPUs, and at most one GPU. A CPU whose version could never run is left out."""
    targets = target_set(texts, several_cpus=True).targets if texts else ()
    cpus = [str(target) for target in targets if target.device == "cpu"]
    for target in cpus[1:]:
        if _system(target) != _system(cpus[0]):
            raise TargetError(
                f"one object file cannot hold both '{cpus[0]}', which is for {_system(cpus[0])}, "
                f"and '{target}', for {_system(target)}; export each to a folder of its own"
            )
    distinct = _distinct(cpus)
    for target in (target for target in cpus if target not in distinct):
        warn(f"'{target}' is left out: it needs the same features as an earlier target")
    return distinct + [str(target) for target in targets if target.device != "cpu"]


def other_targets(first: str, records: Sequence[Record]) -> list[str]:
    """The further CPUs that the `records` were tuned for, and that can join the target `first`
    without changing how a program is linked."""
    if not _cpu(first):
        return []
    libraries = one_target(first).libraries
    logged = dict.fromkeys(x.task.target for x in records if x.link and _cpu(x.task.target))
    alike = (x for x in logged if _system(x) == _system(first))
    return _distinct([first, *(x for x in alike if one_target(x).libraries == libraries)])[1:]


def closest_records(records: Sequence[Record], target: str) -> list[Record]:
    """Those of the CPU `target`, or else those that suit it, or else all."""
    own = [record for record in records if is_tuned_for(record, target)]
    return own or [record for record in records if suits(record, target)] or list(records)


def is_tuned_for(record: Record, target: str) -> bool:
    return record.task.target == _spelling(target)


def suits(record: Record, target: str) -> bool:
    """Whether its tiles were chosen for the vector registers that the CPU `target` has."""
    tuned, wanted = _cpu(record.task.target), _cpu(target)
    return bool(
        tuned
        and wanted
        and (tuned.vector_bytes, tuned.vector_registers)
        == (wanted.vector_bytes, wanted.vector_registers)
    )


def _distinct(targets: Sequence[str]) -> list[str]:
    """Of those that need the same features, the first."""
    found: dict[tuple[str, ...], str] = {}
    for target in targets:
        found.setdefault(exported_features(cpu_for(one_target(target))), target)
    return list(found.values())


def _system(text: str) -> str:
    triple = (target := one_target(text)).option("mtriple") or cpu_for(target).triple
    return f"{platform_of(triple).name} on {architecture(triple)}"


@cache
def _spelling(target: str) -> str:
    """As a record has it."""
    return str(device_for(target, DeviceOptions(use=DeviceUse.NEVER)).target)


@cache
def _cpu(text: str) -> Cpu | None:
    """None for a GPU, and for a target in a log that tunecli cannot compile for."""
    with suppress(TargetError):
        if (target := one_target(text)).device == "cpu":
            return cpu_for(target)
    return None
