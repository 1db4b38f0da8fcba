"""Operators in plain numpy, for where onnx's evaluator is slow or wrong, or has none.

They are written from the operators' specifications, and use nothing of the importer or of `ops`.
"""

from onnx.reference.op_run import OpRun

from tunecli.validation.models.operators import basic, quantised, resampling, windows
from tunecli.validation.models.operators.loop import Loop
from tunecli.validation.models.operators.table import OperatorTable

_TABLES: list[OperatorTable] = [basic.table, quantised.table, resampling.table, windows.table]


def own_operators() -> list[type[OpRun]]:
    return [Loop, *(operator for table in _TABLES for operator in table.operators)]
