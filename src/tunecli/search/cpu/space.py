"""The schedules of one definition on one CPU."""

from __future__ import annotations

from dataclasses import dataclass

from tunecli.dag.graph import Dag
from tunecli.records.record import Candidate, Layout
from tunecli.search.choices import Chooser
from tunecli.search.cpu.estimate import describe
from tunecli.search.cpu.sketch import Sketch, prepacked_inputs
from tunecli.search.space import Description, Schedule, replayed
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class CpuSpace:
    dag: Dag
    cpu: Cpu

    def derive(self, chooser: Chooser) -> Schedule:
        return Sketch(self.dag, self.cpu, chooser).derive()

    def replay(self, candidate: Candidate) -> Schedule:
        return replayed(self.dag, candidate)

    def describe(self, schedule: Schedule) -> Description:
        footprints, plain = schedule.footprints, schedule.layout is Layout.PLAIN
        return describe(
            footprints, self.cpu, frozenset() if plain else prepacked_inputs(footprints)
        )
