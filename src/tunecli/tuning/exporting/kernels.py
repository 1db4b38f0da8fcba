"""The versions of exported kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tunecli.backends.choice import DeviceUse, device_for_task, one_target
from tunecli.backends.device import Device
from tunecli.backends.fitting import best_fits, definition_of, for_target, versions_by_workload
from tunecli.errors import CheckError
from tunecli.frontend.definitions import Definitions
from tunecli.records.record import Record
from tunecli.tuning.exporting.targets import closest_records, other_targets, suits
from tunecli.tuning.on_demand import first_choice_records
from tunecli.tuning.options import TuneOptions
from tunecli.validation.recheck import RecordGroup, verify_groups


@dataclass(frozen=True)
class KernelVersion:
    """A kernel for one target. It has a record for each set of sizes that it was tuned for; a first
    choice is one with the number 0. `checked_on` is None if only tuning has checked them, and
    `unchecked` says why a check was too weak to mean anything, if it was."""

    device: Device
    records: Sequence[Record]
    checked_on: Device | None = None
    unchecked: str = ""


@dataclass(frozen=True)
class VersionChooser:
    """If the records are `pinned`, no first choice takes their place. With `rechecks`, even those
    that tunecli has checked for their target are checked."""

    definitions: Definitions
    pinned: bool
    rechecks: bool
    rewrites: bool

    def kernels(
        self, best: Sequence[Record], targets: Sequence[str], log: str
    ) -> list[list[KernelVersion]]:
        """The versions of each workload and kind of device, from the `best` records of the log's
        tasks. Without `targets` they are for the log's own, first that which fits this machine."""
        if not targets:
            best = self.definitions.scheduled(best)
            return [self._as_tuned(fitting, best) for fitting in _fitting(best, None)]
        found = []
        for kind, group in groupby(targets, key=lambda target: one_target(target).kind):
            first, *others = group
            own = self.definitions.scheduled(for_target(best, first, log))
            for fitting in _fitting(own, first):
                if kind == "llvm":
                    alike = _alike(fitting, own)
                    versions = (self._for_cpu(alike, x, not others) for x in (first, *others))
                    found.append(sorted(versions, key=lambda x: not x.records[0].number))
                else:
                    found.append([self._logged(fitting, first)])
        return found

    def _as_tuned(self, fitting: Sequence[Record], best: Sequence[Record]) -> list[KernelVersion]:
        first, alike = self._logged(fitting, None), _alike(fitting, best)
        others = (closest_records(alike, x) for x in other_targets(str(first.device.target), alike))
        return [first, *(self._logged(_fitting(each, None)[0], None) for each in others)]

    def _for_cpu(self, alike: Sequence[Record], target: str, is_alone: bool) -> KernelVersion:
        """Tiles for other registers would defeat the purpose of a further version. A schedule by
        hand is kept all the same."""
        records = _fitting(closest_records(alike, target), target)[0]
        last = records[-1]
        if is_alone or self.pinned or last.candidate.variant or suits(last, target):
            return self._logged(records, target)
        device = device_for_task(last.task, target, DeviceUse.NEVER)
        threads = last.task.machine.threads if last.task.machine else None
        options = TuneOptions([target], threads=threads, rewrites=self.rewrites)
        defined = [self.definitions.require(record.task) for record in records]
        chosen = [replace(x, number=0) for x in first_choice_records(defined, device, options)]
        return KernelVersion(device, chosen, device)

    def _logged(self, records: Sequence[Record], target: str | None) -> KernelVersion:
        for record in records:
            if error := record.result.error:
                raise CheckError(
                    f"record {record.number} failed as {error.label}, so it is not exported"
                )
        task = records[-1].task
        device = device_for_task(task, target, DeviceUse.NEVER)
        if not (target or self.rechecks) and all(record.link for record in records):
            return KernelVersion(device, records)
        here = device_for_task(task, target)
        groups = [RecordGroup(self.definitions.require(x.task), here, [x]) for x in records]
        verdicts = verify_groups(groups, None)
        for verdict in (verdict for verdict in verdicts if verdict.reason):
            raise CheckError(f"record {verdict.record} is not exported: {verdict.reason}")
        return KernelVersion(device, records, here, max(x.unchecked for x in verdicts))


def _fitting(records: Sequence[Record], target: str | None) -> list[list[Record]]:
    return versions_by_workload(best_fits(records, target, each_device=True), target)


def _alike(fitting: Sequence[Record], best: Sequence[Record]) -> Sequence[Record]:
    """Those of the same definition, for any target."""
    wanted = definition_of(fitting[-1].task)
    return [record for record in best if definition_of(record.task) == wanted]
