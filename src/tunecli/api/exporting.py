"""Writes the kernels of a log to files, for use without Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunecli.api.checking import Args, verify
from tunecli.backends.choice import DeviceUse, device_for_task
from tunecli.backends.fitting import best_fits, for_target
from tunecli.dag.graph import unique_names
from tunecli.errors import CheckError, TunecliError
from tunecli.exporters.names import MARK, Entry, function_name
from tunecli.frontend.definitions import Arguments, Definitions, is_source
from tunecli.frontend.loader import split_name
from tunecli.frontend.workload import Function
from tunecli.records.reader import LogReader
from tunecli.records.record import Record
from tunecli.records.selection import Selection, required_workload, with_arguments


@dataclass(frozen=True)
class Exported:
    record: Record
    name: str
    target: str
    files: list[Path]


def export(
    log: str | Path = "records.json",
    *,
    output: str | Path,
    record: int | None = None,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
) -> list[Exported]:
    """Writes the best kernel of each workload and device into the folder `output`.

    `workload` is the name of one, at the size that `args` choose, or else defines those of a log
    from TVM. A kernel that tunecli has not checked for this target, as with `target` or such a
    log, is checked first. The only files that are replaced are those of an earlier export.
    """
    reader, folder = LogReader(log), Path(output)
    arguments = None if args is None else Arguments.of(args)
    chosen = for_target(Selection(record).of(reader), target, reader.name)
    if isinstance(workload, str) and not (is_source(workload) or split_name(workload)[0].is_file()):
        chosen = required_workload(chosen, workload, reader.name)
        if arguments:
            chosen = with_arguments(chosen, arguments.by_position())
        workload = args = arguments = None
    definitions = Definitions(workload, arguments)
    records = best_fits(chosen, target, each_device=True)
    files: dict[str, bytes] = {}
    exported = []
    for each, name in zip(records, _names(records)):
        if error := each.result.error:
            raise CheckError(f"record {each.number} failed as {error.label}, so it is not exported")
        device = device_for_task(each.task, target, DeviceUse.NEVER)
        if target or workload or not each.link:
            for verdict in verify(
                log, record=each.number, workload=workload, args=args, target=target
            ):
                if verdict.reason:
                    raise CheckError(f"record {each.number} is not exported: {verdict.reason}")
        entry = Entry(name, each.task.title, str(device.target), each.host)
        own = device.export(definitions.dag(each), each.candidate, entry)
        files |= own
        exported.append(Exported(each, name, entry.target, [folder / file for file in own]))
    _write(folder, files)
    return exported


def _names(records: Sequence[Record]) -> list[str]:
    """A workload that is there at several sizes has its arguments in its name."""
    tasks = {record.task.title: record.task for record in records}
    sizes = Counter(task.name for task in tasks.values())
    wanted = (function_name(t.title if sizes[t.name] > 1 else t.name) for t in tasks.values())
    names = dict(zip(tasks, unique_names(wanted)))
    return [names[record.task.title] for record in records]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        for name in files:
            # An object or a library is ours if its header is.
            stem, _, suffix = name.rpartition(".")
            witness = {"o": f"{stem}.h", "so": f"{stem[3:]}.h", "dylib": f"{stem[3:]}.h"}.get(
                suffix, name
            )
            if (folder / name).exists() and not _is_ours(folder / witness):
                raise TunecliError(
                    f"{folder / name} exists and is no earlier export; name another --output"
                )
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).unlink(missing_ok=True)  # A program may have the old library mapped.
            (folder / name).write_bytes(content)
    except OSError as error:
        raise TunecliError(f"cannot write to the folder {folder}: {error.strerror}") from None


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(200)
