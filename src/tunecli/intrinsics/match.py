"""Finds the rows of the table that fit a stage. The search and lowering both ask here.

A row fits if the stage's term has the shape of the row's, and each expression that stands where
the row reads an operand takes only values of that operand's type. So a cast, a zero point or the
unpacking of four bits may come between a tensor and the instruction.
"""

from collections.abc import Container, Iterable, Mapping, Set
from dataclasses import dataclass

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.intrinsics.intrinsic import Intrinsic
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Select, Unary, children
from tunecli.ir.simplify import simplify
from tunecli.ir.value_range import value_range

_COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})


@dataclass(frozen=True)
class Match:
    """`operands` has the stage's expression for each input of the row's compute."""

    intrinsic: Intrinsic
    operands: dict[Buffer, Expr]


@cached
def matches(op: Compute, features: frozenset[str], unrounded: frozenset[Buffer]) -> list[Match]:
    """Those that a target with `features` has. `unrounded` is from `unrounded_tensors`."""
    if not op.reducer or not (isinstance(op.where, Const) and op.where.value):
        return []
    found = []
    for row in INTRINSICS.values():
        sample = row.computes
        if sample and sample.reducer and row.is_available(features):
            same_type = sample.outputs[0].dtype is op.outputs[0].dtype.arithmetic
            if same_type and sample.reducer.op == op.reducer.op:
                operands = _unified(sample.body[0], simplify(op.body)[0], unrounded)
                found += [Match(row, operands)] if operands and _is_exact(row, operands) else []
    return found


def _is_exact(row: Intrinsic, operands: Mapping[Buffer, Expr]) -> bool:
    if row.greatest is None or row.computes is None:
        return True
    return value_range(operands[row.computes.inputs[0]])[1] <= row.greatest


def tensor_core_rows(left: Expr, right: Expr, total: DType, features: Set[str]) -> list[Intrinsic]:
    """The rows that can sum `left * right` in `total`. tf32, the slowest, comes last.

    A float factor need only be declared with a row's type. It is rounded to that, even where a
    kernel would otherwise keep it in float32.
    """
    return [
        row
        for row in INTRINSICS.values()
        if row.computes and row.is_warp_wide and row.is_available(features)
        if row.computes.outputs[0].dtype is total
        if all(map(_is_declared_as, (left, right), row.operand_types))
    ]


def _is_declared_as(node: Expr, dtype: DType) -> bool:
    if not dtype.is_float:
        return _fits(without_casts(node), dtype, ())
    match node:
        case _ if node.dtype is dtype:
            return True
        case Cast(a, DType.FLOAT32):
            return _is_declared_as(a, dtype)
        case Select(_, kept, Const(0)) | Select(_, Const(0), kept):
            return _is_declared_as(kept, dtype)
    return False


def unrounded_tensors(ops: Iterable[Compute]) -> frozenset[Buffer]:
    """The 16-bit float results whose values need float32. `ops` has producers before readers."""
    found: set[Buffer] = set()
    for op in ops:
        for tensor, value in zip(op.outputs, op.body):
            if tensor.dtype.is_half and (op.reducer or not _fits(value, tensor.dtype, found)):
                found.add(tensor)
    return frozenset(found)


def _unified(pattern: Expr, node: Expr, unrounded: Container[Buffer]) -> dict[Buffer, Expr] | None:
    """What each operand in `pattern` stands for in `node`. Each operand occurs once."""
    pattern, node = without_casts(pattern), without_casts(node)
    if isinstance(pattern, Load):
        return {pattern.buffer: node} if _fits(node, pattern.dtype, unrounded) else None
    if not (isinstance(pattern, Binary | Unary) and isinstance(node, Binary | Unary)):
        return None
    if (pattern.op, pattern.dtype) != (node.op, node.dtype.arithmetic):
        return None
    orders = [children(node), children(node)[::-1]] if node.op in _COMMUTATIVE else [children(node)]
    for order in orders:
        parts = [_unified(a, b, unrounded) for a, b in zip(children(pattern), order)]
        if all(parts):
            return {operand: value for part in parts if part for operand, value in part.items()}
    return None


def without_casts(node: Expr) -> Expr:
    """Leaves out the outer casts that keep every value."""
    while isinstance(node, Cast):
        source, dtype = node.a.dtype, node.dtype
        if source.is_integer and dtype.is_integer:
            keeps = dtype.holds(*source.limits)
        else:
            rounds = dtype.is_half and node.rounds
            keeps = source.arithmetic is dtype.arithmetic and not rounds
        if not keeps:
            break
        node = node.a
    return node


def _fits(node: Expr, dtype: DType, unrounded: Container[Buffer]) -> bool:
    """Whether every value of `node` is a value of `dtype`."""
    if not dtype.is_float:
        return not node.dtype.is_float and dtype.holds(*value_range(node))
    match without_casts(node):
        case Load(buffer):
            return buffer.dtype is dtype and buffer not in unrounded
        case Cast(_, converted, True):
            return converted is dtype
        case Select(_, then, otherwise):
            return _fits(then, dtype, unrounded) and _fits(otherwise, dtype, unrounded)
        case Const(value):
            return value == 0
    return False
