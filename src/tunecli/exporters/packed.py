"""The memory that an exported kernel packs an input into: a tag, and then the packed elements."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tunecli.codegen import cpu
from tunecli.codegen.build import Module
from tunecli.lower.cpu.workspace import CACHE_LINE, whole_lines
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class PackedInput:
    """An input in each order that a schedule of one target reads it in, one after another.
    `offsets` has where each schedule's starts. The first 64 bits are the `tag`, which tells this
    input and these orders from any other."""

    tag: int
    offsets: tuple[int, ...]
    bytes: int


def packed_inputs(modules: Sequence[Module]) -> list[dict[int, PackedInput]]:
    """For the module of each target, by position. What one schedule packs, all take packed."""
    programs = [program for module in modules for program in module.programs]
    positions = sorted({n for program in programs for n in program.packers})
    return [{n: _packed_input(module, n) for n in positions} for module in modules]


def _packed_input(module: Module, position: int) -> PackedInput:
    assert isinstance(module.target, Cpu)
    starts, offsets, end = dict[str, int](), [], CACHE_LINE
    for program in module.programs:
        order = f"{program.buffers[position].bytes} bytes as they are"
        if position in program.packers:  # The code that makes an order identifies it.
            order = cpu.module_text((), [program], module.target).replace(program.name, "")
        if order not in starts:
            starts[order] = whole_lines(end)
            end = starts[order] + program.buffers[position].bytes
        offsets.append(starts[order])
    digest = hashlib.sha256(repr((position, starts)).encode()).digest()
    return PackedInput(int.from_bytes(digest[:8], signed=True), tuple(offsets), end)
