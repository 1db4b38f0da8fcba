"""Recognises the conversions between integer *codes* and the values that they stand for."""

from typing import NamedTuple

from tunecli.dag.operation import Compute, Operation
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Unary, binary, cast
from tunecli.ir.simplify import simplify
from tunecli.models.editing import Editor
from tunecli.models.patterns import affine_indices

BYTES = DType.INT8, DType.UINT8
NO_ZERO = Const(0, DType.INT32)


class Coded(NamedTuple):
    """The value `(codes - zero) * scale`, or with no scale an int32. The codes are bytes, or
    unsigned numbers of fewer `bits` that have a byte each."""

    codes: Load
    bits: int = 8
    zero: Expr = NO_ZERO
    scale: Expr | None = None

    @property
    def limits(self) -> tuple[float, float]:
        return self.codes.dtype.limits if self.bits == 8 else (0, 2**self.bits - 1)

    @property
    def parameters(self) -> list[Expr]:
        return [self.zero, self.scale] if self.scale else [self.zero]

    @property
    def integer(self) -> Expr:
        """The code as an int32."""
        mask = Const(2**self.bits - 1, self.codes.dtype)
        return cast(binary("and", self.codes, mask) if self.bits < 8 else self.codes, DType.INT32)

    def value(self, dtype: DType) -> Expr:
        result = cast(self.integer, self.zero.dtype)
        if self.zero is not NO_ZERO:
            result = binary("sub", result, self.zero)
        if self.scale:
            result = binary("mul", cast(result, self.scale.dtype), self.scale)
        return result if result.dtype is dtype else Cast(result, dtype, rounds=False)


def coded_by(op: Operation | None) -> Coded | None:
    """What a dequantisation gives."""
    if isinstance(op, Compute) and not op.reducer and len(op.body) == 1:
        return as_coded(op.body[0])
    return None


def coded_read(editor: Editor, read: Expr) -> Coded | None:
    """What is read, if it is the result of a dequantisation."""
    if not isinstance(read, Load) or (indices := affine_indices(read)) is None:
        return None
    op = editor.producers.get(read.buffer)
    if not (isinstance(op, Compute) and coded_by(op)):
        return None
    return as_coded(simplify(op.body, dict(zip(op.axes, indices)))[0])


def as_coded(node: Expr) -> Coded | None:
    match node:
        case Cast(a, dtype, False) if dtype.is_half:
            return as_coded(a)
        case Binary("mul", a, scale, DType.FLOAT32):
            found = _centred(a.a if isinstance(a, Cast) else a)
            return found and found._replace(scale=scale)
    return _centred(node) if node.dtype is DType.INT32 else None


def _centred(node: Expr) -> Coded | None:
    match node:
        case Binary("sub", Cast(Cast() as a, DType.FLOAT32) | (Cast() as a), zero):
            found = _centred(a)
            return found and found._replace(zero=zero)
        case Cast(codes, DType.INT32):
            return as_codes(codes)
    return None


def as_codes(node: Expr) -> Coded | None:
    match node:
        case Load() if node.dtype in BYTES:
            return Coded(node)
        case Binary("and", Load() as codes, Const(3 | 15 as mask), DType.UINT8):
            return Coded(codes, int(mask).bit_length())
    return None


class Rounding(NamedTuple):
    """The code that is nearest to `value / scale + zero`, within the `limits`."""

    value: Expr
    scale: Expr
    zero: Expr
    limits: tuple[float, float]


def as_rounding(node: Expr) -> Rounding | None:
    match node:
        case Cast(Binary("min", Binary("max", unlimited, Const(least)), Const(greatest)), dtype):
            zero: Expr = NO_ZERO
            if isinstance(unlimited, Binary) and unlimited.op == "add":
                zero, unlimited = unlimited.b, unlimited.a
            match unlimited:
                case Unary("round", Binary("div", value, scale)) if dtype in BYTES:
                    return Rounding(value, scale, zero, (least, greatest))
    return None


def converts_codes(op: Compute) -> bool:
    """Whether it reads or gives integers of one or two bytes."""
    return any(x.dtype.is_integer and x.dtype.bytes <= 2 for x in (*op.inputs, *op.outputs))
