"""The steps that Ansor lacks. They change speed, never which elements are computed from which.

Lowering ignores a hint that the target or the stage's final loops cannot honour.
"""

from dataclasses import astuple, dataclass

from tunecli.errors import ScheduleError
from tunecli.intrinsics.table import INTRINSICS
from tunecli.libraries.registry import known_libraries
from tunecli.schedule.loops import Loop, Role
from tunecli.schedule.state import Stage, State
from tunecli.schedule.step import Names, Step
from tunecli.schedule.tiles import Tiles
from tunecli.target.target import suggestion


@dataclass(frozen=True)
class Hint(Step):
    """A hint on a whole stage may name any of its loops."""

    loop: int

    def located(self, state: State) -> tuple[Stage, Loop]:
        stage = state.stage(self.stage)
        return stage, stage.loop(self.loop)


@dataclass(frozen=True)
class Pack(Hint):
    """`B.local[k, j]`, read under `for j.0: for k: for j.1`, is stored as `[j.0][k][j.1]`."""

    def apply(self, state: State) -> None:
        self.located(state)[0].packed = True

    def sentence(self, names: Names) -> str:
        return f"store {names.stage(self.stage)} in the order in which it is read"


@dataclass(frozen=True)
class DoubleBuffer(Hint):
    """`for k: fetch(k); use(k)` becomes `fetch(0); for k: fetch(k + 1); use(k)` on a GPU."""

    def apply(self, state: State) -> None:
        self.located(state)[0].double_buffered = True

    def sentence(self, names: Names) -> str:
        return f"fetch the next tile of {names.stage(self.stage)} while this one is in use"


@dataclass(frozen=True)
class Prefetch(Hint):
    """`for i: B[j] = f(A[i, j])` also prefetches `A[i + 1, j]`."""

    def apply(self, state: State) -> None:
        self.located(state)[0].prefetching = True

    def sentence(self, names: Names) -> str:
        return f"while computing {names.stage(self.stage)}, fetch what is needed next"


@dataclass(frozen=True)
class PrefetchPanels(Hint):
    """`for j: for i: for k: C[i, j] += A[i, k] * W[j, k]` also prefetches `W[j + 1]`, a part for
    each `i`."""

    def apply(self, state: State) -> None:
        self.located(state)[0].prefetching_panels = True

    def sentence(self, names: Names) -> str:
        return f"fetch the next panel of each operand of {names.stage(self.stage)} ahead"


@dataclass(frozen=True)
class Widen(Hint):
    """A temporary of int8 or uint8 is stored as int16."""

    def apply(self, state: State) -> None:
        self.located(state)[0].widened = True

    def sentence(self, names: Names) -> str:
        return f"keep the 8-bit integers of {names.stage(self.stage)} in 16 bits"


@dataclass(frozen=True)
class Precompute(Hint):
    """`U[i] = f(W[i])` at root, where `W` is layout-free and nothing else reads it, is computed
    when `W` is packed. The kernel then takes `U`, in the order in which it is read."""

    def apply(self, state: State) -> None:
        self.located(state)[0].precomputed = True

    def sentence(self, names: Names) -> str:
        return f"compute {names.stage(self.stage)} once, when its input is packed"


@dataclass(frozen=True)
class Stream(Hint):
    """Whole, aligned vectors of an output are stored past the caches."""

    def apply(self, state: State) -> None:
        self.located(state)[0].streaming = True

    def sentence(self, names: Names) -> str:
        return f"write {names.stage(self.stage)} straight to memory, past the caches"


@dataclass(frozen=True)
class VectorizeReduction(Hint):
    """`for k in 8: s += x[k]` becomes `partial[0:8] += x[0:8]`, merged into `s` at the end."""

    def apply(self, state: State) -> None:
        _, loop = self.located(state)
        loop.in_lanes = loop.role is Role.REDUCE

    def sentence(self, names: Names) -> str:
        loop = names.loops(self.stage, self.loop)
        return f"reduce {loop} in the lanes of a vector, and merge them at the end"


@dataclass(frozen=True)
class Tensorize(Hint):
    """`vectorize for j: unroll for k in 4: C[j] += A[k] * B[j, k]` becomes one instruction.
    A tensor core's row applies to a stage that has `MatrixTiles`, whichever loop is named."""

    intrinsic: str

    def apply(self, state: State) -> None:
        _, loop = self.located(state)
        rows = [name for name, row in INTRINSICS.items() if row.computes]
        if self.intrinsic not in rows:
            others = suggestion(self.intrinsic, rows)
            raise ScheduleError(f"there is no intrinsic {self.intrinsic!r} for a loop{others}")
        if loop.role is not Role.REDUCE:
            raise ScheduleError(f"{loop.name} is not a reduction loop")
        loop.intrinsic = self.intrinsic

    def sentence(self, names: Names) -> str:
        if (row := INTRINSICS.get(self.intrinsic)) and row.is_warp_wide:
            return f"sum the products of {names.stage(self.stage)} on tensor cores, by {row.name}"
        return f"do {names.loops(self.stage, self.loop)} in one {self.intrinsic} instruction"


@dataclass(frozen=True)
class MatrixTiles(Hint):
    """The loops of a GPU kernel whose reduction is a matrix product, or attention, become

        for each block's tile of results:
          for each step of terms:
            start copying the operands of a later step to shared memory
            each warp multiplies its part of this step's
          apply the elementwise reader

    The numbers are those of `Tiles`.
    """

    rows: int
    columns: int
    terms: int
    warp_rows: int
    warp_columns: int
    stages: int
    group: int

    @property
    def tiles(self) -> Tiles:
        return Tiles(*astuple(self)[2:])

    def apply(self, state: State) -> None:
        stage, _ = self.located(state)
        if not stage.compute.reducer:
            raise ScheduleError(f"{stage.name} is not a reduction")
        tiles = self.tiles
        tiles.validate()
        stage.tiles = tiles

    def sentence(self, names: Names) -> str:
        return f"compute {names.stage(self.stage)} in matrix tiles: {self.tiles}"


@dataclass(frozen=True)
class CallLibrary(Hint):
    """The loops of a stage become calls of a vendor library."""

    library: str

    def apply(self, state: State) -> None:
        if self.library not in known_libraries():
            others = suggestion(self.library, known_libraries())
            raise ScheduleError(f"there is no library {self.library!r}{others}")
        self.located(state)[0].library = self.library

    def sentence(self, names: Names) -> str:
        return f"let {self.library} compute {names.stage(self.stage)}"
