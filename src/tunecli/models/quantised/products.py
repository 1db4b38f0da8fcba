"""Turns a sum of products of dequantised values into a sum of products of their codes.

    sum((a - y) * s * (b - z) * t) = (sum(a * b) - z * sum(a) - y * sum(b - z)) * s * t

Where the parameters change from block to block of the terms, that gives the sum of one block. One
factor is made unsigned and the other signed, as most instructions for bytes take them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

from tunecli.dag.operation import Compute
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, binary, cast, loads, variables_in
from tunecli.ir.index import Division, Index, Var
from tunecli.ir.simplify import simplify
from tunecli.models.editing import Editor
from tunecli.models.evaluation import evaluate_expression
from tunecli.models.graph import Graph
from tunecli.models.patterns import moving, simplified
from tunecli.models.quantised.coded import NO_ZERO, Coded, coded_read
from tunecli.models.quantised.packing import packed_along
from tunecli.rewrites.products import is_plain_sum

_MOST_TERMS = 2**31 // 255**2  # Of a sum that an int32 surely holds.
_GROUP = 4  # The bytes that an instruction takes into one lane.


def use_integer_products(graph: Graph) -> Graph:
    editor = Editor(graph)
    for op in graph.operations:
        if isinstance(op, Compute) and is_plain_sum(op) and op.outputs[0] not in graph.constants:
            op = _on_integers(editor, op) or op
        editor.keep(op)
    return editor.graph()


def _factors(editor: Editor, op: Compute) -> tuple[Coded, Coded] | None:
    """Weights come second."""
    term = op.body[0]
    if not (isinstance(term, Binary) and term.op == "mul"):
        return None
    a, b = coded_read(editor, term.a), coded_read(editor, term.b)
    if not (a and b) or a.zero.dtype.is_float or b.zero.dtype.is_float:
        return None
    return (b, a) if editor.is_constant(a.codes) else (a, b)


def _on_integers(editor: Editor, op: Compute) -> Compute | None:
    if not (factors := _factors(editor, op)):
        return None
    op = _in_blocks(op, [x for factor in factors for x in factor.parameters])
    a, b = _factors(editor, op) or factors
    changing = variables_in([*a.parameters, *b.parameters])
    blocks = [axis for axis in op.reduce_axes if axis in changing]
    terms = [axis for axis in op.reduce_axes if axis not in changing]
    count = prod(axis.extent for axis in terms)
    is_long = a.scale and count > _MOST_TERMS and not any(axis.varies for axis in terms)
    if is_long or (blocks and count < 2 * _GROUP):
        return None
    a, b = _with_opposite_signs(editor, op, a, b, bool(blocks))
    # The blocks come before the filters, so that a vector of those is contiguous in each.
    axes = sorted([*blocks, *op.axes], key=lambda x: _place(x, a, blocks))
    value = _centred_sum(editor, op, a, b, axes, terms)
    if a.scale and b.scale:
        scales = [a.scale, b.scale]
        if editor.is_constant(*scales):
            scales = [editor.stage(op, axes, binary("mul", *scales))]
        value = reduce(partial(binary, "mul"), scales, cast(value, DType.FLOAT32))
    if value.dtype is not (dtype := op.outputs[0].dtype):
        value = Cast(value, dtype, rounds=False)
    reducer = op.reducer if blocks else None
    return replace(op, body=simplify([value]), reducer=reducer, reduce_axes=tuple(blocks))


def _place(axis: Var, data: Coded, blocks: Sequence[Var]) -> int:
    if not blocks or axis in blocks:
        return 1
    return 0 if axis in variables_in([data.codes]) or axis.length == 1 else 2


def _in_blocks(op: Compute, parameters: Sequence[Expr]) -> Compute:
    """Splits a reduce axis whose quotient picks the parameters."""
    indices = (x for load in loads(parameters) for x in load.indices if isinstance(x, Index))
    for atom in (x for index in indices for x in index.terms if isinstance(x, Division)):
        for axis in op.reduce_axes:
            divides = not axis.varies and axis.extent % atom.divisor == 0
            if divides and atom.dividend == Index.of(axis):
                block, place = Var("b", axis.extent // atom.divisor), Var("k", atom.divisor)
                split = simplified(op, {axis: Index.of(block) * atom.divisor + Index.of(place)})
                others = (x for x in op.reduce_axes if x is not axis)
                return replace(split, reduce_axes=(*others, block, place))
    return op


def _with_opposite_signs(
    editor: Editor, op: Compute, a: Coded, b: Coded, has_blocks: bool
) -> tuple[Coded, Coded]:
    """Signed weights with no zero point need no sums of the data. Other weights are given the sign
    that the data lacks, which costs nothing in a call."""
    if b.bits < 8:
        return a, b
    is_symmetric = _is_zero(editor, b.zero, 0 if b.codes.dtype.is_signed else 128)
    if a.codes.dtype.is_signed and is_symmetric and not has_blocks:
        a = _with_other_sign(editor, op, a)
    if a.codes.dtype is b.codes.dtype:
        b = _with_other_sign(editor, op, b)
    return a, b._replace(zero=NO_ZERO) if _is_zero(editor, b.zero) else b


def _is_zero(editor: Editor, node: Expr, shift: int = 0) -> bool:
    if not editor.is_constant(node) or any(x.varies for x in variables_in([node])):
        return False
    return bool((evaluate_expression(node, editor.constants) == shift).all())


def _with_other_sign(editor: Editor, op: Compute, x: Coded) -> Coded:
    dtype, shift = (DType.UINT8, 128) if x.codes.dtype.is_signed else (DType.INT8, -128)

    def flipped(code: Expr) -> Expr:
        return cast(binary("xor", cast(code, DType.UINT8), Const(128, DType.UINT8)), dtype)

    new = editor.mapped(op, x.codes.buffer, flipped)
    zero = binary("add", x.zero, Const(shift, DType.INT32))
    return x._replace(codes=Load(new, x.codes.indices), zero=zero)


def _centred_sum(
    editor: Editor, op: Compute, a: Coded, b: Coded, axes: Sequence[Var], terms: Sequence[Var]
) -> Expr:
    """`sum((a - a.zero) * (b - b.zero))` over the `terms`."""

    def times(zero: Expr, sums: Load) -> Expr:
        value = binary("mul", zero, sums)
        is_small = variables_in([zero]) <= variables_in([sums]) and editor.is_constant(zero)
        return editor.stage(op, axes, value) if is_small else value

    centred = b._replace(scale=None).value(DType.INT32)
    corrections = []
    if a.zero is not NO_ZERO:
        corrections.append(times(a.zero, editor.stage(op, axes, centred, terms)))
    if variables_in([a.codes]).issuperset(moving(axes)):  # Its sums would double the work.
        total: Expr = editor.stage(op, axes, binary("mul", a.integer, centred), terms)
    else:
        total = _sum_of_products(editor, op, a, b, axes, terms)
        if b.zero is not NO_ZERO:
            corrections.append(times(b.zero, editor.stage(op, axes, a.integer, terms)))
    return reduce(partial(binary, "sub"), corrections, total)


def _sum_of_products(
    editor: Editor, op: Compute, a: Coded, b: Coded, axes: Sequence[Var], terms: Sequence[Var]
) -> Expr:
    """Narrow weights share each byte between terms that are far apart. So one read gives a run of
    consecutive terms, and a shift gives another."""
    fields = 8 // b.bits
    used = variables_in([b.codes])
    fitting = (x for x in terms if x in used and not x.varies and x.extent % (fields * _GROUP) == 0)
    axis = next(fitting, None)
    if fields == 1 or not axis or not editor.is_constant(b.codes):
        return editor.stage(op, axes, binary("mul", a.integer, b.integer), terms)
    place, field = Var(axis.name, axis.extent // fields), Var("field", fields)
    index = Index.of(field) * place.extent + Index.of(place)
    data, codes = simplify([a.integer, b.codes], {axis: index})
    terms = [*(x for x in terms if x is not axis), place, field]
    weights = packed_along(editor, editor.stage(op, [*axes, *terms], codes), b.bits, -1)
    return editor.stage(op, axes, binary("mul", data, cast(weights, DType.INT32)), terms)
