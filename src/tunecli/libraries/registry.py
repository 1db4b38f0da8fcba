"""What a library must offer, and the libraries that there are."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Protocol

from tunecli import libraries
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.stmt import Stmt


class Library(Protocol):
    device: str  # `cpu` or `gpu`.
    link_flags: str  # What a C program that uses exported calls is linked with.

    def takes(self, op: Compute) -> bool: ...

    def calls(self, op: Compute, memory: Mapping[Buffer, Buffer]) -> Stmt:
        """Computes all of `op`. `memory` has the row-major buffer of each tensor."""

    def addresses(self) -> dict[str, int]:
        """Loads the library, and gives the functions that `calls` uses."""

    def use_threads(self, count: int) -> None:
        """Affects the whole process, so it is only for tunecli's own workers."""


@cache
def known_libraries() -> dict[str, Library]:
    names = (module.name for module in pkgutil.iter_modules(libraries.__path__))
    modules = {name: import_module(f"{libraries.__name__}.{name}") for name in names}
    return {name: module.LIBRARY for name, module in modules.items() if name != "registry"}
