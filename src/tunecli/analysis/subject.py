"""A record that is being explained, with what the search could have done in its place."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tunecli.analysis.trials import Trials
from tunecli.backends.device import Device
from tunecli.choices import Chooser, every_outcome
from tunecli.dag.graph import Dag
from tunecli.models.layers import is_layer_title
from tunecli.records.record import Record
from tunecli.records.steps import rewrites_of, steps_of
from tunecli.search.cpu.online import ONLINE
from tunecli.search.cpu.rewriting import REWRITTEN


@dataclass(frozen=True)
class Subject:
    """`is_here` says that the record was made for this machine, or is to be run on it."""

    record: Record
    dag: Dag
    device: Device
    trials: Trials
    is_here: bool

    @cached_property
    def _asked(self) -> set[str]:
        """The names of the choices that the sketch asks for."""
        self.device.space(self.dag).derive(chooser := Chooser(self.record.candidate.choices))
        return set(chooser.domains)

    @property
    def _made(self) -> set[str]:
        return set(self.record.candidate.choices or ())

    @property
    def is_from_tvm(self) -> bool:
        return not self.record.link

    @property
    def is_by_hand(self) -> bool:
        """Whether the workload itself gave the schedule."""
        return bool(self.record.candidate.variant and self._asked) and not self._asked & self._made

    @property
    def is_layer(self) -> bool:
        """Whether it is a model's."""
        return is_layer_title(self.record.task.workload_title)

    @property
    def had_no_rewrites(self) -> bool:
        """A search with `--no-rewrites` made the sketch's other choices, but none about those."""
        about = {name for name in self._asked if name.endswith((ONLINE, REWRITTEN))}
        return bool(about and self._asked & self._made) and not about & self._made

    @cached_property
    def offered_rewrites(self) -> list[str]:
        space = self.device.space(self.dag)
        states = (space.derive(Chooser(x)).state for x in ({}, *space.required_choices()))
        return rewrites_of(step for state in states for step in steps_of(state))

    def has_schedules(self, count: int) -> bool:
        """Whether the sketch has at least so many."""
        outcomes = every_outcome(self.device.space(self.dag).derive)
        return next(islice(outcomes, count - 1, None), None) is not None
