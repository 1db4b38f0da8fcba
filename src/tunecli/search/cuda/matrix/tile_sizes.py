"""Chooses the tiles of a matrix kernel, one number at a time, among those that fit the device."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import log2

from tunecli.choices import Chooser
from tunecli.intrinsics.intrinsic import Intrinsic
from tunecli.ir.index import Index
from tunecli.matrix.factor import extent
from tunecli.matrix.forms import Attention, Form
from tunecli.matrix.kernel import MatrixKernel
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.tiles import FEWEST_TERMS, LONGEST_SIDE, SIDE, Tiles
from tunecli.search.arrange import utilisation
from tunecli.search.cuda.matrix.registers import arithmetic_registers
from tunecli.target.gpu import WARP, Gpu

_WARP_SIDES = (16, 32, 48, 64)
_MOST_THREADS, _TYPICAL_BLOCK_SIDE, _MOST_TERMS, _TYPICAL_KEYS = 8 * WARP, 128, 128, 64
# Attention computes its scores again for each tile of columns, so it takes all up to this many.
_WIDEST_VALUES = 128
_COPY_REGISTERS = 16  # What must be left for copies, however many threads share them.

# For each number, the fields of the tiles that it sets. The first changes nothing.
_Options = dict[int, dict[str, int]]


def smallest_tiles(form: Form, intrinsics: Sequence[Intrinsic]) -> Tiles:
    terms = intrinsics[-1].terms if intrinsics else FEWEST_TERMS
    if not isinstance(form, Attention):
        return Tiles(SIDE, SIDE, terms, SIDE, SIDE, stages=2, group=1)
    width = extent(form.columns)
    columns = SIDE * ceil_div(width, SIDE * ceil_div(width, _WIDEST_VALUES))
    return Tiles(SIDE, columns, max(terms, SIDE), SIDE, columns, stages=2, group=1)


def fits(kernel: MatrixKernel, gpu: Gpu) -> bool:
    """Whether it can be launched. Each call checks a number of blocks that varies."""
    return (
        (isinstance(kernel.block_count, Index) or kernel.blocks <= gpu.grid_extents[0])
        and kernel.tiles.threads <= min(gpu.threads, _MOST_THREADS)
        and kernel.shared_bytes <= gpu.shared_bytes
    )


def choose_tiles(
    chooser: Chooser, gpu: Gpu, smallest: MatrixKernel, *others: MatrixKernel
) -> Tiles:
    """The tiles suit `smallest`, and the `others` fit the device with them too."""
    choice = _TileChoice(chooser, gpu, smallest, others)
    choice.choose_sides()
    choice.choose_pipeline()
    return choice.kernel.tiles


class _TileChoice:
    """Each choice grows the tiles so far, and can always leave them as they are."""

    def __init__(
        self, chooser: Chooser, gpu: Gpu, kernel: MatrixKernel, others: Sequence[MatrixKernel]
    ) -> None:
        self._chooser, self._gpu, self.kernel, self._others = chooser, gpu, kernel, others
        self._is_attention = isinstance(kernel.form, Attention)

    def choose_sides(self) -> None:
        form, side = self.kernel.form, self._typical_side()
        sizes = {"rows": extent(form.rows)}
        if not self._is_attention:
            sizes["columns"] = extent(form.columns)
        for name, size in sizes.items():
            options = {n: {name: n, f"warp_{name}": n} for n in _WARP_SIDES if n < size + SIDE}
            self._pick(f"warp {name}", options, side // (4 if self._is_attention else 2), size)
        for name, size in sizes.items():
            self._pick(f"block {name}", self._doublings(name, size, LONGEST_SIDE), side, size)
        if self.kernel.column_tiles > 1:
            self._pick("group", _options("group", (1, 4, 8, 16), 2 * self.kernel.row_tiles), 8)

    def choose_pipeline(self) -> None:
        terms = extent(self.kernel.form.terms)
        typical = _TYPICAL_KEYS if self._is_attention else 2 * self.kernel.tiles.terms
        self._pick("step", self._doublings("terms", terms, _MOST_TERMS), typical, terms)
        stages = _options("stages", range(2, 6), self.kernel.steps + 2)
        self._pick("stages", stages, 2 if self._is_attention else 3)

    def _typical_side(self) -> int:
        """That of the largest square tiles of which each multiprocessor gets one."""
        form, side = self.kernel.form, _TYPICAL_BLOCK_SIDE
        results = extent(form.batch + form.rows + form.columns)
        while side > 2 * SIDE and results < side * side * self._gpu.multiprocessors:
            side //= 2
        return side

    def _doublings(self, field: str, size: int, most: int) -> _Options:
        """Up to the first that covers `size`."""
        least = getattr(self.kernel.tiles, field)
        lengths = (least * n for n in (1, 2, 4, 8) if least * n <= most)
        return _options(field, lengths, max(2 * size, least + 1))

    def _pick(self, what: str, options: _Options, typical: int, size: int = 0) -> None:
        """A number of which `size` is no multiple wastes part of the last tile."""
        kernels: dict[int, MatrixKernel] = {}
        for n, fields in options.items():
            kernel = replace(self.kernel, tiles=replace(self.kernel.tiles, **fields))
            others = (replace(other, tiles=kernel.tiles) for other in self._others)
            if not kernels or all(map(self._has_room, (kernel, *others))):
                kernels[n] = kernel
        weights = {
            n: 0.4 ** abs(log2(n / typical)) * utilisation(size or n, n) ** 4 for n in kernels
        }
        self.kernel = kernels[self._chooser.pick(f"{self.kernel.op.name} {what}", weights)]

    def _has_room(self, kernel: MatrixKernel) -> bool:
        room = self._gpu.registers_for(kernel.tiles.threads) - _COPY_REGISTERS
        return arithmetic_registers(kernel) <= room and fits(kernel, self._gpu)


def _options(field: str, numbers: Iterable[int], below: int) -> _Options:
    return {n: {field: n} for n in numbers if n < below}
