"""Moves, pads and pools the codes of a quantised tensor in place of its values.

A dequantisation then comes just before the arithmetic that needs it, or meets a quantisation that
undoes it.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from tunecli.dag.operation import Compute, Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import (
    Cast,
    Const,
    Expr,
    Load,
    Select,
    cast,
    loads,
    rewrite,
    select,
    substitute,
    variables_in,
)
from tunecli.ir.index import Index
from tunecli.ir.simplify import simplify, spell_out
from tunecli.models.editing import Editor
from tunecli.models.graph import Graph
from tunecli.models.patterns import affine_indices, only_selects
from tunecli.models.quantised.coded import Coded, as_rounding, coded_by, coded_read


def move_codes(graph: Graph) -> Graph:
    editor = Editor(graph)
    for op in graph.operations:
        if isinstance(op, Compute) and len(op.body) == 1:
            op = _moved(editor, op) or _pooled(editor, op) or _gathered(editor, op) or op
            op = _undone(editor, op) or op
        editor.keep(op)
    return editor.graph()


def _moved(editor: Editor, op: Compute, fill: float = 0) -> Compute | None:
    """`fill` is the one constant that it may select. For -inf, the codes get their least value."""
    leaves = _leaves(op.body[0]) if only_selects(op) else []
    reads = {id(x): coded_read(editor, x) for x in leaves if not _is_number(x, fill)}
    first = next(iter(reads.values()), None)
    if not first or not all(x and _is_alike(editor, x, first) for x in reads.values()):
        return None
    if len(leaves) > 1 and (first.zero.dtype.is_float or not _is_in_range(first.parameters)):
        return None
    dtype = first.codes.dtype
    filling = Const(first.limits[0], dtype) if fill else cast(first.zero, dtype)

    def on_codes(node: Expr) -> Expr:
        if isinstance(node, Select):
            return select(node.condition, on_codes(node.then), on_codes(node.otherwise))
        found = reads.get(id(node))
        return found.codes if found else filling

    return _dequantising(editor, op, replace(op, body=(on_codes(op.body[0]),)), first)


def _pooled(editor: Editor, op: Compute) -> Compute | None:
    """With a positive scale, the greatest code stands for the greatest value."""
    read = op.body[0]
    if not (op.reducer and op.reducer.op == "max" and isinstance(read, Load)) or op.is_guarded:
        return None
    found, source = coded_read(editor, read), editor.producers.get(read.buffer)
    if not found and isinstance(source, Compute) and (padded := _moved(editor, source, -inf)):
        found = coded_by(padded)
        found = found and found._replace(codes=Load(found.codes.buffer, read.indices))
    if not found or variables_in(found.parameters) or not _number(editor, found.scale) > 0:
        return None
    pooling = replace(op, body=(found.codes,), reducer=Reducer.built_in("max", found.codes.dtype))
    return _dequantising(editor, op, pooling, found)


def _dequantising(editor: Editor, op: Compute, on_codes: Compute, like: Coded) -> Compute:
    """Adds `on_codes`, and gives what makes the result of `op` from that."""
    codes = Buffer.of(op.name, op.lengths, like.codes.dtype)
    editor.add(replace(on_codes, outputs=(codes,)), op)
    value = like._replace(codes=Load(codes, tuple(map(Index.of, op.axes))))
    return Compute(op.name, op.outputs, op.axes, (value.value(op.outputs[0].dtype),))


def _gathered(editor: Editor, op: Compute) -> Compute | None:
    """Only the rows that are taken from a quantised table are converted."""
    read = op.body[0]
    if op.reducer or not isinstance(read, Load) or affine_indices(read) is not None:
        return None
    table = editor.producers.get(read.buffer)
    if not (isinstance(table, Compute) and coded_by(table)):
        return None
    body = rewrite(table.body, lambda x: spell_out(x) if isinstance(x, Index) else x)
    return replace(op, body=simplify(substitute(body, dict(zip(table.axes, read.indices)))))


def _undone(editor: Editor, op: Compute) -> Compute | None:
    """A quantisation that gives back the codes which were dequantised becomes a copy of them."""
    rounding = None if op.reducer else as_rounding(op.body[0])
    found = rounding and coded_read(editor, rounding.value)
    if not (rounding and found) or found.limits != rounding.limits:
        return None
    pairs = (found.scale, rounding.scale), (found.zero, rounding.zero)
    is_same = all(_number(editor, a) == _number(editor, b) for a, b in pairs)
    is_exact = found.codes.dtype is op.outputs[0].dtype and 0 < _number(editor, found.scale) < inf
    return replace(op, body=(found.codes,)) if is_same and is_exact else None


def _leaves(node: Expr) -> list[Expr]:
    return _leaves(node.then) + _leaves(node.otherwise) if isinstance(node, Select) else [node]


def _is_number(node: Expr, value: float) -> bool:
    return isinstance(node, Const) and node.value == value


def _is_alike(editor: Editor, a: Coded, b: Coded) -> bool:
    pairs = (a.zero, b.zero), (a.scale, b.scale)
    is_same = all(_number(editor, x) == _number(editor, y) for x, y in pairs)
    return a is b or (is_same and (a.codes.dtype, a.bits) == (b.codes.dtype, b.bits))


def _number(editor: Editor, node: Expr | None) -> float:
    """The value of a parameter that is one known number. Otherwise NaN, which equals nothing."""
    match node:
        case Cast(a):
            return _number(editor, a)
        case Const(value):
            return value
        case Load(tensor) if tensor.length == 1 and tensor in editor.constants:
            return float(editor.constants[tensor].item())
    return float("nan")


def _is_in_range(parameters: Sequence[Expr]) -> bool:
    """Whether they can be read where the codes are not, as in a padding."""
    sides = (pair for x in loads(parameters) for pair in zip(x.indices, x.buffer.lengths))
    return all(isinstance(x, Index) and x.low >= 0 and (x - n).high < 0 for x, n in sides)
