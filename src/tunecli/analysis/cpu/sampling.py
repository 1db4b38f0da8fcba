"""Times a kernel in this process, and samples which of its regions is running.

In a second copy of the kernel each mark stores its region's number, which another thread reads now
and then. That costs the kernel one store for each region, where a clock would cost tens of cycles.
"""

import ctypes
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from random import Random
from threading import Event
from time import monotonic, thread_time
from typing import NamedTuple

import numpy as np

from tunecli.analysis.cpu.regions import MARK_LINE, MarkedKernel
from tunecli.codegen.compiled import Compiled
from tunecli.codegen.llvm import object_code
from tunecli.dag.graph import Dag
from tunecli.libraries.registry import known_libraries
from tunecli.measure.cpu.cold import WeightCopies
from tunecli.measure.cpu.repeat import Arguments, Repeater
from tunecli.reference.values import Array
from tunecli.runtime.arrays import aligned_copy, aligned_zeros
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cpu.native import LoadedCode
from tunecli.target.cpu import Cpu
from tunecli.target.resources import waiting_seconds

_TIMING_SECONDS, _SHORTEST_RUN = 0.15, 500e-6
_DISTURBED = 0.1  # Of a run's time.
_SAMPLES, _LONGEST_SAMPLING = 1000, 1.0
_SAMPLED_RUN, _LONGEST_PAUSE = 0.01, 200e-6
_LEAST_RUNNING = 0.6  # Of the time of sampling. The sampler itself may take some of a core.
_SLOT_BYTES = 128  # Each thread stores into cache lines of its own.
_SLOTS = "tunecli.slots"


class Run(NamedTuple):
    """The mean seconds of some calls, and whether their threads had to wait for a CPU."""

    seconds: float
    is_disturbed: bool


class RunningKernel:
    """A kernel with its arguments."""

    def __init__(
        self, binary: Compiled, dag: Dag, inputs: Sequence[Array], cpu: Cpu, cold_weights: bool
    ) -> None:
        self._binary, self._cpu, self._repeater = binary, cpu, Repeater(cpu)
        self._executable = executable = CpuExecutable(binary, cpu, len(inputs))
        self._arrays = [executable.pack(n, aligned_copy(x)) for n, x in enumerate(inputs)]
        self._arrays += [aligned_zeros([tensor.bytes]) for tensor in dag.outputs]
        self._workspace = aligned_zeros([executable.workspace_bytes])
        words = [*(array.ctypes.data for array in self._arrays), *binary.sizes]
        self._arguments = Arguments(np.array([words], np.uintp))
        if cold_weights and dag.layout_free:
            positions = list(map(dag.inputs.index, dag.layout_free))
            self._arrays = [array.reshape(-1).view(np.uint8) for array in self._arrays]
            self._copies = WeightCopies(positions, cpu.cache_bytes[-1])
            self._arguments = self._copies.arguments(self._arrays, binary.sizes)
        for name in binary.libraries:
            known_libraries()[name].use_threads(cpu.threads)

    def fastest_run(self) -> Run:
        """The first call also pays for the pages of the outputs, and is repeated unless long."""
        best = self._timed_run(1)
        end = monotonic() + (_TIMING_SECONDS if best.seconds < _LONGEST_SAMPLING else 0)
        while monotonic() < end:
            best = min(best, self._timed_run(ceil(_SHORTEST_RUN / best.seconds)))
        return best

    def _timed_run(self, count: int) -> Run:
        waited = waiting_seconds()
        seconds = self._run(self._executable.address, count)
        return Run(seconds, waiting_seconds() - waited > _DISTURBED * seconds * count)

    def samples(self, marked: MarkedKernel, seconds: float) -> tuple[Counter[int], bool]:
        """How often the calling thread was found in each region, by its position, and whether it
        was often stopped, so that many samples fell on one spot. Waiting for the other threads is
        in no region. `seconds` is the time of a call."""
        binary, text = self._binary, _storing_marks(marked.text, self._cpu.threads)
        code = LoadedCode([object_code(text, self._cpu)], [binary.symbol, _SLOTS], binary.libraries)
        slot = ctypes.c_int32.from_address(code.address(_SLOTS))
        seen, done, rng = Counter[int](), Event(), Random(0)

        def watch() -> None:
            while not done.wait(rng.uniform(0, _LONGEST_PAUSE)):
                if number := slot.value:
                    seen[number - 1] += 1

        with ThreadPoolExecutor(1) as pool:
            pool.submit(watch)
            start, used = monotonic(), thread_time()
            try:
                end = start + _LONGEST_SAMPLING
                while monotonic() < end and sum(list(seen.values())) < _SAMPLES:
                    self._run(code.address(binary.symbol), ceil(_SAMPLED_RUN / seconds))
            finally:
                done.set()
        return seen, thread_time() - used < _LEAST_RUNNING * (monotonic() - start)

    def _run(self, address: int, count: int) -> float:
        return self._repeater.seconds(address, self._arguments, self._workspace, count)


def _storing_marks(text: str, threads: int) -> str:
    """Each function finds its thread's slot as it starts, and clears it as it ends."""
    store, slot = "  store volatile i32 {}, ptr %slot", f"[{_SLOT_BYTES} x i8]"
    start = (
        "\nentry:\n  %own = call i32 @omp_get_thread_num()\n"
        f"  %slot = getelementptr {slot}, ptr @{_SLOTS}, i32 %own\n"
    )
    text = MARK_LINE.sub(store.format(r"\1"), text).replace("\nentry:\n", start)
    text = text.replace("  ret void", f"{store.format(0)}\n  ret void")
    if (declaration := "declare i32 @omp_get_thread_num()") not in text:
        text += f"{declaration}\n"
    return f"{text}@{_SLOTS} = hidden global [{threads} x {slot}] zeroinitializer, align 128\n"
