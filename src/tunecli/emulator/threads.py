"""The registers and memories of the threads that run together, and access to operands."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from tunecli.emulator.memory import Array, Memory
from tunecli.emulator.ptx import EmulatorError

_SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.[xyz]|%laneid")
_ORDINARY = re.compile(r"%[a-z]+\d+|%SPL?|[a-z_]\w*")


class Threads:
    """A register is an array with a value for each thread, or with one that they all share.

    `active` marks the threads that are running, and is None when all are. `others_live` is
    whether any inactive thread has not exited, so that its registers must be preserved.
    """

    def __init__(self, count: int, registers: dict[str, Array], spaces: dict[str, Memory]) -> None:
        self.count, self.registers, self.spaces = count, registers, spaces
        self.activate(None, others_live=False)

    def activate(self, active: Array | None, others_live: bool) -> None:
        self.active, self.others_live = active, others_live
        self.numbers = np.arange(self.count) if active is None else active.nonzero()[0]

    def write(self, name: str, value: Array) -> None:
        old = self.registers.get(name) if self.others_live else None
        if old is not None and self.active is not None:
            value = np.where(self.active, value, reinterpreted(old, value.dtype))
        self.registers[name] = value

    def gather(self, value: Array) -> Array:
        if len(value) < self.count:
            return np.broadcast_to(value, self.numbers.shape)
        return value if self.active is None else value[self.numbers]

    def scatter(self, value: Array) -> Array:
        """The inverse of `gather`."""
        if self.active is None:
            return value
        whole = np.zeros(self.count, value.dtype)
        whole[self.numbers] = value
        return whole


def reinterpreted(value: Array, dtype: np.dtype) -> Array:
    """The same bits. Registers may be wider than an operand, whose low bits then count."""
    if value.dtype == dtype:
        return value
    if value.itemsize == dtype.itemsize:
        return value.view(dtype)
    whole = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
    return whole.astype(f"u{dtype.itemsize}").view(dtype)


def reader(text: str, dtype: np.dtype, symbols: Mapping[str, int]) -> Callable[[Threads], Array]:
    """A register that was never written holds zero: LLVM reads such for values that are unused."""
    number = symbols.get(text)
    if number is None and (_ORDINARY.fullmatch(text) or _SPECIAL.fullmatch(text)):
        zero = np.zeros(1, dtype)
        return lambda threads: reinterpreted(threads.registers.get(text, zero), dtype)
    try:
        if text[:2] in ("0f", "0d", "0F", "0D"):
            number = int(text[2:], 16)
        elif number is None:
            number = int(text.rstrip("U"), 0)
    except ValueError:
        raise EmulatorError(f"unknown operand {text}") from None
    bits = np.array([number % (1 << 8 * dtype.itemsize)], f"u{dtype.itemsize}")
    constant = bits != 0 if dtype.kind == "b" else bits.view(dtype)
    return lambda threads: constant
