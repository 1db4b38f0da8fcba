"""The expression nodes of TVM's `tir`, as functions that build values."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tunecli.dag import functions
from tunecli.dag.value import Value, apply, as_value
from tunecli.frontend import te


def _constant(dtype: str, value: float) -> Value:
    return te.const(value, dtype)


class _Node:
    """Stands for a node class: calling it builds a value, and `holds` answers `isinstance`."""

    def __init__(
        self, build: Callable[..., Value], holds: Callable[[Any], bool] = lambda _: False
    ) -> None:
        self._build, self._holds = build, holds

    def __call__(self, *operands: object, span: object = None, **named: object) -> Value:
        return self._build(*operands, **named)

    def __instancecheck__(self, instance: object) -> bool:
        return self._holds(instance)


def _is_constant(thing: Any, floating: bool) -> bool:
    is_number = isinstance(thing, int | Value) and getattr(thing, "value", None) is not None
    return is_number and as_value(thing).dtype.is_float == floating


_BUILDERS: dict[str, Callable[..., Value]] = {
    "Add": te.add,
    "Sub": te.subtract,
    "Mul": te.multiply,
    "Div": te.truncdiv,
    "Mod": te.truncmod,
    "FloorDiv": te.floordiv,
    "FloorMod": te.floormod,
    "Max": te.max,
    "Min": te.min,
    "And": te.all,
    "Or": te.any,
    "Not": functions.logical_not,
    **{op.upper(): partial(apply, op) for op in ("eq", "ne", "lt", "le")},
    "GT": lambda a, b: apply("lt", b, a),
    "GE": lambda a, b: apply("le", b, a),
    "Select": lambda condition, true_value, false_value: te.if_then_else(
        condition, true_value, false_value
    ),
    "Cast": lambda dtype, value: as_value(value).astype(dtype),
}
NODES: dict[str, object] = {
    **{name: _Node(build) for name, build in _BUILDERS.items()},
    "IntImm": _Node(_constant, partial(_is_constant, floating=False)),
    "FloatImm": _Node(_constant, partial(_is_constant, floating=True)),
    "PrimExpr": Value,
    "likely": lambda cond: cond,
    "cast": lambda src, dtype: as_value(src).astype(dtype),
}
