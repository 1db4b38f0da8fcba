"""Recognises a sum of products of neighbouring narrow integers, which is one instruction.

Only instructions that give the exact, wrapping 32-bit sum are used. x86's `pmaddubsw`, which
libraries use for speed, saturates.
"""

from __future__ import annotations

from collections.abc import Callable

from tunecli.codegen import arithmetic
from tunecli.codegen.builder import Value, mangled, type_of
from tunecli.codegen.memory import Memory
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Expr, Load
from tunecli.ir.index import Index
from tunecli.target.dots import Dot, Dots

_PAIR_FUNCTIONS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def dot_product(
    node: Binary, dots: Dots, memory: Memory, value_of: Callable[[Expr], Value]
) -> Value | None:
    """The value of `rest + (a[0] * b[0] + a[1] * b[1] + ...)`; None if `node` is no such sum."""
    lanes = memory.indexing.lane.extent if memory.indexing.lane else 1
    if node.op != "add" or node.dtype is not DType.INT32 or lanes not in dots.lanes:
        return None
    for rest, total in ((node.a, node.b), (node.b, node.a)):
        products = _products(total)
        dot = products and dots.find(len(products), *(load.dtype for load in products[0]))
        if dot and all(_are_neighbours(side, memory) for side in zip(*products)):
            a, b = (_group(load, len(products), lanes, memory) for load in products[0])
            return _emit(dot, memory, memory.builder.spread(value_of(rest), lanes), a, b)
    return None


def _products(node: Expr) -> list[tuple[Load, Load]]:
    match node:
        case Binary("mul", Cast(Load() as a), Cast(Load() as b)):
            return [(a, b)]
        case Binary("add", earlier, Binary("mul", Cast(Load() as a), Cast(Load() as b))):
            return [*found, (a, b)] if (found := _products(earlier)) else []
    return []


def _are_neighbours(side: tuple[Load, ...], memory: Memory) -> bool:
    """Whether each lane reads a run of elements, and the runs are all one or follow each other."""
    buffer, (first,) = side[0].buffer, side[0].indices
    if not isinstance(first, Index) or buffer not in memory.pointers:
        return False
    offsets = (memory.indexing.lane_offsets(first) or (first, []))[1]
    in_order = bool(offsets) and offsets == [n * len(side) for n in range(len(offsets))]
    return in_order and all(
        load.buffer is buffer and load.indices == (first + n,) for n, load in enumerate(side)
    )


def _group(load: Load, count: int, lanes: int, memory: Memory) -> Value:
    """`count` elements for each lane."""
    builder, (index,) = memory.builder, load.indices
    assert isinstance(index, Index)
    if memory.indexing.lane in index.variables:
        return memory.run(load.buffer, index, count * lanes)
    # As one integer, the run can be broadcast straight from memory.
    run, word = memory.run(load.buffer, index, count), DType(f"int{count * load.dtype.bits}")
    whole = Value(builder.pure(f"bitcast {run} to {type_of(word)}"), word)
    repeated = f"bitcast {builder.spread(whole, lanes)} to {type_of(load.dtype, count * lanes)}"
    return Value(builder.pure(repeated), load.dtype, count * lanes)


def _emit(dot: Dot, memory: Memory, rest: Value, a: Value, b: Value) -> Value:
    builder, lanes = memory.builder, rest.lanes

    def call(function: str, *operands: Value) -> Value:
        text = builder.call(rest.type, f"llvm.{function}", list(map(str, operands)))
        return rest._replace(ref=builder.pure(text))

    if dot is Dot.PAIRS:
        halves = (arithmetic.convert(builder, side, DType.INT16) for side in (a, b))
        return builder.binary("add", rest, call(f"x86.{_PAIR_FUNCTIONS[lanes]}", *halves))
    a, b = (b, a) if a.dtype.is_signed and not b.dtype.is_signed else (a, b)
    if dot is Dot.VNNI:
        return call(f"x86.avx512.vpdpbusd.{32 * lanes}", rest, a, b)
    name = "sdot" if a.dtype.is_signed else "usdot" if b.dtype.is_signed else "udot"
    types = f"{mangled(rest.dtype, lanes)}.{mangled(a.dtype, a.lanes)}"
    return call(f"aarch64.neon.{name}.{types}", rest, a, b)
