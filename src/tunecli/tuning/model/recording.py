"""Keeps the log and the report of one task of a model in step."""

from collections.abc import Sequence
from dataclasses import replace
from time import time

from tunecli.records.record import Candidate, Record, Result, Retiming
from tunecli.records.writer import LogWriter
from tunecli.tuning.reports import Observer, TaskReport


class TaskLog:
    """`earlier` are the task's records from before this run."""

    def __init__(
        self,
        report: TaskReport,
        earlier: Sequence[Record],
        log: LogWriter,
        observer: Observer,
        host: str,
    ) -> None:
        self.report, self.earlier, self._log, self._observer = report, earlier, log, observer
        self._prototype = Record(
            report.task, Candidate([]), Result([]), report.device.hardware, host
        )
        report.resumed = len(earlier)

    def add(self, candidate: Candidate, result: Result) -> Record:
        self._log.append(record := replace(self._prototype, candidate=candidate, result=result))
        return record

    def add_trial(self, candidate: Candidate, result: Result) -> Record:
        self.report.count(record := self.add(candidate, result))
        self._observer.measured(self.report, record)
        return record

    def timed(self, candidate: Candidate, seconds: float) -> Record:
        """The task's best record if that is a timing of the candidate, and else a new one."""
        best = self.report.best
        is_own = best and best.seconds and best.task == self.report.task
        if best and is_own and best.candidate.identity == candidate.identity:
            return best
        return self.add(candidate, Result([seconds], timestamp=time()))

    def settle(self, winner: Record, seconds: float) -> None:
        """Makes the record the best of its task, whatever the earlier timings of others were."""
        self._log.retime(self.report.task, [(winner, Retiming([seconds], time(), is_final=True))])
        self.report.best = winner
