"""Emits a call of any row of the table of intrinsics."""

from collections.abc import Callable, Sequence

from tunecli.codegen import arithmetic
from tunecli.codegen.builder import Builder, Operand, constant, type_of
from tunecli.intrinsics.intrinsic import Intrinsic, Passing
from tunecli.ir.dtype import DType


def emit_call(
    builder: Builder, row: Intrinsic, function: str, arguments: Sequence[Operand], lanes: int
) -> Operand:
    """`function` is the row's for `lanes`. The result has the type of the accumulator, or else of
    the operand that moves in words."""
    if row.computes:
        total, *terms = arguments
        total = builder.spread(total, lanes)
        given = [_passed(builder, builder.spread(x, lanes * row.terms)) for x in terms]
        accumulates = len(row.operands) > len(given)
        call = builder.call(total.type, function, [str(total), *given] if accumulates else given)
        result = total._replace(ref=builder.pure(call))
        return result if accumulates else arithmetic.binary(builder, "add", total, result)
    position = row.operands.index(Passing.WORDS)

    def move(word: Operand) -> Operand:
        given = [str(word if n == position else x) for n, x in enumerate(arguments)]
        return word._replace(ref=builder.fresh(builder.call(word.type, function, given)))

    return _by_words(builder, arguments[position], move)


def _passed(builder: Builder, vector: Operand) -> str:
    """A bfloat16 is an integer everywhere but in the signature of an intrinsic."""
    if vector.dtype is not DType.BFLOAT16:
        return str(vector)
    declared = type_of(vector.dtype, vector.lanes).replace("i16", "bfloat")
    return f"{declared} {builder.pure(f'bitcast {vector} to {declared}')}"


def _by_words(builder: Builder, value: Operand, move: Callable[[Operand], Operand]) -> Operand:
    """A narrower value is widened to a word, and a wider one goes in two halves."""
    dtype = value.dtype
    if dtype.is_float:
        bits = builder.convert("bitcast", value, DType(f"uint{dtype.bits}"))
        return builder.convert("bitcast", _by_words(builder, bits, move), dtype)
    if dtype.bits < 64:
        word = arithmetic.convert(builder, value, DType.UINT32)
        return arithmetic.convert(builder, move(word), dtype)
    by = constant(32, dtype)
    halves = (value, builder.binary("lshr", value, by))
    moved = (move(builder.convert("trunc", half, DType.UINT32)) for half in halves)
    low, high = (builder.convert("zext", half, dtype) for half in moved)
    return builder.binary("or", low, builder.binary("shl", high, by))
