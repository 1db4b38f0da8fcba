"""What `inspect` shows of a model: the times that a log has for its layers. Nothing is run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from tunecli.backends.choice import DeviceUse
from tunecli.cli.model.layers import LayerTable, roofline_of
from tunecli.cli.model.summary import Field, ModelSummary, describe_layers, logged_numbers
from tunecli.cli.overview import describe_machine
from tunecli.cli.terminal import Terminal
from tunecli.dag.sizes import format_sizes
from tunecli.errors import RecordError
from tunecli.models.plan import Layer
from tunecli.records.history import Survey
from tunecli.records.record import Task
from tunecli.tuning.model.from_log import job_of_records, name_of, warn_of_missing
from tunecli.tuning.model.importing import open_and_import
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.recheck import recorded_profiles
from tunecli.tuning.model.tasks import schedules_of
from tunecli.tuning.options import TuneOptions


@dataclass(frozen=True)
class InspectedModel:
    """The `survey` has only the tasks of the model."""

    job: ModelJob
    survey: Survey

    @staticmethod
    def of(file: str, found: Survey, options: TuneOptions, target: str | None) -> InspectedModel:
        model, log = open_and_import(file, options), found.reader.name
        best = [history.best for history in found.tasks if history.best]
        job = job_of_records(model, best, log, target, options, DeviceUse.NEVER, False)
        if not job.logged:
            raise RecordError(
                f"{log} has no times of {job.plan.name} at {format_sizes(job.points[0])}; "
                "`tunecli replay` measures it at any sizes"
            )
        warn_of_missing(job, log, f"there is no time{' at these sizes' if options.sizes else ''}")
        tasks = {record.task for record in job.logged.values()}
        return InspectedModel(
            job, replace(found, tasks=[x for x in found.tasks if x.task in tasks])
        )

    @cached_property
    def summary(self) -> ModelSummary:
        """The limits can be measured only on the machine that the times are from."""
        job, records = self.job, list(self.job.logged.values())
        task, profiles = records[0].task, recorded_profiles(job)
        is_here = profiles[0].measured and all(
            x.task.machine == job.device.machine for x in records
        )
        roofline = roofline_of(job.plan, job.device) if is_here else None
        schedules = schedules_of({each: record.candidate for each, record in job.logged.items()})
        tables = [LayerTable.of(job.plan, each, schedules, roofline) for each in profiles]
        place = describe_machine(task.machine) if task.machine else task.kind
        return ModelSummary(job.plan, task.target, place, tables, logged_numbers(job))

    @property
    def fields(self) -> list[Field]:
        return [
            *self.summary.time_fields("time, in part" if self.job.missing else "time"),
            ("target", self.summary.target),
            ("kernels", describe_layers(self.job.plan)),
            ("records", f"{self.survey.records:,} in {self.survey.reader.name}"),
        ]

    @property
    def size_options(self) -> list[str]:
        """The words of a command that give the sizes of these times."""
        points = self.job.points
        values = {name: dict.fromkeys(str(x[name]) for x in points) for name in points[0]}
        return [x for name, own in values.items() for x in ("--size", f"{name}={','.join(own)}")]

    def show(self, terminal: Terminal) -> None:
        self.summary.show(terminal, self.fields, most=None)

    @cached_property
    def _layers(self) -> dict[Task, Layer]:
        return {record.task: task.layer for task, record in self.job.logged.items()}

    def title_of(self, task: Task) -> str:
        sizes = f" at {format_sizes(task.sizes)}" if task.sizes else ""
        return name_of(self.job.plan, self._layers[task]) + sizes

    def section_of(self, layer: Layer) -> int | None:
        """The position in the survey of the layer's first task."""
        layers = [self._layers[history.task] for history in self.survey.tasks]
        return layers.index(layer) if layer in layers else None
