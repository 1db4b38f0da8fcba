"""The space of a template: its knobs first, and then the usual sketch if it gave no schedule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from tunecli.choices import Chooser, Instance
from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError
from tunecli.records.record import Candidate, Choices, Variant
from tunecli.schedule.state import State
from tunecli.search.footprint import Footprints
from tunecli.search.space import Description, Schedule, Space

# The estimate of what cannot run, so that it is tried last, and only to record why.
_INVALID_SECONDS = 1e6
_MOST_REQUIRED_SAMPLES = 6


class TemplateLike(Protocol):
    @property
    def samples(self) -> list[Instance]:
        """One for each definition that is known so far; the first is the default."""

    def instantiate(self, chooser: Chooser) -> Instance: ...

    def dag(self, variant: Variant) -> Dag: ...


@dataclass(frozen=True)
class TemplateSpace:
    template: TemplateLike
    space_of: Callable[[Dag], Space]

    def first_choices(self, deadline: float, effort: float = 1) -> list[Choices]:
        """The template's defaults. Each definition that it samples is measured anyway."""
        return [{}]

    def required_choices(self) -> list[Choices]:
        """Each definition gets a trial, however poor its estimate."""
        return [
            sample.choices | choices
            for sample in self.template.samples[:_MOST_REQUIRED_SAMPLES]
            for choices in [{}, *self._space(sample.variant).required_choices()]
        ]

    def derive(self, chooser: Chooser) -> Schedule:
        instance = self.template.instantiate(chooser)
        if instance.dag is None:
            return self._unscheduled(instance.variant)
        space = self.space_of(instance.dag)
        try:
            made = space.replay(instance.schedule) if instance.schedule else space.derive(chooser)
        except ScheduleError as error:
            return self._unscheduled(Variant.failed(instance.variant.knobs, str(error)))
        return replace(made, variant=instance.variant)

    def replay(self, candidate: Candidate) -> Schedule:
        variant = candidate.variant or self.template.samples[0].variant
        return replace(self._space(variant).replay(candidate), variant=variant)

    def describe(self, schedule: Schedule) -> Description:
        if not (schedule.variant and schedule.variant.fault):
            try:
                return self.space_of(schedule.state.dag).describe(schedule)
            except ScheduleError:  # It breaks a limit of the device, as building it will say.
                pass
        return Description(_INVALID_SECONDS, [], 0)

    def _space(self, variant: Variant) -> Space:
        return self.space_of(self.template.dag(variant))

    def _unscheduled(self, variant: Variant) -> Schedule:
        dag = self.template.dag(self.template.samples[0].variant)
        return Schedule(Footprints(State(dag)), variant=variant)
