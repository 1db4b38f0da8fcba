"""Writes the kernels of a log to files, for use without Python."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunecli.api import models
from tunecli.api.keywords import command_spelling
from tunecli.api.model_options import refuse_for_model, refuse_without_model, require_log
from tunecli.dag.graph import unique_names
from tunecli.errors import warn
from tunecli.exporters.folder import write_files
from tunecli.exporters.names import ExportInfo, function_name
from tunecli.frontend.definitions import Args, Arguments, Definitions, is_source
from tunecli.frontend.loader import split_name
from tunecli.frontend.tuned_sizes import SizeValues
from tunecli.frontend.workload import Function
from tunecli.models.onnx.file import is_model
from tunecli.records.reader import LogReader
from tunecli.records.record import Record
from tunecli.records.selection import Selection, required_workload, with_arguments
from tunecli.tuning.exporting.kernels import KernelVersion, VersionChooser
from tunecli.tuning.exporting.targets import requested_targets
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import Inputs


@dataclass(frozen=True)
class Exported:
    """`target` is that of the first of the `targets`. Where its sizes vary it has several
    `versions`, of which `record` is the last."""

    record: Record
    name: str
    target: str
    files: list[Path]
    versions: tuple[Record, ...] = ()
    targets: Sequence[KernelVersion] = field(default=(), repr=False)


@command_spelling()
def export(
    log: str | Path = "records.json",
    *,
    output: str | Path,
    record: int | None = None,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | Sequence[str] | None = None,
    rewrites: bool = True,
    sizes: SizeValues | None = None,
    inputs: Inputs | None = None,
    precision: str | None = None,
) -> list[Exported] | list[models.ExportedModel]:
    """Writes the best kernel of each workload and device into the folder `output`.

    `workload` is the name of one, at the size that `args` choose, or else defines those of a log
    from TVM. A kernel that tunecli has not checked for this target, as with `target` or such a
    log, is checked first. The only files that are replaced are those of an earlier export.
    Without `rewrites`, it passes over records that use one, such as online softmax.

    An export for C has a version for each CPU in `target`, or by default for each that the log was
    tuned for, and runs the best one that it can.

    With an ONNX model as the `workload`, it writes the whole model with its weights. That is
    checked first, at the `sizes` and on the `inputs`.
    """
    require_log(log)
    targets = requested_targets(target)
    if is_model(workload):
        refuse_for_model(record=record, args=args)
        options = TuneOptions(inputs=inputs, rewrites=rewrites, sizes=sizes, precision=precision)
        return [models.export_model(workload, log, Path(output), targets, options)]
    refuse_without_model(size=sizes, input=inputs, precision=precision)
    reader, folder = LogReader(log), Path(output)
    best = Selection(record, rewrites=rewrites).of(reader)
    if isinstance(workload, str) and not (is_source(workload) or split_name(workload)[0].is_file()):
        best = required_workload(best, workload, reader.name)
        if args is not None:
            best = with_arguments(best, Arguments.of(args).by_position())
        workload = args = None
    definitions = Definitions(workload, args)
    chooser = VersionChooser(definitions, record is not None, bool(workload), rewrites)
    kernels = chooser.kernels(best, targets, reader.name)
    if workload or targets:
        for message in reader.warnings():
            warn(message)
        definitions.warn_of_defining_knobs()
    files: dict[str, bytes] = {}
    exported = []
    for versions, name in zip(kernels, _names([each[0].records[-1] for each in kernels])):
        (device, schedules), *others = [
            (each.device, [(definitions.dag(x), x.candidate) for x in each.records])
            for each in versions
        ]
        *_, last = records = tuple(versions[0].records)
        info = ExportInfo(name, last.task.workload_title, str(device.target), last.host)
        files |= (own := device.export(schedules, info, others))
        paths = [folder / file for file in own]
        exported.append(Exported(last, name, info.target, paths, records, versions))
    write_files(folder, files)
    return exported


def _names(records: Sequence[Record]) -> list[str]:
    """A workload that is there at several sizes has its arguments in its name."""
    tasks = {record.task.workload_title: record.task for record in records}
    sizes = Counter(task.name for task in tasks.values())
    wanted = (
        function_name(t.workload_title if sizes[t.name] > 1 else t.name) for t in tasks.values()
    )
    names = dict(zip(tasks, unique_names(wanted)))
    return [names[record.task.workload_title] for record in records]
