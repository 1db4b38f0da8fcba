"""A compiled model as a Python callable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tunecli.runtime.arrays import (
    AnyArray,
    converted_like,
    empty_on_gpu,
    is_foreign,
    is_on_gpu,
    output_array,
)
from tunecli.runtime.function import ArrayFunction, ShapeRules, one_or_all
from tunecli.runtime.kernel import format_parameters
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.runtime.model.outputs import OutputPool
from tunecli.runtime.model.signature import Shapes
from tunecli.runtime.streams import stream_for

_MOST_REMEMBERED = 256


class Model(ArrayFunction):
    """Call it with its `inputs`, by position or by name. It returns a new array, or a tuple of them
    for several `outputs`. The `sizes` are read from the inputs' shapes. Several threads may call it
    at once."""

    def __init__(self, executable: ModelExecutable) -> None:
        self.executable, self._signature = executable, (signature := executable.signature)
        self.name, self.inputs, self.outputs = signature.name, signature.inputs, signature.outputs
        self.sizes = tuple(size.name for size in signature.sizes)
        self._pools = [OutputPool(output.dtype) for output in self.outputs]
        # By the shapes and types of inputs that have passed the checks.
        self._known: dict[tuple[object, ...], Shapes] = {}
        self._add_to_loaded()

    def __repr__(self) -> str:
        inputs, outputs = map(format_parameters, (self.inputs, self.outputs))
        return f"<model {self.name}({inputs}) -> {outputs}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"the model {self.name} cannot be pickled; call tunecli.compile in each process"
        )

    def shape_rules(self) -> ShapeRules:
        return self._signature.shape_rules()

    def digest(self) -> str:
        return self.executable.digest()

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        given = self._signature.in_order(values, named)
        if given and type(given[0]) is np.ndarray:
            forms = [
                type(x) is np.ndarray and x.flags.c_contiguous and (x.shape, x.dtype) for x in given
            ]
            if shapes := self._known.get(tuple(forms)):
                outputs = list(map(OutputPool.new, self._pools, shapes.outputs))
                self.executable.run(given + outputs, shapes.sizes)
                return one_or_all(outputs)
        return self._call(tuple(given), None, {})

    def call_untracked(self, values: tuple[Any, ...], out: None, named: dict[str, Any]) -> Any:
        return one_or_all(self._general_call(self._signature.in_order(values, named)))

    def _general_call(self, given: Sequence[Any]) -> list[Any]:
        """The outputs are of the library of an input that is not numpy's, if there is one."""
        on_gpu = list(filter(is_on_gpu, given))
        arrays = self._signature.arrays(given, stream := stream_for(on_gpu))
        shapes = self._shapes(arrays)
        if on_gpu:
            outputs = [
                empty_on_gpu(on_gpu[0], x, p.dtype) for x, p in zip(shapes.outputs, self.outputs)
            ]
            arrays += [output_array(x, p.name, stream) for x, p in zip(outputs, self.outputs)]
            self.executable.run(arrays, shapes.sizes)
            return outputs
        outputs = list(map(OutputPool.new, self._pools, shapes.outputs))
        self.executable.run(arrays + outputs, shapes.sizes)
        foreign = list(filter(is_foreign, given))
        return [converted_like(x, foreign[0]) for x in outputs] if foreign else outputs

    def _shapes(self, arrays: Sequence[AnyArray]) -> Shapes:
        forms = tuple([(array.shape, array.dtype) for array in arrays])
        if (shapes := self._known.get(forms)) is None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            shapes = self._known[forms] = self._signature.shapes(arrays)
        return shapes
