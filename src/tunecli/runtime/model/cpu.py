"""A model loaded on the CPU. An inference is one native call, which releases the GIL."""

import ctypes
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from tunecli.codegen.model.driver import ARENA_BYTES, BAD_SIZES, RUN, RUN_TIMED
from tunecli.errors import ArgumentError
from tunecli.ir.index import Var, length_at
from tunecli.runtime.arrays import AnyArray, Array, DeviceArray
from tunecli.runtime.cpu.native import LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import threads_for_call
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.runtime.model.image import ModelImage
from tunecli.runtime.model.pages import mapped_zeros
from tunecli.runtime.model.signature import shape_at
from tunecli.runtime.model.weights import packed_weights

_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_int64
_RUN_TYPES = (_POINTER, _POINTER, _POINTER, ctypes.c_int32)


class _Arena:
    """It is large enough for `sizes`."""

    def __init__(self, size: int) -> None:
        self.memory = mapped_zeros(size, "the model's temporaries")
        self.address = self.memory.ctypes.data
        self.sizes: tuple[int, ...] | None = None


class CpuModel(ModelExecutable):
    def __init__(self, image: ModelImage) -> None:
        super().__init__(image.signature, program := image.program)
        kernels = [kernel.compiled for kernel in program.kernels.values()]
        self._code = code = LoadedCode(
            [image.driver, *(file for kernel in kernels for file in kernel.code)],
            (ARENA_BYTES, RUN, RUN_TIMED),
            sorted({name for kernel in kernels for name in kernel.libraries}),
        )
        self._arena_bytes = ctypes.PYFUNCTYPE(_COUNT, _POINTER)(code.address(ARENA_BYTES))
        self._run = ctypes.CFUNCTYPE(None, *_RUN_TYPES)(code.address(RUN))
        timed = ctypes.CFUNCTYPE(None, *_RUN_TYPES, _COUNT, _COUNT, _POINTER)
        self._run_timed = timed(code.address(RUN_TIMED))
        self._weights = packed_weights(program, image.constants)
        self._weights_address = self._weights.ctypes.data
        self._pack_words = struct.Struct(f"{len(program.arrays) + len(program.sizes)}Q").pack
        # Arenas that no call is using. Taking one and putting it back are both atomic, so there is
        # no lock that a fork could leave held.
        self._idle: list[_Arena] = []

    def arena_bytes(self, sizes: Sequence[int]) -> int:
        size = int(self._arena_bytes(pointer_table(sizes)))
        assert size != BAD_SIZES
        return size

    def run(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> None:
        arena = self._take_arena(sizes)
        self._run(*self._native(arrays, sizes, arena))
        self._idle.append(arena)

    def _weights_on_host(self) -> Array:
        return self._weights

    def _timed(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Array:
        calls, arena = len(self.program.calls), self._take_arena(sizes)
        times = np.empty((calls + 1, 2), np.int64)
        self._run_timed(*self._native(arrays, sizes, arena), 0, calls, times.ctypes.data)
        self._idle.append(arena)
        return np.diff(times[:, 0] * 10**9 + times[:, 1]) / 1e9

    def _results(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Iterator[list[Array]]:
        program, values = self.program, dict[Var, int](zip(self.program.sizes, sizes))
        times, arena = np.empty((len(program.calls) + 1, 2), np.int64), self._take_arena(sizes)
        memory: dict[object, Array] = {
            **{x: _on_host(y).reshape(-1).view(np.uint8) for x, y in zip(program.arrays, arrays)},
            **{block: arena.memory[at:] for block, at in program.arena.offsets(values)[0].items()},
        }
        for n, linked in enumerate(program.calls):
            self._run_timed(*self._native(arrays, sizes, arena), n, n + 1, times.ctypes.data)
            results = []
            for tensor, place in linked.results:
                own = memory[place.memory][length_at(place.offset, values) :]
                results.append(np.ndarray(shape_at(tensor, values), tensor.dtype.value, own).copy())
            yield results
        self._idle.append(arena)

    def _native(
        self, arrays: Sequence[AnyArray], sizes: Sequence[int], arena: _Arena
    ) -> tuple[object, ...]:
        table = self._pack_words(*[_on_host(array).ctypes.data for array in arrays], *sizes)
        threads = threads_for_call(self.program.threads)
        return table, self._weights_address, arena.address, threads

    def _take_arena(self, sizes: tuple[int, ...]) -> _Arena:
        """One that no call is using. Doubling takes no memory, since only written pages do."""
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = _Arena(self.arena_bytes(sizes))
        if arena.sizes != sizes:
            if (needed := self.arena_bytes(sizes)) > arena.memory.size:
                arena = _Arena(max(needed, 2 * arena.memory.size))
            arena.sizes = sizes
        return arena


def _on_host(array: AnyArray) -> Array:
    if isinstance(array, DeviceArray):
        raise ArgumentError("an array is on the GPU, and the model was compiled for the CPU")
    return array
