"""Operators in plain numpy, for where onnx's evaluator is slow or wrong, or has none."""

from onnx.reference.op_run import OpRun


def own_operators() -> list[type[OpRun]]:
    return []
