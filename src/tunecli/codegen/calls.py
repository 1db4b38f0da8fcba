"""Emits a call of any row of the table of intrinsics."""

from collections.abc import Callable, Sequence

from tunecli.codegen import arithmetic
from tunecli.codegen.builder import Builder, Operand, constant, type_of
from tunecli.intrinsics.intrinsic import BLOCK, Fragment, Intrinsic, Passing
from tunecli.intrinsics.table import SHIFT_LANES
from tunecli.ir.dtype import DType

_ADDRESS_SPACES = {Passing.GLOBAL: 1, Passing.SHARED: 3}


def emit_call(
    builder: Builder, row: Intrinsic, function: str, arguments: Sequence[Operand], lanes: int
) -> Operand:
    """`function` is the row's for `lanes`. The result has the type of the accumulator, or else of
    the operand that moves in words, or else of the first."""
    if row.computes:
        total, *terms = arguments
        total = builder.spread(total, lanes)
        length = (BLOCK if row.is_block else lanes) * row.terms
        given = [_passed(builder, builder.spread(x, length)) for x in terms]
        if row.summed_by:
            halves = type_of(DType.INT16, 2 * lanes)
            pairs = builder.pure(builder.call(halves, function, given))
            given = [f"{halves} {pairs}", str(builder.spread(constant(1, DType.INT16), 2 * lanes))]
            function = next(x for (n, _), x in row.summed_by.functions.items() if n == lanes)
        accumulates = row.accumulates
        call = builder.call(total.type, function, [str(total), *given] if accumulates else given)
        result = total._replace(ref=builder.pure(call))
        return result if accumulates else arithmetic.binary(builder, "add", total, result)
    if row is SHIFT_LANES:
        vector, fill = (builder.spread(x, lanes) for x in arguments[:2])
        by = int(arguments[2].ref)
        return builder.shuffle(fill, vector, range(lanes - by, 2 * lanes - by))
    if Passing.WORDS not in row.operands:
        call = builder.call(arguments[0].type, function, list(map(str, arguments)))
        return arguments[0]._replace(ref=builder.pure(call))
    position = row.operands.index(Passing.WORDS)

    def move(word: Operand) -> Operand:
        given = [str(word if n == position else x) for n, x in enumerate(arguments)]
        return word._replace(ref=builder.fresh(builder.call(word.type, function, given)))

    return _by_words(builder, arguments[position], move)


def emit_effect(
    builder: Builder, function: str, given: Sequence[str], operands: Sequence[Passing | Fragment]
) -> None:
    """`given` has the type and name of each value, and a pointer for every other operand."""
    arguments: list[str] = []
    results: list[tuple[str, str]] = []
    for argument, operand in zip(given, operands):
        if operand is Passing.VALUE:
            arguments.append(argument)
        elif operand is Passing.ADDRESS:
            arguments.append(f"ptr {argument}")
        elif isinstance(operand, Passing):
            pointer = f"ptr addrspace({_ADDRESS_SPACES[operand]})"
            cast = builder.pure(f"addrspacecast ptr {argument} to {pointer}")
            arguments.append(f"{pointer} {cast}")
        else:
            word = operand.llvm_type
            for n in range(operand.registers):
                at = builder.pure(f"getelementptr i32, ptr {argument}, i64 {n}")
                if operand.is_read:
                    arguments.append(f"{word} {builder.fresh(f'load {word}, ptr {at}')}")
                if operand.is_written:
                    results.append((word, at))
    if results:
        _call_into(builder, function, arguments, results)
    else:
        builder.do(builder.call("void", function, arguments))


def _call_into(
    builder: Builder, function: str, arguments: list[str], results: list[tuple[str, str]]
) -> None:
    """Calls a function of a whole warp, and stores each result, of its type, at its pointer."""
    words = ", ".join(word for word, _ in results)
    returned = f"{{{words}}}" if len(results) > 1 else words
    # LLVM does not know that mma is convergent, and would move it under a guard that only some
    # threads pass. The attribute has that effect on the call, and none on the declaration.
    whole = builder.fresh(f"{builder.call(returned, function, arguments)} convergent")
    for n, (word, at) in enumerate(results):
        part = builder.fresh(f"extractvalue {returned} {whole}, {n}") if len(results) > 1 else whole
        builder.do(f"store {word} {part}, ptr {at}")
    builder.forget_reads()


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
