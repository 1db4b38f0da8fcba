"""Runs a workload function under knob values. One with knobs or with a schedule is a template."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from inspect import unwrap
from itertools import islice, zip_longest
from random import Random
from typing import Any

from tunecli.choices import Chooser, Domain, Instance
from tunecli.dag.dimensions import numbering_sizes
from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json, dag_to_json, digest
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.errors import WorkloadError
from tunecli.frontend.knobs import Config, configured
from tunecli.frontend.missing import Missing
from tunecli.frontend.schedule_names import is_schedule
from tunecli.frontend.user_errors import user_errors
from tunecli.records.record import Candidate, Layout, Variant

# Definitions are sampled by changing one knob at a time, and then all at random.
_SINGLE_CHANGES, _RANDOM_DRAWS = 32, 12
_DRAWS_FOR_A_FIRST = 400  # Where the template has ruled all of those out.
_KEPT_DEFINITIONS = 256


class Template:
    """`function` has the workload's arguments bound, and `title` names it in errors. Its graphs are
    fixed at `sizes`, if those are given."""

    def __init__(
        self, function: partial[Any], title: str, sizes: Mapping[str, int] | None = None
    ) -> None:
        self._function, self._title, self._sizes = function, title, sizes
        self._definitions: dict[str, tuple[Json, Dag]] = {}
        self.defining_knobs: set[str] = set()  # The knobs that were seen to change the definition.
        chooser = Chooser()
        self.default = self.instantiate(chooser)
        self._domains = chooser.domains

    def at(self, sizes: Mapping[str, int]) -> Template:
        return Template(self._function, self._title, sizes)

    @property
    def is_plain(self) -> bool:
        return not self.default.variant.knobs and self.default.schedule is None

    def instantiate(self, chooser: Chooser) -> Instance:
        return replace(self.run(Config(chooser)), choices=dict(chooser.made))

    def run(self, config: Config) -> Instance:
        """The instance has no choices."""
        doing = f"in the workload {self._title}"
        try:
            with user_errors(unwrap(self._function.func), doing), configured(config):
                with numbering_sizes():
                    dag, schedule = _unpacked(self._function())
                config.apply_filters()
                dag = fixed_at(dag, self._sizes) if self._sizes else dag
        except WorkloadError as error:
            return Instance(Variant.failed(config.values, str(error)), {})
        data = dag_to_json(dag)
        name = digest(data)
        data, dag = self._interned(name, data, dag)
        return Instance(Variant(name, config.values, data), {}, dag, schedule)

    def dag(self, variant: Variant) -> Dag:
        known = self._definitions.get(variant.digest)
        return known[1] if known else variant.dag()

    @cached_property
    def samples(self) -> list[Instance]:
        found = {self.default.variant.digest: self.default} if self.default.dag else {}
        if self.is_plain:
            return list(found.values())
        rng, default = Random(0), self.default
        singles = [Chooser(default.choices | dict([move])) for move in _changes(self._domains)]
        for chooser in singles + [Chooser({}, rng) for _ in range(_RANDOM_DRAWS)]:
            variant = (instance := self.instantiate(chooser)).variant
            if instance.dag is not None:
                found.setdefault(variant.digest, instance)
                if chooser in singles and default.dag and variant.digest != default.variant.digest:
                    usual = default.variant.knobs
                    changed = (name for name, x in variant.knobs.items() if usual.get(name) != x)
                    self.defining_knobs.add(next(changed, ""))
        return list(found.values()) or self._first_valid(rng)

    def _first_valid(self, rng: Random) -> list[Instance]:
        draws = _DRAWS_FOR_A_FIRST if self._domains else 0
        instances = (self.instantiate(Chooser({}, rng)) for _ in range(draws))
        return list(islice((each for each in instances if each.dag is not None), 1))

    @property
    def digest(self) -> str:
        """A hash of the sampled definitions, whatever their schedules and knob values."""
        digests = sorted(sample.variant.digest for sample in self.samples)
        return digests[0] if len(digests) == 1 else digest({"family": digests})

    def _interned(self, name: str, data: Json, dag: Dag) -> tuple[Json, Dag]:
        """Equal definitions become one object, since the search caches by identity."""
        if name not in self._definitions and len(self._definitions) >= _KEPT_DEFINITIONS:
            del self._definitions[next(iter(self._definitions))]
        return self._definitions.setdefault(name, (data, dag))


def _changes(domains: dict[str, Domain]) -> list[tuple[str, Any]]:
    """The values other than the default, round-robin over the knobs."""
    each = ([(name, option) for option in domain][1:] for name, domain in domains.items())
    return [move for turn in zip_longest(*each) for move in turn if move][:_SINGLE_CHANGES]


def _unpacked(returned: Any) -> tuple[Dag, Candidate | None]:
    match returned:
        case (schedule, list() | tuple() as arguments) if is_schedule(schedule):
            arguments = _tensors(arguments)
            dag = dag_of(arguments)
            usual = Layout.PREPACKED if dag.layout_free else Layout.PLAIN
            layout = usual if schedule.layout is None else schedule.layout
            return dag, Candidate(schedule.steps_for(arguments, dag), layout)
    return dag_of(_tensors(returned) if isinstance(returned, list | tuple) else returned), None


def _tensors(arguments: Sequence[Any]) -> list[Any]:
    """Drops what TVM has and tunecli lacks. Nothing has read it, as that would have raised."""
    return [each for each in arguments if not isinstance(each, Missing)]
