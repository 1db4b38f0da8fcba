"""Puts a model's constants in the form and the order in which its kernels read them."""

from collections import defaultdict
from collections.abc import Mapping

from tunecli.codegen.model.program import ModelProgram, Weight
from tunecli.ir.buffer import Buffer
from tunecli.lower.cpu.workspace import CACHE_LINE
from tunecli.runtime.arrays import Array
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.model.pages import mapped_zeros, release_free_memory, release_llvm

_SLAB_BYTES = 1 << 18


def packed_weights(program: ModelProgram, constants: Mapping[Buffer, Array]) -> Array:
    """Each constant is read once, and dropped before the next. The largest come first, while the
    rest of the result takes no memory yet, so the peak is seldom above the result's size."""
    forms: dict[Buffer, list[Weight]] = defaultdict(list)
    for weight in program.weights:
        forms[weight.constant].append(weight)
    packers = {x.packer.symbol: x.packer.code for x in program.weights if x.packer}
    code = LoadedCode(list(packers.values()), packers) if packers else None
    release_llvm()
    release_free_memory()
    memory = mapped_zeros(program.weight_bytes, "the model's weights")
    threads = min(program.threads, THREAD_LIMIT.value)
    for constant in sorted(forms, key=lambda x: -x.bytes):
        plain, dtype = constants[constant], constant.dtype.value
        for weight in sorted(forms[constant], key=lambda x: x.packer is not None):
            into = memory[program.weights[weight] :][: weight.bytes]
            if not (weight.packer and code):
                plain = _copied(plain, into.view(dtype))
                continue
            if not plain.flags.c_contiguous or plain.dtype != dtype:
                plain = _copied(plain, mapped_zeros(constant.bytes, "a weight").view(dtype))
            table = pointer_table([plain.reshape(-1)[weight.start :], into])
            KernelFunction(code.address(weight.packer.symbol))(table, None, threads)
        del plain
    release_free_memory()
    return memory


def _copied(array: Array, into: Array) -> Array:
    """A transposed array goes in slabs that stay in the cache, which is several times as fast."""
    copy = into.reshape(array.shape)
    if array.nbytes <= _SLAB_BYTES or array.strides[-1] <= array.itemsize:
        copy[...] = array
        return copy
    width = max(_SLAB_BYTES * array.shape[-1] // array.nbytes, CACHE_LINE // array.itemsize)
    for start in range(0, array.shape[-1], width):
        copy[..., start : start + width] = array[..., start : start + width]
    return copy
