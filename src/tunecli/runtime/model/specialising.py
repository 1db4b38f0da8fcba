"""A model whose shapes depend on the values of some of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np

from tunecli.runtime.arrays import Array, host_view
from tunecli.runtime.function import in_order, untraced
from tunecli.runtime.model.model import Model

_MOST_REMEMBERED = 16

# Compiles for the values of inputs, and also gives the names of those that it went by.
Specialise = Callable[[Mapping[str, Array]], tuple[Model, Sequence[str]]]


class SpecialisingModel:
    """It is called like a `Model`, and compiles one whenever those inputs have new values."""

    def __init__(self, name: str, input_names: Sequence[str], specialise: Specialise) -> None:
        self.name, self._names, self._specialise = name, tuple(input_names), specialise
        self._models: list[tuple[dict[str, Array], Model]] = []  # The last used is first.
        self._lock = Lock()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        given = in_order(self.name, self._names, values, named)
        return untraced(self._model_for)(given)(*given)

    def _model_for(self, values: Sequence[Any]) -> Model:
        given = {name: host_view(value, name) for name, value in zip(self._names, values)}
        with self._lock:
            fitting = (each for each in self._models if _agree(each[0], given))
            entry = next(fitting, None) or self._compiled(given)
            others = [each for each in self._models if each is not entry]
            self._models = [entry, *others[: _MOST_REMEMBERED - 1]]
        return entry[1]

    def _compiled(self, given: Mapping[str, Any]) -> tuple[dict[str, Array], Model]:
        arrays = {name: np.asarray(value) for name, value in given.items()}
        model, names = self._specialise(arrays)
        return {name: arrays[name].copy() for name in names}, model


def _agree(known: Mapping[str, Array], given: Mapping[str, Any]) -> bool:
    return all(np.array_equal(array, given[name]) for name, array in known.items())
