"""The schedules of one definition on one GPU."""

from dataclasses import dataclass

from tunecli.choices import Chooser
from tunecli.dag.graph import Dag
from tunecli.dag.ragged import at_mean_lengths
from tunecli.records.record import Candidate, Choices
from tunecli.search.cuda.estimate import describe
from tunecli.search.cuda.sketch import GpuSketch
from tunecli.search.space import Description, Schedule, replayed
from tunecli.target.gpu import Gpu


@dataclass(frozen=True)
class GpuSpace:
    dag: Dag
    gpu: Gpu
    rewrites: bool = True

    def first_choices(self, deadline: float, effort: float = 1) -> list[Choices]:
        return [{}]

    def required_choices(self) -> list[Choices]:
        return []

    def derive(self, chooser: Chooser) -> Schedule:
        return GpuSketch(at_mean_lengths(self.dag), self.gpu, chooser, self.rewrites).derive()

    def replay(self, candidate: Candidate) -> Schedule:
        return replayed(at_mean_lengths(self.dag), candidate, self.rewrites)

    def describe(self, schedule: Schedule) -> Description:
        return describe(schedule.footprints, self.gpu)
