"""The operators that can be imported, by domain and type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunecli.models.onnx.context import NodeContext, Results

    Implementation = Callable[[NodeContext], Results]

MICROSOFT = "com.microsoft"
_OPERATORS: dict[tuple[str, str], Implementation] = {}


def operator(*types: str, domain: str = "") -> Callable[[Implementation], Implementation]:
    """Registers a function that gives a node's result, or a tuple of its results. A result that
    the node does not ask for may be None, or left off the end.

    It must not look at the operation behind an input, since its work is copied for other nodes
    whose inputs have the same shapes and types.
    """

    def register(function: Implementation) -> Implementation:
        for each in types:
            assert (domain, each) not in _OPERATORS, f"{each} has two implementations"
            _OPERATORS[domain, each] = function
        return function

    return register


@cache
def implementations() -> Mapping[tuple[str, str], Implementation]:
    """Those of every module in `operators`."""
    package = import_module("tunecli.models.onnx.operators")
    for module in iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return _OPERATORS
