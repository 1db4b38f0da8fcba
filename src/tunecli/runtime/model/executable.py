"""What is common to a model's executables on all devices."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tunecli.codegen.model.program import ModelProgram
from tunecli.dag.serial import digest
from tunecli.ir.printer import format_length
from tunecli.models.plan import LayerCall
from tunecli.runtime.arrays import AnyArray, Array, new_output
from tunecli.runtime.model.signature import ModelSignature
from tunecli.runtime.streams import stream_for

_MOST_RUNS = 1000


class ModelExecutable(ABC):
    """A loaded model with its weights. Several threads may use it at once.

    `arrays` are the inputs and then the outputs. They are C-contiguous and right for the `sizes`,
    which meet the plan's requirements.
    """

    def __init__(self, signature: ModelSignature, program: ModelProgram) -> None:
        self.program, self.signature = program, signature

    @abstractmethod
    def run(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> None: ...

    @abstractmethod
    def _timed(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Array:
        """Runs once, and gives the seconds of each call."""

    @abstractmethod
    def _results(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Iterator[list[Array]]:
        """Makes the calls one by one, and gives copies of the outputs of each."""

    @abstractmethod
    def _weights_on_host(self) -> Array: ...

    def digest(self) -> str:
        """A hash of the calls and the weights. Their packing, and so the schedules, count too."""
        signature, program = self.signature, self.program
        numbers = {
            memory: n for n, memory in enumerate[object]((*program.arrays, *program.weights))
        }
        places = [
            [numbers.setdefault(place.memory, len(numbers)), format_length(place.offset)]
            for linked in program.calls
            for place in linked.versions[0].places
        ]
        return digest(
            {
                "signature": repr((type(self).__name__, signature.inputs, signature.outputs)),
                "layers": [linked.call.layer.key for linked in program.calls],
                "places": places,
                "weights": hashlib.sha256(self._weights_on_host().data).hexdigest(),
            }
        )

    def profile(self, inputs: Mapping[str, Any], seconds: float) -> list[float]:
        """The seconds of each of the plan's calls within whole inferences, which are repeated for
        `seconds`. They are medians, scaled so that their sum is the median of the whole."""
        arrays, sizes = self._arguments(inputs)
        end = time.perf_counter() + seconds
        self._timed(arrays, sizes)  # The first run faults the arena in.
        runs = [self._timed(arrays, sizes)]
        while time.perf_counter() < end and len(runs) < _MOST_RUNS:
            runs.append(self._timed(arrays, sizes))
        each, whole = np.median(runs, axis=0), np.median(np.sum(runs, axis=1))
        return [float(x) for x in each * (whole / each.sum() if each.any() else 1)]

    def trace(self, inputs: Mapping[str, Any]) -> Iterator[tuple[LayerCall, list[Array]]]:
        """Runs the model a call at a time, and gives each with copies of its outputs, in the shapes
        of `call.outputs`."""
        calls = (linked.call for linked in self.program.calls)
        return zip(calls, self._results(*self._arguments(inputs)))

    def _arguments(self, inputs: Mapping[str, Any]) -> tuple[list[AnyArray], tuple[int, ...]]:
        arrays = self.signature.arrays(self.signature.in_order((), inputs), stream_for([], None))
        shapes = self.signature.shapes(arrays)
        outputs = (new_output(x, p.dtype) for x, p in zip(shapes.outputs, self.signature.outputs))
        return [*arrays, *outputs], shapes.sizes
