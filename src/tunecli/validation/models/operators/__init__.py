"""Operators in plain numpy, for where onnx's evaluator is slow or wrong, or has none.

They are written from the operators' specifications, and use nothing of the importer or of `ops`.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from onnx.reference.op_run import OpRun

from tunecli.validation.models.operators.loop import Loop


@cache
def own_operators() -> list[type[OpRun]]:
    """Those in the `table` of each module here."""
    modules = [import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__)]
    tables = [module.table for module in modules if hasattr(module, "table")]
    return [Loop, *(operator for table in tables for operator in table.operators)]
