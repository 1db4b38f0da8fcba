"""Turns the best record of a log into a callable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunecli.api.keywords import command_spelling
from tunecli.api.model_options import refuse_for_model, refuse_precision, require_log
from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for_task
from tunecli.backends.fitting import best_fits, for_target, versions_by_workload
from tunecli.dag.graph import Dag
from tunecli.errors import CheckError, RecordError
from tunecli.frontend.definitions import Arguments, Definitions, is_source
from tunecli.frontend.workload import Function
from tunecli.models.onnx.file import is_model
from tunecli.records.record import ErrorKind, Record
from tunecli.records.selection import (
    Selection,
    of_workload,
    required_workload,
    with_arguments,
    without_backward_passes,
)
from tunecli.runtime.kernel import Kernel
from tunecli.runtime.sizes import Size, SizedKernel
from tunecli.runtime.variable import VariableKernel, Version
from tunecli.stopwatch import Stopwatch
from tunecli.target.cpu import MOST_THREADS
from tunecli.tuning.options import TuneOptions, require_in_range


@command_spelling()
def load(
    log: str | Path = "records.json",
    workload: str | Function | None = None,
    *,
    args: Sequence[Any] | Mapping[str, Any] | None = None,
    record: int | None = None,
    target: str | None = None,
    threads: int | None = None,
    rewrites: bool = True,
    cold_weights: bool = False,
    precision: str | None = None,
) -> Any:
    """The best kernel in a log, compiled for this machine.

    Where the log has several workloads, backward passes aside, `workload` names one. If that was
    tuned at several sizes, `args` may choose one; otherwise each call goes to its arrays' size.
    A workload with `te.var` gives one kernel that takes every value of its sizes.
    For a log from TVM, which holds no definition, `workload` is the function or `FILE.py[:NAME]`;
    for one from AutoTVM, that is its template.
    By default it uses the threads that it was tuned with, within the cores and OMP_NUM_THREADS.
    Without `rewrites`, it passes over records that use one, such as online softmax.
    With `cold_weights`, it prefers the records that were timed so.

    With an ONNX model as the `workload`, it returns a checked `Model`.
    """
    require_in_range("threads", threads, 1, MOST_THREADS)
    require_log(log)
    if is_model(workload):
        # Loading a kernel needs neither of these.
        from tunecli.tuning.model.start_cache import Start
        from tunecli.tuning.model.starting import start_model

        refuse_for_model(record=record, args=args, cold_weights=cold_weights)
        targets = [] if target is None else [target]
        options = TuneOptions(
            targets, log=log, threads=threads, rewrites=rewrites, precision=precision
        )
        return start_model(Start(workload, options, follows_log=True), Stopwatch())
    refuse_precision(precision)
    defines = is_source(workload)
    records = for_target(Selection(record, rewrites=rewrites).of_log(log), target, str(log))
    records = without_backward_passes(records) if workload is None else records
    definitions = Definitions(workload if defines else None)
    name = definitions.name if defines else workload
    named = of_workload(records, name) if defines else required_workload(records, name, str(log))
    fitting = named or records
    if named and args is not None:
        fitting = with_arguments(named, Arguments.of(args).by_position())
    elif args is not None:
        definitions = Definitions(workload, args)
    chosen = definitions.scheduled(best_fits(fitting, target, False, threads, cold_weights))
    if len({each.task.name for each in chosen}) > 1:
        titles = ", ".join(each.task.title for each in chosen)
        raise RecordError(f"{log} has several workloads ({titles}); choose with workload=")
    device = DeviceOptions(threads, DeviceUse.IF_PRESENT, cold_weights=cold_weights)
    sizes = []
    for versions in versions_by_workload(chosen, target, device):
        dags = list(map(definitions.dag, versions))
        build = KernelSource(versions, dags, target, threads, Path(log).absolute())
        sizes.append(Size(versions[0].task.workload_title, dags[0].general, build))
    return sizes[0].compile() if len(sizes) == 1 else SizedKernel(chosen[0].task.name, sizes)


@dataclass(frozen=True)
class KernelSource:
    """What a kernel was compiled from. Calling it compiles the kernel again."""

    records: Sequence[Record]
    dags: Sequence[Dag]
    target: str | None
    threads: int | None
    log: Path | None

    def __call__(self) -> Kernel:
        return kernel_of(self.records, self.dags, self.target, self.threads, self.log)


def kernel_of(
    records: Sequence[Record],
    dags: Sequence[Dag],
    target: str | None = None,
    threads: int | None = None,
    log: str | Path | None = None,
) -> Kernel:
    """Of one record, or of the versions of a workload whose sizes vary. `log` is where its backward
    pass is looked for."""
    versions = []
    for record, dag in zip(records, dags):
        if record.result.error is ErrorKind.WRONG_ANSWER:
            raise CheckError(f"record {record.number} gave a wrong answer: {record.result.message}")
        device = device_for_task(record.task, target, threads=threads)
        versions.append(Version(dag, device.executable(dag, record.candidate)))
    name = records[0].task.name
    source = KernelSource(records, dags, target, threads, Path(log).absolute() if log else None)
    if dags[0].origin:
        return VariableKernel(name, versions, source)
    return Kernel(name, dags[0], versions[0].executable, source=source)
