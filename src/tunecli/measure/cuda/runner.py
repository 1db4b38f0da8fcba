"""Runs binaries on the GPU. After a fault there, this process is of no more use."""

from __future__ import annotations

import numpy as np

from tunecli.codegen.cuda import GpuBinary
from tunecli.measure.cuda.timing import GpuClock
from tunecli.measure.runner import Run, Runner
from tunecli.reference.case import Case
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.driver import Driver
from tunecli.runtime.cuda.executable import Allocation, GpuExecutable


class GpuRunner(Runner[GpuBinary]):
    def __init__(self, case: Case, flushed_bytes: int) -> None:
        super().__init__(case)
        self._context = context = Driver(own_stream=True)
        self._clock = GpuClock(context, flushed_bytes)
        self._poison = [expected.poison() for expected in case.expected]
        self._inputs = [Allocation(context, array.nbytes) for array in case.inputs]
        self._outputs = [Allocation(context, array.nbytes) for array in self._poison]
        self.restore_inputs()

    def restore_inputs(self) -> None:
        for memory, array in zip(self._inputs, self.case.inputs):
            self._context.upload(memory.address, array)

    def outputs(self) -> list[Array]:
        arrays = [np.empty_like(array) for array in self._poison]
        for array, memory in zip(arrays, self._outputs):
            self._context.download(array, memory.address)
        return arrays

    def load(self, binary: GpuBinary) -> Run:
        context = self._context
        executable = GpuExecutable(binary, context, len(self._inputs))
        for memory, poison in zip(self._outputs, self._poison):
            context.upload(memory.address, poison)
        buffers = [memory.address for memory in (*self._inputs, *self._outputs)]
        for position in range(len(buffers), len(binary.buffer_bytes)):
            buffers.append(executable.scratch(position))
            context.fill(buffers[-1], 255, binary.buffer_bytes[position])
        return self._clock.timer(lambda: executable.launch(buffers))
