"""A module's machine code, with what it takes to call one of its kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tunecli.ir.index import Length, Size, length_at
from tunecli.ir.workspace import Workspace


@dataclass(frozen=True)
class KernelLaunch:
    """`buffers` has the position of each argument among the kernel's buffers. Of `shared_bytes`,
    the launch has to ask for `dynamic_shared_bytes`; the PTX declares the rest."""

    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    buffers: tuple[int, ...]
    dynamic_shared_bytes: int = 0
    sizes: tuple[int, ...] = ()  # Its arguments after the buffers.


@dataclass(frozen=True)
class Formulas:
    """The numbers of a `Compiled` that depend on `sizes`. `grids` has one for each launch."""

    sizes: tuple[Size, ...] = ()
    buffer_bytes: tuple[Length, ...] = ()
    grids: tuple[tuple[Length, ...], ...] = ()
    workspace: Workspace = field(default_factory=Workspace)


@dataclass(frozen=True)
class Compiled:
    """`code` has object files, or one PTX text. `buffer_bytes` covers the inputs, in the form in
    which they are read, the outputs, and the results that pass between `launches`.

    On a CPU, `symbol` takes its inputs packed. `packers` has the symbol that packs the input at
    each position, and `packing_symbol` calls those first, as `codegen.cpu` describes.

    The code serves all sizes. The numbers are those for `sizes`, and `at` gives them for others.
    """

    code: tuple[bytes, ...]
    symbol: str
    buffer_bytes: tuple[int, ...] = ()
    launches: tuple[KernelLaunch, ...] = ()
    workspace: Workspace = field(default_factory=Workspace)
    packers: Mapping[int, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    # The PTX as assembled ahead, by compute capability. For any other, the driver assembles it.
    cubins: Mapping[int, bytes] = field(default_factory=dict)
    sizes: tuple[int, ...] = ()
    formulas: Formulas = field(default_factory=Formulas)

    def at(self, sizes: Sequence[int]) -> Compiled:
        if not (formulas := self.formulas).sizes or tuple(sizes) == self.sizes:
            return self
        given = tuple(sizes)
        value = partial(length_at, sizes=dict(zip(formulas.sizes, given, strict=True)))
        launches = (
            replace(launch, grid=tuple(map(value, grid)), sizes=given)
            for launch, grid in zip(self.launches, formulas.grids)
        )
        parts = formulas.workspace.global_bytes, formulas.workspace.local_bytes
        return replace(
            self,
            buffer_bytes=tuple(map(value, formulas.buffer_bytes)),
            launches=tuple(launches),
            workspace=Workspace(*map(value, parts)),
            sizes=given,
        )

    @property
    def packing_symbol(self) -> str:
        return packing_symbol(self.symbol) if self.packers else self.symbol

    @property
    def ptx(self) -> str:
        return self.code[0].decode()


def packing_symbol(symbol: str) -> str:
    return f"{symbol}.pack_and_run"
