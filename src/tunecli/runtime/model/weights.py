"""Puts a model's constants in the form and the order in which its kernels read them."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tunecli.codegen.model.program import ModelProgram, Weight
from tunecli.ir.buffer import Buffer
from tunecli.runtime.arrays import Array
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.model.pages import mapped_zeros


def packed_weights(program: ModelProgram, constants: Mapping[Buffer, Array]) -> Array:
    """Each constant is read once, and dropped before the next. The largest come first, while the
    rest of the result takes no memory yet, so the peak is seldom above the result's size."""
    memory = mapped_zeros(program.weight_bytes, "the model's weights")
    forms: dict[Buffer, list[Weight]] = defaultdict(list)
    for weight in program.weights:
        forms[weight.constant].append(weight)
    packers = {x.packer.symbol: x.packer.code for x in program.weights if x.packer}
    code = LoadedCode(list(packers.values()), packers) if packers else None
    threads = min(program.threads, THREAD_LIMIT.value)
    for constant in sorted(forms, key=lambda x: -x.bytes):
        plain = constants[constant]
        for weight in sorted(forms[constant], key=lambda x: x.packer is not None):
            into = memory[program.weights[weight] :][: weight.bytes]
            if weight.packer and code:
                plain = np.asarray(plain, constant.dtype.value, order="C")
                table = pointer_table([plain.reshape(-1)[weight.start :], into])
                KernelFunction(code.address(weight.packer.symbol))(table, None, threads)
            else:
                copy = into.view(constant.dtype.value).reshape(plain.shape)
                copy[...] = plain
                plain = copy
        del plain
    return memory
