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
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    binary,
    cast,
    loads,
    select,
    variables_in,
)
from tunecli.ir.index import Division, Index, Var
from tunecli.ir.simplify import is_negative, simplify
from tunecli.models.editing import Editor
from tunecli.models.evaluation import evaluate_expression
from tunecli.models.graph import Graph
from tunecli.models.patterns import moving, simplified
from tunecli.models.quantised.coded import NO_ZERO, Coded, as_rounding, coded_read
from tunecli.models.quantised.packing import packed_along
from tunecli.rewrites.products import is_plain_sum

_MOST_TERMS = 2**31 // 255**2  # Of a sum that an int32 surely holds.
_SHORTEST_BLOCK = 16
_GROUP = 4  # The bytes that an instruction takes into one lane.


def use_integer_products(graph: Graph) -> Graph:
    editor = Editor(graph)
    # The floats that come from an integer sum. Their last digits are not those of a sum of floats.
    from_sums: set[Buffer] = set()
    for op in graph.operations:
        if isinstance(op, Compute) and op.outputs[0] not in graph.constants:
            changed = _on_integers(editor, op) if is_plain_sum(op) else None
            if (changed or not from_sums.isdisjoint(op.inputs)) and op.outputs[0].dtype.is_float:
                from_sums.update(op.outputs)
            elif not from_sums.isdisjoint(op.inputs):
                changed = _without_division(editor, op)
            op = changed or op
        editor.keep(op)
    return editor.graph()


def _without_division(editor: Editor, op: Compute) -> Compute | None:
    """A quantisation that multiplies by the reciprocal of its scale."""
    rounding = as_rounding(op.body[0])
    if not rounding or not editor.is_constant(rounding.scale):
        return None
    scale = rounding.scale
    inverse = editor.stage(op, op.axes, binary("div", Const(1.0, scale.dtype), scale))

    def multiplying(node: Expr) -> Expr:
        is_ratio = isinstance(node, Binary) and node.op == "div" and node.b is scale
        return binary("mul", rounding.value, inverse) if is_ratio else node

    return op.rewritten(multiplying)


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
    if is_long or (blocks and count < _SHORTEST_BLOCK):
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
        total = _sum_of_products(editor, op, axes, *_in_whole_groups(editor, op, a, b, terms))
        if b.zero is not NO_ZERO:
            corrections.append(times(b.zero, editor.stage(op, axes, a.integer, terms)))
    return reduce(partial(binary, "sub"), corrections, total)


def _in_whole_groups(
    editor: Editor, op: Compute, a: Coded, b: Coded, terms: Sequence[Var]
) -> tuple[Coded, Coded, Sequence[Var]]:
    """Adds zeros where no instruction would fit, as after the three channels of an image."""
    whole = (x for x in terms if all(_is_dimension(x, each.codes) for each in (a, b)))
    axis = max(whole, key=lambda x: x.extent, default=None)
    if any(x.varies or x.extent % _GROUP == 0 for x in terms) or not axis or axis.extent == 1:
        return a, b, terms
    longer = Var(axis.name, axis.extent + -axis.extent % _GROUP)

    def padded(x: Coded) -> Coded:
        old, n = x.codes.buffer, x.codes.indices.index(Index.of(axis))
        own = [longer if m == n else Var(f"i{m}", length) for m, length in enumerate(old.lengths)]
        is_inside = is_negative(Index.of(longer) - axis.extent)
        value = select(is_inside, Load(old, tuple(map(Index.of, own))), Const(0, old.dtype))
        indices = simplify(x.codes.indices, {axis: Index.of(longer)})
        return x._replace(codes=Load(editor.stage(op, own, value).buffer, indices))

    return padded(a), padded(b), [longer if x is axis else x for x in terms]


def _is_dimension(axis: Var, read: Load) -> bool:
    sides = zip(read.indices, read.buffer.lengths)
    return [x for x in sides if axis in variables_in(x[:1])] == [(Index.of(axis), axis.length)]


def _sum_of_products(
    editor: Editor, op: Compute, axes: Sequence[Var], a: Coded, b: Coded, terms: Sequence[Var]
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
