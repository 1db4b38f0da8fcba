"""Turns plain functions into operators of onnx's evaluator."""

from collections.abc import Callable
from inspect import signature
from typing import Any, TypeVar

from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op

MICROSOFT = "com.microsoft"

Function = TypeVar("Function", bound=Callable[..., Any])


class OperatorTable:
    def __init__(self) -> None:
        self.operators: list[type[OpRun]] = []

    def add(self, name: str, domain: str = "") -> Callable[[Function], Function]:
        """The function takes a node's inputs by position and its attributes by name, and returns
        an array or a tuple. It may also take the `opset`, and the number of `outputs`. If it
        returns None, onnx's own operator runs instead."""

        def added(function: Function) -> Function:
            members = {"op_domain": domain, "function": staticmethod(function)}
            self.operators.append(type(name, (_Operator,), members))
            return function

        return added


class _Operator(OpRun):
    op_schema = None  # Defaults come from the function, since the newest schema's may not apply.
    function: Callable[..., Any]

    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        opset = self.run_params["opsets"][self.domain]
        offered = {"opset": opset, "outputs": len(self.output)}
        taken = {
            name: x for name, x in offered.items() if name in signature(self.function).parameters
        }
        given = list(inputs)
        while given and given[-1] is None and len(given) > _least_inputs(self.function):
            given.pop()  # Exporters leave empty names for inputs that are newer than ours.
        result = self.function(*given, **attributes, **taken)
        if result is None:
            theirs = load_op(self.domain, self.op_type, opset)
            return theirs(self.onnx_node, self.run_params).run(*inputs)
        return result if isinstance(result, tuple) else (result,)


def _least_inputs(function: Callable[..., Any]) -> int:
    parameters = signature(function).parameters.values()
    return sum(x.kind is x.POSITIONAL_OR_KEYWORD and x.default is x.empty for x in parameters)
