"""A compute graph as Python source in the workload language, which defines the same graph again."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from math import isfinite

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Select, Unary, children, walk
from tunecli.ir.index import Var

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
_SYMBOLS |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
_SYMBOLS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"pow": "power", "add": "sum"}
# An expression longer than this gets a line and a variable of its own.
_LONGEST = 400


class Identifiers:
    """Gives things distinct Python names, close to the names that they have."""

    def __init__(self) -> None:
        self._taken = {"s", "te", "workload", "float"}
        self._names: dict[object, str] = {}

    def __getitem__(self, thing: object) -> str:
        return self._names[thing]

    def new(self, thing: object, wanted: str) -> str:
        base = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        name = base = base if base.isidentifier() and not keyword.iskeyword(base) else f"_{base}"
        number = 0
        while name in self._taken:
            number += 1
            name = f"{base}_r{number}"
        self._taken.add(name)
        self._names[thing] = name
        return name

    def local(self) -> Identifiers:
        """A scope inside this one."""
        inner = Identifiers()
        inner._taken, inner._names = set(self._taken), dict(self._names)
        return inner


def definition_lines(dag: Dag, names: Identifiers) -> list[str]:
    """Assigns each tensor to a variable, and records the variable in `names`."""
    for tensor in (*dag.inputs, *(t for op in dag.computes for t in op.outputs)):
        names.new(tensor, tensor.name)
    lines = [
        f"{names[t]} = te.placeholder({t.shape}, {t.dtype.value!r}, name={t.name!r})"
        for t in dag.inputs
    ]
    for op in dag.computes:
        lines += _compute(op, names)
    return lines


def _compute(op: Compute, names: Identifiers) -> list[str]:
    lines, reducer = _reducer(op.reducer, names) if op.reducer else ([], "")
    scope = names.local()
    for axis in op.reduce_axes:
        variable = scope.new(axis, axis.name)
        lines.append(f"{variable} = te.reduce_axis((0, {axis.extent}), {axis.name!r})")
    parameters = [scope.new(axis, axis.name) for axis in op.axes]
    steps, (*values, where) = _expressions(op.expressions, scope, {})
    result = values[0] if len(values) == 1 else f"({', '.join(values)})"
    if op.reducer:
        axes = ", ".join(scope[axis] for axis in op.reduce_axes)
        result = f"{reducer}({result}, axis=[{axes}]{f', where={where}' if op.is_guarded else ''})"
    defined, function = _function(scope, f"{op.name}_at", parameters, steps, result)
    free = ", ".join(names[tensor] for tensor in op.layout_free)
    attrs = f', attrs={{"layout_free_placeholders": [{free}]}}' if free else ""
    targets = ", ".join(names[tensor] for tensor in op.outputs)
    call = f"{targets} = te.compute({op.shape}, {function}, name={op.name!r}{attrs})"
    return [*lines, *defined, call]


def _reducer(reducer: Reducer, names: Identifiers) -> tuple[list[str], str]:
    if reducer.op:
        return [], f"te.{_FUNCTIONS.get(reducer.op, reducer.op)}"
    name, scope = names.new(object(), "reducer"), names.local()
    several = len(reducer.left) > 1
    sides = [scope.new(side, side) for side in "ab"]
    operands = {
        buffer: f"{side}[{n}]" if several else side
        for side, buffers in zip(sides, (reducer.left, reducer.right))
        for n, buffer in enumerate(buffers)
    }

    def function(role: str, parameters: list[str], roots: Sequence[Expr]) -> tuple[list[str], str]:
        steps, values = _expressions(roots, scope, operands)
        return _function(scope, role, parameters, steps, f"[{', '.join(values)}]")

    combine_def, combine = function("combine", sides, reducer.combine)
    identity_def, identity = function("identity", ["*_"], reducer.identity)
    return [*combine_def, *identity_def, f"{name} = te.comm_reducer({combine}, {identity})"], name


def _function(
    scope: Identifiers, name: str, parameters: Sequence[str], steps: Sequence[str], result: str
) -> tuple[list[str], str]:
    listed = ", ".join(parameters)
    if not steps:
        return [], f"lambda {listed}: {result}" if listed else f"lambda: {result}"
    name = scope.new(object(), name)
    return [f"def {name}({listed}):", *(f"    {x}" for x in (*steps, f"return {result}"))], name


def _expressions(
    roots: Sequence[Expr], scope: Identifiers, operands: Mapping[Buffer, str]
) -> tuple[list[str], list[str]]:
    """Assignments for the nodes that are shared or long, and then the text of each root."""
    nodes = walk(roots)
    uses = Counter(id(child) for node in nodes for child in children(node))
    steps: list[str] = []
    texts: dict[int, str] = {}
    for node in nodes:
        text = _text(node, [texts[id(child)] for child in children(node)], scope, operands)
        if children(node) and (uses[id(node)] > 1 or len(text) > _LONGEST):
            steps.append(f"{scope.new(node, f't{len(steps)}')} = {text}")
            text = scope[node]
        texts[id(node)] = text
    return steps, [texts[id(root)] for root in roots]


def _text(node: Expr, parts: list[str], scope: Identifiers, operands: Mapping[Buffer, str]) -> str:
    def wrapped(n: int) -> str:
        child = children(node)[n]
        is_operator = isinstance(child, Binary | Unary) and child.op in (*_SYMBOLS, "neg", "not")
        return f"({parts[n]})" if is_operator and not parts[n].isidentifier() else parts[n]

    match node:
        case Var():
            return scope[node]
        case Const(value, dtype):
            number = repr(value) if isfinite(value) else f"float({str(value)!r})"
            return f"te.const({number}, {dtype.value!r})"
        case Load(buffer) if buffer in operands:
            return operands[buffer]
        case Load(buffer):
            return f"{scope[buffer]}[{', '.join(parts)}]" if parts else f"{scope[buffer]}()"
        case Cast(_, dtype, rounds):
            return f"{wrapped(0)}.astype({dtype.value!r}{'' if rounds else ', rounds=False'})"
        case Select():
            return f"te.if_then_else({', '.join(parts)})"
        case Unary("neg" | "not" as op):
            return f"{'-' if op == 'neg' else '~'}{wrapped(0)}"
        case Binary(op, a, Const(value, DType.INT32)) if op in _SYMBOLS and type(a) is not Const:
            return f"{wrapped(0)} {_SYMBOLS[op]} {value}"
        case Binary(op) if op in _SYMBOLS:
            return f"{wrapped(0)} {_SYMBOLS[op]} {wrapped(1)}"
        case Unary(op) | Binary(op):
            return f"te.{_FUNCTIONS.get(op, op)}({', '.join(parts)})"
    raise AssertionError("a definition holds no simplified indices")
