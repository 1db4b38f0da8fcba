"""Gives a template the knob values of an AutoTVM record, by name.

As in AutoTVM, a value is used even if the template no longer lists it. It must be of the kind and
the length that the template defines.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from tunecli.choices import Chooser
from tunecli.errors import WorkloadError, warn
from tunecli.frontend.knobs import Config, as_json
from tunecli.records.knobs import Knob, KnobKind, LoggedConfig
from tunecli.target.target import suggestion

_DEFINED_BY: dict[str, str] = {
    KnobKind.SPLIT: "define_split",
    KnobKind.REORDER: "define_reorder",
    KnobKind.ANNOTATE: "define_annotate",
    KnobKind.OTHER: "define_knob",
}


class ReplayedConfig(Config):
    """`mismatch` says how the template's knobs differ from the record's, if they do."""

    def __init__(self, logged: LoggedConfig) -> None:
        super().__init__(Chooser())
        self._knobs = {knob.name: knob for knob in logged.knobs}
        self.template_key, self.mismatch = logged.template_key, ""

    def apply_filters(self) -> None:
        """They narrow a search, and do not apply to values from a log."""

    def _choose_value(self, name: str, candidates: Iterable[Any]) -> Any:
        """The template's own object where there is one, since JSON has no tuples."""
        text = json.dumps(value := self._knob(name, KnobKind.OTHER).value)
        for candidate in candidates:
            if as_json(candidate) == text:
                return candidate
        warn(f"the template does not list {text} for the knob {name!r}; it is used all the same")
        return value

    def _choose_split(self, name: str, pieces: int, sizes: Iterable[list[int]]) -> list[int]:
        knob = self._knob(name, KnobKind.SPLIT)
        if not (knob.is_split and len(knob.value) == pieces):
            self._refuse_value(knob, f"a split into {pieces} loops")
        return list(knob.value)

    def _choose_order(self, name: str, count: int, orders: Sequence[Sequence[int]]) -> list[int]:
        knob = self._knob(name, KnobKind.REORDER)
        fits = knob.is_reorder and len(knob.value) in {count, *map(len, orders)}
        if not (fits and all(axis < count for axis in knob.value)):
            self._refuse_value(knob, f"an order of {count} loops")
        return list(knob.value)

    def _choose_permutation(self, name: str, count: int, moving: range) -> list[int]:
        return self._choose_order(name, count, ())

    def _choose_marks(self, name: str, count: int, marks: Iterable[Sequence[Any]]) -> list[Any]:
        knob, example = self._knob(name, KnobKind.ANNOTATE), next(iter(marks), ())
        if example and isinstance(example[0], int):
            fits = knob.is_cache_location and all(0 <= at < count for at in knob.value)
            wanted = f"{len(example)} positions among {count} loops"
        else:
            fits, wanted = knob.is_annotation, f"an annotation of {count} loops"
        if not (fits and len(knob.value) == len(example)):
            self._refuse_value(knob, wanted)
        return list(knob.value)

    def _knob(self, name: str, kind: KnobKind) -> Knob:
        knob = self._knobs.get(name)
        if knob is None:
            unused = [other for other in self._knobs if other not in self]
            others = suggestion(name, unused) or f"; it has {', '.join(self._knobs) or 'none'}"
            self._refuse(f"the template defines the knob {name!r}, which the record lacks{others}")
        if knob.kind != kind:
            logged = _DEFINED_BY.get(knob.kind, f"the unknown kind {knob.kind!r}")
            self._refuse(
                f"the knob {name!r} is from {_DEFINED_BY[kind]} in the template, "
                f"and from {logged} in the record"
            )
        return knob

    def _refuse_value(self, knob: Knob, wanted: str) -> NoReturn:
        self._refuse(
            f"the knob {knob.name!r} is {wanted} in the template, "
            f"and {json.dumps(knob.value)[:100]} in the record"
        )

    def _refuse(self, mismatch: str) -> NoReturn:
        self.mismatch = mismatch
        raise WorkloadError(mismatch)
