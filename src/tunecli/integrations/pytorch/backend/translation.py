"""The ONNX nodes for one ATen node, and what a rule has to write them with.

A value has the name of its FX node, so each node is translated alone, and a graph's translation is
those of its nodes in a row. The symbol `s0` is the ONNX value `s0`, of shape [1].
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import sympy
import torch
from onnx import NodeProto, helper, numpy_helper
from torch.fx import Node
from torch.utils._pytree import tree_leaves
from torch.utils._sympy import functions

from tunecli.integrations.pytorch.backend.symbols import expression
from tunecli.ir.dtype import DType

OPSET = 29
_LONG_LENGTH = 1 << 20
_DTYPES = {getattr(torch, x.value): np.dtype(DType.named(x.value).value) for x in DType}
_REAL_FUNCTIONS = {
    sympy.Add: "Add",
    sympy.Mul: "Mul",
    functions.IntTrueDiv: "Div",
    functions.FloatTrueDiv: "Div",
    functions.FloatPow: "Pow",
    functions.OpaqueUnaryFn_sqrt: "Sqrt",
    functions.ToFloat: "Identity",
}
_SIZE_FUNCTIONS = {
    sympy.Add: "Add",
    sympy.Mul: "Mul",
    functions.Min: "Min",
    functions.Max: "Max",
    functions.Mod: "Mod",
    functions.PythonMod: "Mod",
    functions.FloorDiv: "Div",
    functions.CleanDiv: "Div",
}


class Unsupported(Exception):
    """A node has no translation. The message, if any, says which use of its operator has none."""


def supported_if(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def onnx_type(dtype: Any) -> int:
    supported_if(dtype in _DTYPES, f"in {dtype}")
    return helper.np_dtype_to_tensor_dtype(_DTYPES[dtype])


def example(value: Any) -> Any:
    """The fake tensor or the number that an argument stands for."""
    return value.meta["val"] if isinstance(value, Node) else value


class Translation:
    """`call[name]` is an argument, by its name in the operator's schema. `result` is the first
    result, as a fake tensor. Where one of the `faults` is not 0, PyTorch would raise an error."""

    def __init__(self, node: Node) -> None:
        self.node, self.result = node, tree_leaves(node.meta["val"])[0]
        self.nodes: list[NodeProto] = []
        self.faults: list[str] = []
        declared = [] if node.target is getitem else node.target._schema.arguments
        self._arguments = {each.name: each.default_value for each in declared}
        self._arguments |= dict(zip(self._arguments, node.args)) | node.kwargs

    def __getitem__(self, name: str) -> Any:
        """None for an argument that only other overloads have."""
        return self._arguments.get(name)

    def fixed(self, name: str) -> Any:
        """An argument that becomes an attribute."""
        is_symbolic = any(isinstance(x, Node) for x in tree_leaves(self[name]))
        supported_if(not is_symbolic, f"where {name} varies")
        return self[name]

    def shape_of(self, name: str) -> list[Any]:
        """As sympy expressions, which can be compared without adding a guard."""
        return list(map(expression, example(self[name]).shape))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.node.name}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], self.node.name, **attributes))
        return name

    def operand(self, name: str, dtype: Any = None) -> str:
        """An argument in the type of the result, unless another is given."""
        return self.value(self[name], dtype)

    def value(self, value: Any, dtype: Any = None) -> str:
        """Of a node or a number."""
        dtype, fake = dtype or self.result.dtype, example(value)
        if isinstance(fake, torch.Tensor):
            return self.cast(value.name, fake.dtype, dtype)
        if isinstance(fake, torch.SymInt | sympy.Expr):
            scalar = self.add("Squeeze", self.integers([fake]))
            return self.cast(scalar, torch.int64, dtype)
        if isinstance(fake, torch.SymFloat):
            return self.cast(self._real(expression(fake)), torch.float64, dtype)
        supported_if(isinstance(fake, int | float), f"with a {type(fake).__name__}")
        with np.errstate(over="ignore"):
            return self.constant(np.array(fake).astype(_DTYPES[dtype]))

    def cast(self, name: str, source: Any, dtype: Any) -> str:
        return name if source == dtype else self.add("Cast", name, to=onnx_type(dtype))

    def constant(self, array: np.ndarray[Any, Any]) -> str:
        return self.add("Constant", value=numpy_helper.from_array(array))

    def integers(self, numbers: Sequence[Any]) -> str:
        """A vector of int64, such as a shape."""
        formulas = list(map(expression, numbers))
        if all(formula.is_Integer for formula in formulas):
            return self.constant(np.array(formulas, np.int64))
        return self.add("Concat", *map(self._length, formulas), axis=0)

    def _length(self, formula: Any) -> str:
        if formula.is_Integer:
            return self.integers([formula])
        if formula.is_Symbol:
            return str(formula)
        operator, operands = _SIZE_FUNCTIONS.get(type(formula)), formula.args
        if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
            operator, operands = "Mul", [formula.base] * int(formula.exp)
        # ONNX divides towards zero. A dividend that grows is checked not to be negative in a call.
        long = dict.fromkeys(formula.free_symbols, _LONG_LENGTH)
        if operator is None or (operator == "Div" and any(x.subs(long) < 0 for x in operands)):
            raise Unsupported(f"with the length {formula}")
        return reduce(lambda a, b: self.add(operator, a, b), map(self._length, operands))

    def _real(self, formula: Any) -> str:
        """A scalar of float64, such as the ratio of two lengths."""
        if formula.is_Number:
            return self.value(float(formula), torch.float64)
        if formula.is_integer:
            return self.value(formula, torch.float64)
        if (operator := _REAL_FUNCTIONS.get(type(formula))) is None:
            raise Unsupported(f"with the number {formula}")
        first, *others = map(self._real, formula.args)
        if not others:
            return self.add(operator, first)
        return reduce(lambda a, b: self.add(operator, a, b), others, first)

    def reshaped(self, name: str, shape: Sequence[Any] | None = None) -> str:
        """By default to the shape of the result."""
        return self.add(
            "Reshape", name, self.integers(self.result.shape if shape is None else shape)
        )

    def expanded(self, name: str) -> str:
        return self.add("Expand", name, self.integers(self.result.shape))


# It gives the name of the result, or those of the first few results.
Rule = Callable[[Translation], str | Sequence[str]]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    """For all overloads of these ATen operators."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def operator_name(target: Any) -> str:
    """Without its overload, and without its namespace if that is ATen's."""
    return str(getattr(target, "overloadpacket", None) or target.__name__).removeprefix("aten.")


def translate(node: Node) -> Translation:
    if node.target is getitem:
        source, position = node.args
        return _named(Translation(node), {node.name: f"{source.name}:{position}"})
    if (
        not isinstance(node.target, torch._ops.OpOverload)
        or operator_name(node.target) not in RULES
    ):
        raise Unsupported
    values = tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    supported_if(isinstance(values[0], torch.Tensor), "of numbers")
    for tensor in (x for x in values if isinstance(x, torch.Tensor)):
        onnx_type(tensor.dtype)
        supported_if(tensor.layout == torch.strided, "of a sparse tensor")
    results = RULES[operator_name(node.target)](call := Translation(node))
    if isinstance(node.meta["val"], torch.Tensor):
        assert isinstance(results, str)
        return _named(call, {node.name: results})
    results = [results] if isinstance(results, str) else results
    used = [user.args[1] for user in node.users]
    supported_if(max(used, default=0) < len(results), "where all its results are used")
    return _named(call, {f"{node.name}:{n}": results[n] for n in used})


def _named(call: Translation, sources: dict[str, str]) -> Translation:
    for name, source in sources.items():
        call.nodes.append(helper.make_node("Identity", [source], [name], call.node.name))
    return call
