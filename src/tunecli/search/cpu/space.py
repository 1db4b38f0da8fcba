"""The schedules of one definition on one CPU."""

from dataclasses import dataclass

from tunecli.choices import Chooser
from tunecli.dag.graph import Dag
from tunecli.dag.ragged import at_mean_lengths
from tunecli.errors import ScheduleError
from tunecli.ir.buffer import Buffer
from tunecli.records.record import Candidate, Choices, Layout
from tunecli.schedule.state import Stage
from tunecli.search.cpu.estimate import StageCost, describe, stage_costs
from tunecli.search.cpu.online import ONLINE
from tunecli.search.cpu.rewriting import AS_WRITTEN, REWRITTEN
from tunecli.search.cpu.sketch import COMPUTED_BY, CpuSketch, prepacked_inputs
from tunecli.search.rollout import Rollout
from tunecli.search.space import Description, Schedule, replayed
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class CpuSpace:
    dag: Dag
    cpu: Cpu
    libraries: tuple[str, ...] = ()
    rewrites: bool = True
    cold_weights: bool = False

    def first_choices(self, deadline: float, effort: float = 1) -> list[Choices]:
        return Rollout(self, deadline, effort).schedules()

    def required_choices(self) -> list[Choices]:
        """Each library on all that it can compute, so that the winner is never slower than it; and
        each rewrite wherever it is offered, since the estimate compares algorithms poorly."""
        self.derive(chooser := Chooser())
        domains = chooser.domains
        names = [name for name in domains if name.endswith(COMPUTED_BY)]
        libraries: list[Choices] = [
            {n: x for n in names if x in domains[n]} for x in self.libraries
        ]
        online: Choices = {name: "yes" for name in domains if name.endswith(ONLINE)}
        sites = [name for name in domains if name.endswith(REWRITTEN)]
        options = dict.fromkeys(x for name in sites for x in domains[name])
        rewrites = [{n: x for n in sites if x in domains[n]} for x in options if x != AS_WRITTEN]
        return [*libraries, *filter(None, [online]), *rewrites]

    def derive(self, chooser: Chooser) -> Schedule:
        return CpuSketch(
            at_mean_lengths(self.dag),
            self.cpu,
            chooser,
            self.libraries,
            self.rewrites,
            self.cold_weights,
        ).derive()

    def replay(self, candidate: Candidate) -> Schedule:
        schedule = replayed(at_mean_lengths(self.dag), candidate, self.rewrites)
        for stage in schedule.state.stages:
            if stage.library and stage.library not in self.libraries:
                raise ScheduleError(f"it calls {stage.library}, which is not among the targets")
        return schedule

    def describe(self, schedule: Schedule) -> Description:
        return describe(schedule.footprints, self.cpu, _prepacked(schedule), self.cold_weights)

    def stage_costs(self, schedule: Schedule) -> dict[Stage, StageCost]:
        return stage_costs(schedule.footprints, self.cpu, _prepacked(schedule), self.cold_weights)


def _prepacked(schedule: Schedule) -> frozenset[Buffer]:
    return frozenset() if schedule.layout is Layout.PLAIN else prepacked_inputs(schedule.footprints)
