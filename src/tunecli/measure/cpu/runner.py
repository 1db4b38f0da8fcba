"""Runs binaries in the process of the runner itself."""

from __future__ import annotations

import ctypes
from time import perf_counter

import numpy as np

from tunecli.codegen.build import Binary, object_code
from tunecli.measure.runner import Run, Runner
from tunecli.reference.case import Case
from tunecli.runtime.arrays import Array, aligned_copy, aligned_zeros
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cpu.native import Library, pointer_table
from tunecli.target.cpu import Cpu

# Calls a kernel several times over, since one call from Python costs more than a small kernel.
_REPEAT = """
define void @repeat(ptr %kernel, ptr %arguments, ptr %workspace, i32 %threads, i64 %count) {
entry:
  br label %again
again:
  %left = phi i64 [%count, %entry], [%next, %again]
  call void %kernel(ptr %arguments, ptr %workspace, i32 %threads)
  %next = sub i64 %left, 1
  %more = icmp ne i64 %next, 0
  br i1 %more, label %again, label %done
done:
  ret void
}
"""
_Repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int32, ctypes.c_int64)


class CpuRunner(Runner[Binary]):
    def __init__(self, case: Case, cpu: Cpu) -> None:
        super().__init__(case)
        self._cpu, self._threads = cpu, cpu.threads
        self._inputs = [aligned_copy(array) for array in case.inputs]
        self._poison = [expected.poison() for expected in case.expected]
        self._outputs = [aligned_copy(array) for array in self._poison]
        self._library = Library(object_code(_REPEAT, cpu))
        self._repeat = _Repeat(self._library.address("repeat"))

    def outputs(self) -> list[Array]:
        return self._outputs

    def restore_inputs(self) -> None:
        for array, original in zip(self._inputs, self.case.inputs):
            array[...] = original

    def load(self, binary: Binary) -> Run:
        for output, poison in zip(self._outputs, self._poison):
            output[...] = poison
        executable = CpuExecutable(binary, self._cpu, len(self._inputs))
        workspace = aligned_zeros([executable.workspace_bytes])
        workspace.fill(np.iinfo(np.uint8).max)  # NaN in every float type.
        arrays: list[Array] = [executable.pack(n, a) for n, a in enumerate(self._inputs)]
        arrays += self._outputs
        table = pointer_table(arrays)

        def run(count: int, _alive: object = arrays) -> float:
            arguments = executable.address, table, workspace.ctypes.data, self._threads, count
            start = perf_counter()
            self._repeat(*arguments)
            return (perf_counter() - start) / count

        return run
