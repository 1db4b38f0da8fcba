"""A zero point moved out of an integer product: `sum((w - z) * x) = sum(w * x) - z * sum(x)`.

What is left of the factor then has the range of a byte, and a shift by 128 turns a signed byte
into an unsigned one or back. So the product can be made to fit an instruction that takes bytes of
given signs. Integers wrap, so the result is the same.
"""

from dataclasses import dataclass

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Const, Expr, binary, cast
from tunecli.ir.simplify import simplify
from tunecli.ir.value_range import value_range
from tunecli.rewrites.operations import with_stages
from tunecli.rewrites.products import StageMaker, axes_of, element, is_plain_sum, reindexed

BYTES = DType.INT8, DType.UINT8


@dataclass(frozen=True, eq=False)
class OffsetProduct:
    """`op` sums `(byte - zero_point) * other`, where the zero point is the same in all terms."""

    op: Compute
    byte: Expr
    zero_point: Expr
    other: Expr


@cached
def offset_product(op: Operation, factor: int, dtype: DType) -> OffsetProduct | None:
    """With the first or the second factor as a byte of `dtype`; None if it cannot be one."""
    if not (isinstance(op, Compute) and is_plain_sum(op) and op.outputs[0].dtype is DType.INT32):
        return None
    if not (isinstance(term := op.body[0], Binary) and term.op == "mul"):
        return None
    value, other = (term.b, term.a) if factor else (term.a, term.b)
    zero_point: Expr = Const(0, DType.INT32)
    match value:
        case Binary("sub", a, b) if axes_of(b).isdisjoint(op.reduce_axes):
            value, zero_point = a, b
    low, high = value_range(simplify([value])[0])
    shift = next((n for n in (0, 128, -128) if dtype.holds(low + n, high + n)), None)
    if shift is None:
        return None
    if shift:
        value, zero_point = (binary("add", x, Const(shift, x.dtype)) for x in (value, zero_point))
    return OffsetProduct(op, cast(value, dtype), zero_point, other)


@cached
def without_zero_point(
    operations: tuple[Operation, ...], outputs: tuple[Buffer, ...], product: OffsetProduct
) -> tuple[Operation, ...]:
    """The operations after the rewrite."""
    op, maker = product.op, StageMaker(operations, product.op)
    axes = [axis for axis in op.all_axes if axis in axes_of(product.byte)]
    byte = cast(element(maker.add("bytes", axes, product.byte), axes), DType.INT32)
    products = maker.add("products", op.axes, binary("mul", byte, product.other), op.reduce_axes)
    axes = [axis for axis in op.axes if axis in axes_of(product.other)]
    sums = maker.add("sums", axes, product.other, op.reduce_axes)
    correction = binary("mul", reindexed(product.zero_point, {}), element(sums, axes))
    last = maker.replacement(binary("sub", element(products, op.axes), correction))
    return with_stages(operations, outputs, [*maker.stages, last])
