"""Normalising a row: a division by one sum becomes a multiplication by its reciprocal.

That rounds twice, so `x / x` need not be 1. It is therefore kept to sums of transcendental terms,
which are not exact themselves. All other divisions are IEEE divisions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Unary, binary, select
from tunecli.ir.index import Index
from tunecli.ir.stmt import Allocate, LoopKind, Stmt, Store, block
from tunecli.lower.layout import Storage
from tunecli.lower.stage import StageLoops

# A divisor beyond this, or below its inverse, is scaled first, so that its reciprocal is normal.
_EXTREME = 2.0**64
_SHORTEST_ROW = 128


def inexact_sums(computes: Sequence[Compute], storage: Mapping[Buffer, Storage]) -> set[Buffer]:
    """The memory of each sum whose terms come from a transcendental function."""
    inexact: set[Buffer] = set()
    for op in computes:
        if profile(op).transcendentals or not inexact.isdisjoint(op.inputs):
            inexact.update(op.outputs)
    sums = (op.outputs[0] for op in computes if op.reducer and op.reducer.op == "add")
    return {storage[tensor].memory for tensor in sums if tensor in inexact}


def elementwise_loops(stage: StageLoops, body: Store, sums: set[Buffer]) -> Stmt:
    loops, value = stage.loops, body.values[0]
    quotient = value.a if isinstance(value, Cast) else value
    match quotient:
        case Binary("div", dividend, Load(buffer, (Index() as at,)) as divisor, DType.FLOAT32):
            moving = (n + 1 for n, x in enumerate(loops) if x.counter in at.variables or x.guests)
            start = max(moving, default=0)
            long = prod(loop.counter.extent for loop in loops[start:]) >= _SHORTEST_ROW
            if buffer in sums and long and loops[-1].kind is LoopKind.VECTOR:
                factors = Buffer(f"{buffer.name}.inverse", (2,), DType.FLOAT32)
                scale, inverse = (Load(factors, (Index.of(n),)) for n in range(2))
                product: Expr = binary("mul", binary("mul", dividend, scale), inverse)
                product = Cast(product, value.dtype) if quotient is not value else product
                row = stage.nest(loops[start:], replace(body, values=(product, *body.values[1:])))
                setup = Store((scale, inverse), _factors(divisor))
                return stage.nest(loops[:start], Allocate((factors,), block([setup, row])))
    return stage.nest(loops, body)


def _factors(divisor: Load) -> tuple[Expr, Expr]:
    one, large, small = (Const(x, DType.FLOAT32) for x in (1.0, _EXTREME, 1 / _EXTREME))
    size = Unary("abs", divisor, DType.FLOAT32)
    scale = select(binary("lt", size, small), large, select(binary("lt", large, size), small, one))
    return scale, binary("div", one, binary("mul", divisor, scale))
