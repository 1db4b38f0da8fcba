"""Tensors as a workload defines them: placeholders, computes and the axes that they reduce."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NoReturn

from tunecli.dag.dimensions import Dimension, NotASize, broadcast_lengths, dimension, lengths_of
from tunecli.dag.functions import scalar_like
from tunecli.dag.graph import Dag, build_dag
from tunecli.dag.operation import Compute, Operation, Placeholder, Primitive
from tunecli.dag.reduction import ReductionResult, as_tuple
from tunecli.dag.sizes import with_safe_reads
from tunecli.dag.validate import validate
from tunecli.dag.value import Value, apply, as_dtype, as_expr, as_value, axis_value
from tunecli.errors import WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import BITWISE, COMPARISONS, Load, loads
from tunecli.ir.index import Length, Var

_STAGE_NAMES = {
    "add": "T_add",
    "sub": "T_subtract",
    "mul": "T_multiply",
    "div": "T_divide",
    "floordiv": "T_floor_divide",
    "mod": "T_floor_mod",
    "pow": "T_power",
    "max": "T_maximum",
    "min": "T_minimum",
    "and": "T_bitwise_and",
    "or": "T_bitwise_or",
    "xor": "T_bitwise_xor",
    "shl": "T_left_shift",
    "shr": "T_right_shift",
    "lt": "T_less",
    "le": "T_less_equal",
    "eq": "T_equal",
    "ne": "T_not_equal",
}
# Inside a compute's function an index is never counted from the end, since a read in a branch that
# is not taken may lie before the start.
_IS_INSIDE_COMPUTE = ContextVar("is_inside_compute", default=False)


def _operator(op: str, swapped: bool = False) -> Callable[[Tensor, object], Any]:
    def method(self: Tensor, other: object) -> Any:
        operands = (other, self) if swapped else (self, other)
        # Inside a compute, a tensor of rank 0 stands for its one element.
        scalar = self.ndim == 0 and not (isinstance(other, Tensor) and other.ndim)
        return apply(op, *operands) if scalar else broadcast_arithmetic(op, *operands)

    return method


class Tensor(Buffer):
    """A buffer that knows the operation which defines it, and is read by indexing.

    Arithmetic on whole tensors broadcasts, and makes a new compute, but `==` is identity. Slicing,
    `@` and the other methods of a numpy array are added by `ops.methods`.
    """

    op: Operation
    shape: tuple[Any, ...]  # Each is an `Extent` or a `Dimension`.
    indexed: ClassVar[Callable[[Tensor, Sequence[object]], Any]]
    # If it is `X[0]`, its elements are read from `X` itself.
    _origin: _Indexed | None = None
    _is_condition = False

    def __init__(self, name: str, lengths: Sequence[Length], dtype: DType) -> None:
        variable = Buffer.of(name, lengths, dtype).variable_lengths
        super().__init__(name, (), dtype, variable_lengths=variable)
        self.shape = tuple(map(dimension, lengths))

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __invert__(self) -> Any:
        return self._mapped(Value.__invert__, "T_bitwise_not")

    def __abs__(self) -> Any:
        return self._mapped(abs, "T_abs")

    def __bool__(self) -> bool:
        """`if bias:` asks whether there is a tensor, but `0 < X < 1` would drop a condition."""
        if self._is_condition:
            raise WorkloadError(
                "Python's `if`, `and`, `or`, `not`, `max`, `min` and `a < b < c` cannot look into "
                "a tensor; use ops.where, &, |, ~, ops.maximum or ops.minimum"
            )
        return True

    def __neg__(self) -> Any:
        # The greatest unsigned value wraps to -1.
        return self * (-1 if self.dtype.is_signed else int(self.dtype.limits[1]))

    def __repr__(self) -> str:
        return f"<tensor {self.name}: {self.dtype}{list(self.shape)}>"

    def astype(self, dtype: object) -> Any:
        return self._mapped(lambda value: value.astype(dtype), "T_cast")

    def _mapped(self, function: Callable[[Value], Value], name: str) -> Any:
        return broadcast(function, [self], name) if self.ndim else function(self())

    @property
    def size(self) -> Any:
        return dimension(self.length)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: object) -> Value:
        if len(indices) != self.ndim:
            raise WorkloadError(
                f"{self.name} has {self.ndim} dimensions but is read with {len(indices)} indices"
            )
        at = tuple(as_value(index).as_position for index in indices)
        for index in at:
            if not index.dtype.is_integer:
                raise WorkloadError(f"an index of {self.name} is {index.dtype}, not an integer")
        return Value(Load(self, at))

    def __getitem__(self, indices: object) -> Any:
        key, is_inside = as_tuple(indices), _IS_INSIDE_COMPUTE.get()
        moves = any(isinstance(part, Value) and part.has_axes for part in key)
        if not all(map(_is_one_index, key)):
            if moves:
                raise WorkloadError(
                    f"{self.name} is sliced at an axis of a compute, which reads one element at a "
                    "time; slice it first, or give every index"
                )
            return self.indexed(key)
        if moves or is_inside:
            if self._origin:
                return self._origin[key]
            return _Indexed(self, key) if len(key) < self.ndim else self(*key)
        result = self.indexed([indices] if isinstance(indices, list) else key)
        if any((as_value(part) < 0).value for part in key):
            return result
        if self._origin:
            return self._origin[key]
        if len(key) == self.ndim:
            return self(*key)
        result._origin = _Indexed(self, key)
        return result

    def __iter__(self) -> NoReturn:
        raise WorkloadError(f"{self.name} is one tensor, where several were expected")

    def as_scalar(self) -> Value:
        return self._origin.as_scalar() if self._origin else self()


def _is_one_index(part: object) -> bool:
    is_several = isinstance(part, slice | list | tuple) or getattr(part, "ndim", None)
    return not (is_several or part is None or part is ...)


class _Indexed:
    """A tensor with its first indices given, as in `A[i]` on the way to `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[object, ...]) -> None:
        self._tensor, self._indices = tensor, indices

    def __getitem__(self, more: object) -> Any:
        return self._tensor[self._indices + as_tuple(more)]

    def as_scalar(self) -> Value:
        return self._tensor(*self._indices)


def placeholder(shape: object, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input of the kernel; float32 unless `dtype` says otherwise."""
    tensor = Tensor(str(name), lengths_of(shape, name), as_dtype(dtype or "float32"))
    tensor.op = Placeholder(tensor)
    return tensor


def compute(
    shape: object,
    fcompute: Callable[..., object],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose elements `fcompute` gives; a tuple of tensors if it returns several.

    `attrs={"layout_free_placeholders": [W]}` lets the kernel store the input `W` in any order.
    `tag` and other attributes are accepted for TVM's sake, and have no effect.
    """
    name, extents = str(name), lengths_of(shape, name)
    names = _axis_names(fcompute, len(extents), name, varargs_names or ())
    axes = tuple(map(Var, names, extents))
    token = _IS_INSIDE_COMPUTE.set(True)
    try:
        results = as_tuple(fcompute(*map(axis_value, axes)))
    finally:
        _IS_INSIDE_COMPUTE.reset(token)
    free = tuple((attrs or {}).get("layout_free_placeholders", ()))
    op = _operation(name, axes, results)
    several = len(results) > 1
    outputs = tuple(
        Tensor(f"{name}.v{n}" if several else name, extents, value.dtype)
        for n, value in enumerate(op.body)
    )
    op = replace(op, outputs=outputs, layout_free=tuple(t for t in op.inputs if t in free))
    validate(op, may_be_step=True)
    op = with_safe_reads(op) if op.varies else op
    for tensor in outputs:
        tensor.op = op
    return outputs if several else outputs[0]


# `compute`, typed for a function that returns one value.
compute_one: Callable[..., Tensor] = compute


def as_tensor(x: Tensor | Value) -> Tensor:
    """Arithmetic on tensors of rank 0 gives a `Value`, and so does an index for each axis."""
    return x if isinstance(x, Tensor) else compute_one((), lambda: as_value(x), "T_scalar")


def numbered(shape: Sequence[object], element: Callable[..., object], name: str) -> Tensor:
    """A compute whose axes are `ax0`, `ax1`, ..., as those of TVM's built-in operators are."""
    return compute_one(shape, element, name, varargs_names=[f"ax{n}" for n in range(len(shape))])


def broadcast(function: Callable[..., object], operands: Sequence[object], name: str) -> Tensor:
    """`function` of the elements of tensors that broadcast as in numpy, and of plain numbers."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape = broadcast_lengths([(tensor.name, tensor.lengths) for tensor in tensors])

    def element(*at: Value) -> object:
        return function(*(broadcast_read(x, at) if isinstance(x, Tensor) else x for x in operands))

    return numbered(shape, element, name)


def broadcast_arithmetic(op: str, lhs: object, rhs: object) -> Tensor:
    result = broadcast_pair(partial(apply, op), _STAGE_NAMES[op], lhs, rhs)
    result._is_condition = op in COMPARISONS | BITWISE
    return result


def broadcast_pair(function: Callable[..., object], name: str, lhs: object, rhs: object) -> Tensor:
    """A Python integer takes the type of the tensor beside it, if it fits."""
    dtype = next((x.dtype for x in (lhs, rhs) if isinstance(x, Tensor)), DType.INT32)
    operands = [
        scalar_like(x, dtype) if isinstance(x, int) and dtype.holds(x, x) else x for x in (lhs, rhs)
    ]
    return broadcast(function, operands, name)


def broadcast_read(tensor: Tensor, at: Sequence[Value]) -> Value:
    """Reads at the last of the indices `at`, or at 0 where the tensor's extent is 1."""
    own = zip(at[len(at) - tensor.ndim :], tensor.lengths)
    return tensor(*(0 if size == 1 else index for index, size in own))


def _operation(name: str, axes: tuple[Var, ...], results: tuple[object, ...]) -> Compute:
    reductions = [result for result in results if isinstance(result, ReductionResult)]
    if not results:
        raise WorkloadError(f"the function of {name} returns nothing")
    if not reductions:
        return Compute(name, (), axes, tuple(map(as_expr, results)))
    first = reductions[0]
    expected = [(first.reducer, position) for position in range(len(first.sources))]
    if len(reductions) != len(results) or [(r.reducer, r.position) for r in reductions] != expected:
        raise WorkloadError(f"{name} must return all the results of one reduction, in order")
    return Compute(name, (), axes, first.sources, first.reducer, first.axes, first.where)


def _axis_names(
    function: Callable[..., object], rank: int, name: str, extra: Sequence[str]
) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if required > rank or (len(positional) < rank and not variadic):
        raise WorkloadError(
            f"{name} has {rank} dimensions but its function takes {required} indices"
        )
    names = [*(p.name for p in positional), *extra]
    return (names + [f"i{n}" for n in range(rank)])[:rank]


def results_of(op: Primitive) -> tuple[Tensor, ...]:
    """The outputs of a primitive, which must be new `Tensor`s, once it has been checked."""
    op.validate()
    tensors = tuple(tensor for tensor in op.outputs if isinstance(tensor, Tensor))
    for tensor in tensors:
        tensor.op = op
    return tensors


def dag_of(arguments: object) -> Dag:
    """The graph of what a workload function returned. A file for TVM may list its sizes too."""
    given = (as_tensor(x) if _is_result(x) else x for x in as_tuple(arguments))
    tensors = tuple(x for x in given if not isinstance(x, Dimension | NotASize))
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise WorkloadError(
                "a workload must return a list of tensors, its inputs and its outputs, "
                f"not {type(tensor).__name__}"
            )
    dag = build_dag(tensors, producers_of(tensors))
    for op in dag.computes:  # Only now is it known that none is a step of a recurrence.
        validate(op)
    return dag


def _is_result(x: object) -> bool:
    return isinstance(x, Value) and not x.has_axes and bool(loads([x.expr]))


def producers_of(tensors: Sequence[Any]) -> dict[Buffer, Operation]:
    """The operation of each of the tensors, and of all that they are computed from."""
    producers: dict[Buffer, Operation] = {}
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        if tensor not in producers:
            producers[tensor] = tensor.op
            pending += tensor.op.inputs
    return producers
