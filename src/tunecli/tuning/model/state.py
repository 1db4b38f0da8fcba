"""What the parts of a model's tuning run share."""

from collections.abc import Sequence

from tunecli.records.record import Candidate, Record, Task
from tunecli.records.steps import rewrites_of
from tunecli.records.summary import summarise
from tunecli.records.writer import LogWriter
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.first_choices import FirstChoice, starting_candidates
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.recording import TaskLog
from tunecli.tuning.model.report import ModelObserver, ModelReport
from tunecli.tuning.model.tasks import LayerTask, schedules_of
from tunecli.tuning.reports import TaskReport
from tunecli.tuning.run import host_of


class RunState:
    """`logs` has the tasks that are to be tuned, and `known` the best records of all in the log.
    `first` has the schedules that the run begins with, of which `choices` are not from the log."""

    def __init__(
        self,
        job: ModelJob,
        tuned: Sequence[LayerTask],
        log: LogWriter,
        observer: ModelObserver,
        stopwatch: Stopwatch,
    ) -> None:
        self.job, self.observer, self.stopwatch = job, observer, stopwatch
        self.reports = {
            task: TaskReport(task.definition, job.device, best=job.logged.get(task))
            for task in sorted(job.tasks, key=lambda task: task.definition.dag.values)
        }
        by_layer = {layer: list[TaskReport]() for layer in job.plan.layers}
        for task, report in self.reports.items():
            by_layer[task.layer].append(report)
        self.report = ModelReport(job.plan, job.device, job.points, by_layer)
        earlier: dict[Task, list[Record]] = {}
        usable = [
            x for x in log.records if job.options.rewrites or not rewrites_of(x.candidate.steps)
        ]
        for record in usable:
            earlier.setdefault(record.task, []).append(record)
        self.host = host_of(job.options)
        self.logs = {
            task: TaskLog(report, earlier.get(report.task, ()), log, observer, self.host)
            for task in tuned
            for report in [self.reports[task]]
        }
        self.known = [x for summary in summarise(usable) for x in summary.ranked()[:2]]
        self.choices: dict[LayerTask, FirstChoice] = {}
        self.first: dict[LayerTask, Candidate] = {}

    def begin_with(self, choices: dict[LayerTask, FirstChoice]) -> None:
        self.choices, self.first = choices, starting_candidates(self.job, choices)
        for task, choice in choices.items():
            self.reports[task].best, self.reports[task].accuracy = None, choice.accuracy
        self.report.schedules = schedules_of(self.first)

    def replace_report(self, task: LayerTask, report: TaskReport) -> None:
        """With that of another search, which may have found no kernel."""
        old, own = self.reports[task], self.report.tasks[task.layer]
        report.best, report.accuracy = report.best or old.best, report.accuracy or old.accuracy
        report.resumed = old.resumed  # This run's own estimates do not count.
        own[:] = [report if each is old else each for each in own]
        self.reports[task] = self.logs[task].report = report

    def best_candidates(self) -> dict[LayerTask, Candidate]:
        best = {task: x.best.candidate for task, x in self.reports.items() if x.best}
        return self.first | best
