"""Plain, transposed and batched products, by the BLAS that SciPy's wheel brings."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.errors import TargetError
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Const, Expr, Load
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.ir.stmt import For, LibraryCall, Stmt

_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112
_LETTERS = {DType.FLOAT32: "s", DType.FLOAT64: "d"}
_PREFIXES = ("scipy_", "")
_extent = attrgetter("extent")


class _Dimension(NamedTuple):
    """Axes that can be fused into one, with its stride in the two operands and in the result."""

    axes: tuple[Var, ...]
    extent: int
    strides: tuple[int, ...]


# A call that reads and writes the tensors themselves, and the batch axes that it is repeated over.
_Product = tuple[LibraryCall, list[Var]]


class _Cblas:
    link_flags = "-lopenblas"

    def takes(self, op: Compute) -> bool:
        return _product(op) is not None

    def calls(self, op: Compute, memory: Mapping[Buffer, Buffer]) -> Stmt:
        product = _product(op)
        assert product is not None
        call, batch = product
        arguments = (
            Load(memory[x.buffer], x.indices) if isinstance(x, Load) else x for x in call.arguments
        )
        body: Stmt = replace(call, arguments=tuple(arguments))
        for axis in reversed(batch):
            body = For(axis, body)
        return body

    def addresses(self) -> dict[str, int]:
        names = [f"cblas_{x}{name}" for x in _LETTERS.values() for name in ("gemm", "gemv")]
        found = {name: _function(name) for name in names}
        if not all(found.values()):
            raise TargetError("no BLAS with a C interface came with SciPy here; leave out cblas")
        return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in found.items()}

    def use_threads(self, count: int) -> None:
        if setter := _function("openblas_set_num_threads"):
            setter(count)


LIBRARY = _Cblas()


@cache
def _function(name: str) -> Any:
    """A BLAS symbol, or None. It is looked up through SciPy's `cython_blas`, which is linked to
    the library. That module is opened with ctypes, since importing SciPy is slow."""
    spec = find_spec("scipy")
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        for path in Path(folder, "linalg").glob("cython_blas*.so"):
            library = ctypes.CDLL(str(path))
            return next(filter(None, (getattr(library, p + name, None) for p in _PREFIXES)), None)
    return None


@cached
def _product(op: Compute) -> _Product | None:
    match op.reducer and op.reducer.op, simplify(op.expressions):
        case "add", (Binary("mul", Load() as a, Load() as b, dtype), Const(1)) if dtype in _LETTERS:
            result = Load(op.outputs[0], tuple(map(Index.of, op.axes)))
            return _as_gemm(op, (a, b, result)) or _as_gemm(op, (b, a, result))
    return None


def _as_gemm(op: Compute, elements: tuple[Load, ...]) -> _Product | None:
    """Matches the elements of `a`, `b` and `c` to `c[m, n] += a[m, k] * b[k, n]`."""
    addresses = [address for address in map(_address, elements) if address]
    if len(addresses) < len(elements):
        return None
    dims = {
        axis: _Dimension((axis,), axis.extent, tuple(x.terms.get(axis, 0) for x in addresses))
        for axis in op.all_axes
        if axis.extent > 1
    }
    reduced = [dims.pop(axis) for axis in op.reduce_axes if axis in dims]
    k = max(_merged(reduced), key=_extent)
    rows = _merged([dim for dim in dims.values() if dim.strides[0] and not dim.strides[1]])
    columns = _merged([dim for dim in dims.values() if dim.strides[1] and not dim.strides[0]])
    m, n = max(rows, key=_extent), min(columns, key=lambda dim: dim.strides[2])
    left, right = _layout(m, k, 0), _layout(k, n, 1)
    whole = len(k.axes) == len(reduced) and all(k.strides[:2])
    if not (whole and n.strides[2] == 1 and left and right):
        return None
    inside = {axis: Index.of(0) for axis in m.axes + n.axes + k.axes}
    a, b, c = (Load(element.buffer, simplify(element.indices, inside)) for element in elements)
    (a_trans, a_ld), (b_trans, b_ld) = left, right
    one, zero = Const(1.0, c.dtype), Const(0.0, c.dtype)
    given: list[Expr | int]
    if m.extent == 1:  # This is what numpy calls for a single row, and it is far faster.
        trans, shape = (_TRANSPOSED, (k, n)) if b_trans == _PLAIN else (_PLAIN, (n, k))
        sizes = [trans, *(dim.extent for dim in shape)]
        name, given = "gemv", [*sizes, one, b, b_ld, a, k.strides[0] or 1, zero, c, 1]
    else:
        sizes = [a_trans, b_trans, m.extent, n.extent, k.extent]
        name, given = "gemm", [*sizes, one, a, a_ld, b, b_ld, zero, c, m.strides[2]]
    arguments = (Const(x, DType.INT32) if isinstance(x, int) else x for x in (_ROW_MAJOR, *given))
    call = LibraryCall("cblas", f"cblas_{_LETTERS[c.dtype]}{name}", tuple(arguments))
    return call, [axis for axis in dims if axis not in inside]


def _address(element: Load) -> Index | None:
    """The row-major offset, if it is a sum of axes with positive weights and fits in an int32."""
    address = Index.of(0)
    for index, size in zip(element.indices, element.buffer.shape):
        if not isinstance(index, Index) or index.low < 0 or index.high >= size:
            return None
        address = address * size + index
    plain = all(isinstance(atom, Var) and weight > 0 for atom, weight in address.terms.items())
    return address if plain and element.buffer.size < 2**31 else None


def _merged(dims: Sequence[_Dimension]) -> list[_Dimension]:
    """Fuses dimensions that are contiguous in every tensor. No dimensions give one of extent 1."""
    merged: list[_Dimension] = []
    for dim in sorted(dims, key=lambda dim: max(dim.strides)):
        last = merged[-1] if merged else None
        if last and dim.strides == tuple(stride * last.extent for stride in last.strides):
            merged[-1] = _Dimension(last.axes + dim.axes, last.extent * dim.extent, last.strides)
        else:
            merged.append(dim)
    return merged or [_Dimension((), 1, (0, 0, 0))]


def _layout(rows: _Dimension, columns: _Dimension, operand: int) -> tuple[int, int] | None:
    """The transpose flag and leading dimension; a stride must be 1, and lines must not overlap."""
    for trans, outer, inner in ((_PLAIN, rows, columns), (_TRANSPOSED, columns, rows)):
        ld = outer.strides[operand] if outer.extent > 1 else inner.extent
        if (inner.extent == 1 or inner.strides[operand] == 1) and ld >= inner.extent:
            return trans, ld
    return None
