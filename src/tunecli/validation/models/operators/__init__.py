"""Operators in plain numpy, for where onnx's evaluator is slow or wrong, or has none.

They are written from the operators' specifications, and use nothing of the importer or of `ops`.
"""

from onnx.reference.op_run import OpRun

from tunecli.validation.models.operators import basic, quantised, recurrent, resampling, windows
from tunecli.validation.models.operators.loop import Loop
from tunecli.validation.models.operators.table import OperatorTable

_TABLES: list[OperatorTable] = [
    module.table for module in (basic, quantised, recurrent, resampling, windows)
]


def own_operators() -> list[type[OpRun]]:
    return [Loop, *(operator for table in _TABLES for operator in table.operators)]
