"""Reductions, and the softmaxes and scans along one dimension."""

from math import inf, prod
from typing import Any

import torch

from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    example,
    operator_name,
    rule,
    supported_if,
)

_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "prod": "ReduceProd"}
_REDUCTIONS |= {"amax": "ReduceMax", "amin": "ReduceMin", "any": "ReduceMax", "all": "ReduceMin"}
_NORMS = {1: "ReduceL1", 2: "ReduceL2", inf: "ReduceMax"}


def _dims(call: Translation) -> list[int]:
    supported_if(rank := len(call.shape_of("self")), "of a scalar")
    given = call["dim"]
    return [given] if isinstance(given, int) else list(given or range(rank))


def _reduced(call: Translation, operator: str, x: str) -> str:
    return call.add(operator, x, call.integers(_dims(call)), keepdims=int(bool(call["keepdim"])))


@rule(*_REDUCTIONS)
def reduce(call: Translation) -> str:
    name = operator_name(call.node.target)
    if name not in ("any", "all") and call.result.dtype != torch.bool:
        return _reduced(call, _REDUCTIONS[name], call.operand("self"))
    supported_if(name not in ("sum", "prod") and call["dim"] != [], "of booleans")
    flags = call.cast(call.operand("self", torch.bool), torch.bool, torch.int32)
    return call.cast(_reduced(call, _REDUCTIONS[name], flags), torch.int32, call.result.dtype)


@rule("max", "min")
def extreme(call: Translation) -> str | list[str]:
    supported_if(call["other"] is None and call.result.dtype != torch.bool, "of these operands")
    side = operator_name(call.node.target).capitalize()
    value = _reduced(call, f"Reduce{side}", call.operand("self"))
    return value if call["dim"] is None else [value, _position(call, f"Arg{side}")]


@rule("argmax", "argmin")
def position_of_extreme(call: Translation) -> str:
    return _position(call, f"Arg{operator_name(call.node.target)[3:].capitalize()}")


def _position(call: Translation, operator: str) -> str:
    x, shape = call["self"].name, call.shape_of("self")
    if call["dim"] is None or not shape:
        x = call.reshaped(x, [prod(shape)])
    return call.reshaped(call.add(operator, x, axis=(call["dim"] or 0) if shape else 0))


@rule("var", "var_mean")
def variance(call: Translation) -> str | list[str]:
    x, dims, shape = call.operand("self"), _dims(call), call.shape_of("self")
    mean = call.add("ReduceMean", x, call.integers(dims))
    squares = _reduced(call, "ReduceSumSquare", call.add("Sub", x, mean))
    count = call.value(prod(shape[n] for n in dims))
    divisor = call.add("Max", call.add("Sub", count, call.value(_correction(call))), call.value(0))
    result = call.add("Div", squares, divisor)
    return result if isinstance(example(call.node), torch.Tensor) else [result, call.reshaped(mean)]


def _correction(call: Translation) -> Any:
    given = [call[name] for name in ("correction", "unbiased") if call[name] is not None]
    return given[0] if given else 1


@rule("linalg_vector_norm")
def norm(call: Translation) -> str:
    supported_if(call["ord"] in _NORMS, f"of order {call['ord']}")
    x = call.operand("self")
    return _reduced(call, _NORMS[call["ord"]], call.add("Abs", x) if call["ord"] == inf else x)


@rule("_softmax", "_log_softmax")
def softmax(call: Translation) -> str:
    operator = "Softmax" if operator_name(call.node.target) == "_softmax" else "LogSoftmax"
    return call.add(operator, call.operand("self"), axis=_dims(call)[0])


@rule("cumsum")
def cumulative_sum(call: Translation) -> str:
    return call.add("CumSum", call.operand("self"), call.value(_dims(call)[0], torch.int64))
