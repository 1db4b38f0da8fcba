"""What a row of the table says about an instruction."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from enum import Enum

from tunecli.dag.operation import Compute, Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Load, binary, cast
from tunecli.ir.index import Var

MMA_ROWS, MMA_COLUMNS = 16, 8
BLOCK = 2


class Passing(Enum):
    """The layout in which an instruction takes an operand."""

    VALUE = "value"  # One element for each lane.
    TERMS = "terms"  # The terms of the first lane side by side, then those of the second, ...
    # The lanes are a block of BLOCK x BLOCK results, row by row. These have the terms of each of
    # its rows side by side, or those of each of its columns.
    ROWS, COLUMNS = "rows", "columns"
    WORDS = "words"  # A value of any type, as 32-bit words, with one instruction for each.
    ADDRESS = "address"  # The address of an element, which may lie outside its buffer.
    SHARED = "shared"  # The same in a GPU's shared memory, as an address of that space.
    GLOBAL = "global"  # And in its global memory.


@dataclass(frozen=True)
class Fragment:
    """A thread's share of a matrix that a warp holds, in 32-bit `registers` of an LLVM type. The
    argument is the element of a local buffer at which they begin."""

    registers: int
    llvm_type: str
    is_read: bool = True
    is_written: bool = False


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """`functions` names the LLVM intrinsic for each number of lanes and set of target features
    (separated by spaces) that the instruction exists for.

    `computes` is the sum that one lane adds to its accumulator. A call of such a row has the
    accumulator as its first argument, and then one for each input of `computes`. If `operands`
    has only those, the instruction gives the sum alone, and an addition follows it. The search
    looks for stages that such a row fits. Any other row is used by a pass that asks for it by name.

    A row with fragments is run by a whole warp, for its effect on them. If it `computes`, it is a
    tensor core's: that sum is added to each element of a matrix of `MMA_ROWS` x `MMA_COLUMNS`.

    `cost` is the instruction's time at full throughput, where a plain vector multiply-add is 1.

    A row that is `summed_by` another gives sums of half its terms, in 16 bits, which that one adds
    in pairs. They saturate unless the values of its first operand are at most `greatest`.
    """

    name: str
    functions: Mapping[tuple[int, str], str]
    operands: tuple[Passing | Fragment, ...]
    computes: Compute | None = None
    cost: float = 1.0
    summed_by: "Intrinsic | None" = None
    greatest: int | None = None

    @property
    def terms(self) -> int:
        """How many terms of a sum each lane takes."""
        return self.computes.points if self.computes else 1

    @property
    def speed_up(self) -> float:
        """Over a plain multiply-add for each term."""
        return self.terms / self.cost

    @property
    def accumulates(self) -> bool:
        """Whether the instruction itself adds its sum to the accumulator."""
        return len(self.operands) > len(self.operand_types)

    @property
    def is_block(self) -> bool:
        """Whether its lanes are a small matrix of results."""
        return Passing.ROWS in self.operands

    @property
    def is_warp_wide(self) -> bool:
        return any(isinstance(operand, Fragment) for operand in self.operands)

    @property
    def operand_types(self) -> list[DType]:
        return [tensor.dtype for tensor in self.computes.inputs] if self.computes else []

    def function(self, lanes: int, features: Set[str]) -> str | None:
        for (length, needed), function in self.functions.items():
            if length == lanes and features >= set(needed.split()):
                return function
        return None

    def is_available(self, features: Set[str]) -> bool:
        return any(self.function(lanes, features) for lanes, _ in self.functions)


def dot_product(first: DType, second: DType, terms: int, total: DType) -> Compute:
    """`sum(total(a[t]) * total(b[t]) for t in range(terms))`"""
    t = Var("t", terms)
    a, b = (Load(Buffer(name, (terms,), x), (t,)) for name, x in (("a", first), ("b", second)))
    product = binary("mul", cast(a, total), cast(b, total))
    result = Buffer("dot", (), total)
    return Compute("dot", (result,), (), (product,), Reducer.built_in("add", total), (t,))
