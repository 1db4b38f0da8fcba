"""The space of a template: its knobs first, and then the usual sketch if it gave no schedule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError
from tunecli.records.record import Candidate, Choices, Variant
from tunecli.schedule.state import State
from tunecli.search.choices import Chooser
from tunecli.search.footprint import Footprints
from tunecli.search.space import Description, Schedule, Space

# The estimate of what cannot run, so that it is tried last, and only to record why.
_NEVER = 1e6
_MOST_OPENINGS = 6


@dataclass(frozen=True)
class Instance:
    """A template's result for `choices`. `schedule` is there if it wrote one itself."""

    variant: Variant
    choices: Choices
    dag: Dag | None = None
    schedule: Candidate | None = None


class Family(Protocol):
    @property
    def samples(self) -> list[Instance]:
        """One for each definition that is known so far; the first is the default."""

    def instantiate(self, chooser: Chooser) -> Instance: ...

    def dag(self, variant: Variant) -> Dag: ...


@dataclass(frozen=True)
class TemplateSpace:
    family: Family
    space_of: Callable[[Dag], Space]

    def required_choices(self) -> list[Choices]:
        """Each definition gets a trial, whatever the estimate thinks of it."""
        return [
            sample.choices | opening
            for sample in self.family.samples[:_MOST_OPENINGS]
            for opening in [{}, *self.space_of(self.family.dag(sample.variant)).required_choices()]
        ]

    def derive(self, chooser: Chooser) -> Schedule:
        instance = self.family.instantiate(chooser)
        if instance.dag is None:
            return self._unscheduled(instance.variant)
        space = self.space_of(instance.dag)
        try:
            made = space.replay(instance.schedule) if instance.schedule else space.derive(chooser)
        except ScheduleError as error:
            return self._unscheduled(Variant.failed(instance.variant.knobs, str(error)))
        return replace(made, variant=instance.variant)

    def replay(self, candidate: Candidate) -> Schedule:
        variant = candidate.variant or self.family.samples[0].variant
        return replace(self.space_of(self.family.dag(variant)).replay(candidate), variant=variant)

    def describe(self, schedule: Schedule) -> Description:
        if not (schedule.variant and schedule.variant.fault):
            try:
                return self.space_of(schedule.state.dag).describe(schedule)
            except ScheduleError:  # It breaks a limit of the device, as building it will say.
                pass
        return Description(_NEVER, [], 0)

    def _unscheduled(self, variant: Variant) -> Schedule:
        dag = self.family.dag(self.family.samples[0].variant)
        return Schedule(Footprints(State(dag)), variant=variant)
