"""A model loaded on the CPU. An inference is one native call, which releases the GIL."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tunecli.codegen.model.driver import ARENA_BYTES, BAD_SIZES, RUN, RUN_TIMED, driver_text
from tunecli.codegen.model.kernels import cached_object_code
from tunecli.codegen.model.program import ModelProgram
from tunecli.errors import ArgumentError
from tunecli.ir.index import Var, length_at
from tunecli.models.plan import Plan
from tunecli.runtime.arrays import AnyArray, Array, DeviceArray
from tunecli.runtime.cpu.native import LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.runtime.model.pages import mapped_zeros, release_free_memory
from tunecli.runtime.model.weights import packed_weights
from tunecli.target.cpu import Cpu

_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_int64
_RUN_TYPES = (_POINTER, _POINTER, _POINTER, ctypes.c_int32)


class CpuModel(ModelExecutable):
    def __init__(self, plan: Plan, program: ModelProgram, cpu: Cpu) -> None:
        super().__init__(plan, program)
        kernels = [kernel.compiled for kernel in program.kernels.values()]
        driver = cached_object_code(driver_text(program, cpu.triple), cpu)
        self._code = code = LoadedCode(
            [driver, *(file for kernel in kernels for file in kernel.code)],
            (ARENA_BYTES, RUN, RUN_TIMED),
            sorted({name for kernel in kernels for name in kernel.libraries}),
        )
        self._arena_bytes = ctypes.PYFUNCTYPE(_COUNT, _POINTER)(code.address(ARENA_BYTES))
        self._run = ctypes.CFUNCTYPE(None, *_RUN_TYPES)(code.address(RUN))
        timed = ctypes.CFUNCTYPE(None, *_RUN_TYPES, _COUNT, _COUNT, _POINTER)
        self._run_timed = timed(code.address(RUN_TIMED))
        release_free_memory()
        self._weights = packed_weights(program, plan.constants)
        release_free_memory()
        # Arenas that no call is using. Taking one and putting it back are both atomic, so there is
        # no lock that a fork could leave held.
        self._idle: list[Array] = []

    def arena_bytes(self, sizes: Sequence[int]) -> int:
        size = int(self._arena_bytes(pointer_table(sizes)))
        assert size != BAD_SIZES
        return size

    def run(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> None:
        with self._arena(sizes) as arena:
            self._run(*self._native(arrays, sizes, arena))

    def _timed(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Array:
        times = np.empty((len(self.program.calls) + 1, 2), np.int64)
        with self._arena(sizes) as arena:
            native = self._native(arrays, sizes, arena)
            self._run_timed(*native, 0, len(times) - 1, times.ctypes.data)
        return np.diff(times[:, 0] * 10**9 + times[:, 1]) / 1e9

    def _results(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Iterator[list[Array]]:
        program, values = self.program, dict[Var, int](zip(self.program.sizes, sizes))
        times = np.empty((len(program.calls) + 1, 2), np.int64)
        with self._arena(sizes) as arena:
            memory: dict[object, Array] = {
                **dict(zip(program.arrays, (_on_host(x).reshape(-1) for x in arrays))),
                **{block: arena[at:] for block, at in program.arena.offsets(values)[0].items()},
            }
            for n, (call, versions) in enumerate(program.calls):
                self._run_timed(*self._native(arrays, sizes, arena), n, n + 1, times.ctypes.data)
                results = []
                for tensor, place in zip(call.outputs, versions[0].places[len(call.inputs) :]):
                    shape = [max(length_at(length, values), 0) for length in tensor.lengths]
                    own = memory[place.memory].view(np.uint8)[length_at(place.offset, values) :]
                    results.append(np.ndarray(shape, tensor.dtype.value, own).copy())
                yield results

    def _native(
        self, arrays: Sequence[AnyArray], sizes: Sequence[int], arena: Array
    ) -> tuple[object, ...]:
        table = pointer_table([*map(_on_host, arrays), *sizes])
        threads = min(self.program.threads, THREAD_LIMIT.value)
        return table, self._weights.ctypes.data, arena.ctypes.data, threads

    @contextmanager
    def _arena(self, sizes: Sequence[int]) -> Iterator[Array]:
        needed = self.arena_bytes(sizes)
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = mapped_zeros(needed, "the model's temporaries")
        if arena.size < needed:
            arena = mapped_zeros(max(needed, 2 * arena.size), "the model's temporaries")
        yield arena
        self._idle.append(arena)


def _on_host(array: AnyArray) -> Array:
    if isinstance(array, DeviceArray):
        raise ArgumentError("an array is on the GPU, and the model was compiled for the CPU")
    return array
