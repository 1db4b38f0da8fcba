"""A compiled model as a Python callable."""

from __future__ import annotations

from typing import Any

from tunecli.models.plan import Plan
from tunecli.runtime.arrays import converted_like, is_foreign, new_output
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.runtime.model.signature import Shapes, Signature
from tunecli.runtime.streams import stream_for

_MOST_REMEMBERED = 4096


class Model:
    """Call it with its `inputs`, by position or by name. It returns a new array, or a tuple of them
    for several `outputs`. The `sizes` are read from the inputs' shapes. Several threads may call it
    at once."""

    def __init__(self, plan: Plan, executable: ModelExecutable) -> None:
        self.name, self.executable, self._signature = plan.name, executable, Signature(plan)
        self.inputs, self.outputs = self._signature.inputs, self._signature.outputs
        self.sizes = tuple(size.name for size in plan.sizes)
        self._by_shapes: dict[tuple[tuple[int, ...], ...], Shapes] = {}

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        given = self._signature.in_order(values, named)
        arrays = self._signature.arrays(given, stream_for([], None))
        key = tuple([array.shape for array in arrays])
        if (shapes := self._by_shapes.get(key)) is None:
            if len(self._by_shapes) >= _MOST_REMEMBERED:
                self._by_shapes.clear()
            shapes = self._by_shapes[key] = self._signature.shapes(arrays)
        outputs = [new_output(*each) for each in shapes.outputs]
        self.executable.run([*arrays, *outputs], shapes.sizes)
        for value in filter(is_foreign, given):
            outputs = [converted_like(output, value) for output in outputs]
            break
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
