"""Writes the kernels of a log to files, for use without Python."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tunecli.api import models
from tunecli.api.checking import verify
from tunecli.api.keywords import command_spelling
from tunecli.api.model_options import refuse_for_model, refuse_without_model, require_log
from tunecli.backends.choice import DeviceUse, device_for_task
from tunecli.backends.fitting import best_fits, for_target, versions_by_workload
from tunecli.dag.graph import unique_names
from tunecli.errors import CheckError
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
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import Inputs


@dataclass(frozen=True)
class Exported:
    """A kernel whose sizes vary has several `versions`, of which `record` is the last."""

    record: Record
    name: str
    target: str
    files: list[Path]
    versions: tuple[Record, ...] = ()


@command_spelling()
def export(
    log: str | Path = "records.json",
    *,
    output: str | Path,
    record: int | None = None,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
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

    With an ONNX model as the `workload`, it writes the whole model with its weights. That is
    checked first, at the `sizes` and on the `inputs`.
    """
    require_log(log)
    if is_model(workload):
        refuse_for_model(record=record, args=args)
        options = TuneOptions(inputs=inputs, rewrites=rewrites, sizes=sizes, precision=precision)
        return [models.export_model(workload, log, Path(output), target, options)]
    refuse_without_model(size=sizes, input=inputs, precision=precision)
    reader, folder = LogReader(log), Path(output)
    chosen = for_target(Selection(record, rewrites=rewrites).of(reader), target, reader.name)
    if isinstance(workload, str) and not (is_source(workload) or split_name(workload)[0].is_file()):
        chosen = required_workload(chosen, workload, reader.name)
        if args is not None:
            chosen = with_arguments(chosen, Arguments.of(args).by_position())
        workload = args = None
    definitions = Definitions(workload, args)
    records = definitions.scheduled(best_fits(chosen, target, each_device=True))
    kernels = versions_by_workload(records, target)
    files: dict[str, bytes] = {}
    exported = []
    for versions, name in zip(kernels, _names([each[-1] for each in kernels])):
        for each in versions:
            if error := each.result.error:
                raise CheckError(
                    f"record {each.number} failed as {error.label}, so it is not exported"
                )
            if target or workload or not each.link:
                (check,) = verify(
                    log, record=each.number, workload=workload, args=args, target=target
                )
                if check.reason:
                    raise CheckError(f"record {each.number} is not exported: {check.reason}")
        last = versions[-1]
        device = device_for_task(last.task, target, DeviceUse.NEVER)
        info = ExportInfo(name, last.task.workload_title, str(device.target), last.host)
        own = device.export([(definitions.dag(each), each.candidate) for each in versions], info)
        files |= own
        paths = [folder / file for file in own]
        exported.append(Exported(last, name, info.target, paths, tuple(versions)))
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
