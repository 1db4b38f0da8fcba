"""Runs binaries in the process of the runner itself."""

import ctypes
from time import perf_counter, sleep

from tunecli.codegen.compiled import Compiled
from tunecli.codegen.llvm import object_code
from tunecli.libraries.registry import known_libraries
from tunecli.measure.guards import Guarded
from tunecli.measure.runner import Run, Runner
from tunecli.reference.case import Case
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cpu.native import LoadedCode, pointer_table
from tunecli.target.cpu import Cpu
from tunecli.target.resources import memory_bytes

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
# A library's idle threads spin for up to this long, and would slow a kernel that does not use them.
_SPINNING_SECONDS = 0.02
_Repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int32, ctypes.c_int64)


class CpuRunner(Runner[Compiled]):
    def __init__(self, case: Case, cpu: Cpu) -> None:
        super().__init__(case)
        self._cpu, self._memory_bytes = cpu, memory_bytes()
        self._last_libraries: tuple[str, ...] = ()
        self._library = LoadedCode([object_code(_REPEAT, cpu)], ["repeat"])
        self._repeat = _Repeat(self._library.address("repeat"))

    def load(self, binary: Compiled) -> tuple[Run, list[Guarded]]:
        arguments, threads = self.arguments, self._cpu.threads
        executable = CpuExecutable(binary, self._cpu, len(arguments.inputs))
        if executable.workspace_bytes > self._memory_bytes / 2:
            raise MemoryError(
                f"it needs {executable.workspace_bytes / 1e9:.3g} GB of scratch memory, "
                f"and this machine has {self._memory_bytes / 1e9:.3g} GB in all"
            )
        scratch = [Guarded("its scratch memory", executable.workspace_bytes)]
        arrays = [each.array for each in (*arguments.inputs, *arguments.outputs)]
        for n in binary.packers:
            name = f"the packed {arguments.inputs[n].name}"
            scratch.append(Guarded(name, binary.buffer_bytes[n]))
            arrays[n] = executable.pack(n, arrays[n], scratch[-1].array)
        table = pointer_table(arrays)
        for name in binary.libraries:
            known_libraries()[name].use_threads(threads)

        def run(count: int) -> float:
            if binary.libraries != self._last_libraries:
                self._last_libraries = binary.libraries
                sleep(_SPINNING_SECONDS)
            given = executable.address, table, scratch[0].array.ctypes.data, threads, count
            start = perf_counter()
            self._repeat(*given)
            return (perf_counter() - start) / count

        return run, scratch
