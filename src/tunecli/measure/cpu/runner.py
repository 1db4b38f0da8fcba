"""Runs binaries in the process of the runner itself."""

import itertools
from collections.abc import Sequence
from functools import cache
from time import sleep

import numpy as np

from tunecli.codegen.compiled import Compiled
from tunecli.libraries.registry import known_libraries
from tunecli.measure.cpu.cold import WeightCopies
from tunecli.measure.cpu.repeat import Arguments, Repeater
from tunecli.measure.guards import Guarded
from tunecli.measure.runner import Run, Runner
from tunecli.reference.case import Case
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.target.cpu import Cpu
from tunecli.target.resources import memory_bytes

# A library's idle threads spin for up to this long, and would slow a kernel that does not use them.
_SPINNING_SECONDS = 0.02
_repeater = cache(Repeater)


class CpuRunner(Runner[Compiled]):
    def __init__(self, case: Case, cpu: Cpu, cold: Sequence[int] = ()) -> None:
        """The inputs at the positions in `cold` are timed from outside the caches."""
        super().__init__(case)
        self._cpu, self._memory_bytes, self._repeater = cpu, memory_bytes(), _repeater(cpu)
        self._last_libraries: tuple[str, ...] = ()
        self._copies = WeightCopies(cold, cpu.cache_bytes[-1]) if cold else None
        self.first_run_differs = bool(cold)

    def load(self, binary: Compiled) -> tuple[Run, list[Guarded]]:
        arguments, threads, binary = self.arguments, self._cpu.threads, binary.at(self.case.sizes)
        code = LoadedCode(binary.code, [binary.symbol, *binary.packers.values()], binary.libraries)
        workspace_bytes = binary.workspace.bytes(threads)
        if workspace_bytes > self._memory_bytes / 2:
            raise MemoryError(
                f"it needs {workspace_bytes / 1e9:.3g} GB of scratch memory, "
                f"and this machine has {self._memory_bytes / 1e9:.3g} GB in all"
            )
        scratch = [Guarded("its scratch memory", workspace_bytes)]
        arrays = [each.array for each in (*arguments.inputs, *arguments.outputs)]
        for n, symbol in binary.packers.items():
            name = f"the packed {arguments.inputs[n].name}"
            scratch.append(Guarded(name, binary.buffer_bytes[n]))
            table, arrays[n] = pointer_table([arrays[n], scratch[-1].array]), scratch[-1].array
            KernelFunction(code.address(symbol))(table, None, threads)
        guarded = Arguments(np.array([[*(x.ctypes.data for x in arrays), *binary.sizes]], np.uintp))
        runs = itertools.count()
        for name in binary.libraries:
            known_libraries()[name].use_threads(threads)

        def run(count: int) -> float:
            if binary.libraries != self._last_libraries:
                self._last_libraries = binary.libraries
                sleep(_SPINNING_SECONDS)
            # The first run is the one that is checked.
            given = (
                self._copies.arguments(arrays, binary.sizes)
                if next(runs) and self._copies
                else guarded
            )
            address = code.address(binary.symbol)
            return self._repeater.seconds(address, given, scratch[0].array, count)

        return run, scratch
