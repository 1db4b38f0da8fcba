"""What a library must offer, and the libraries that there are."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tunecli.dag.operation import Compute
    from tunecli.ir.buffer import Buffer
    from tunecli.ir.stmt import Stmt

# By the name of a library's module: `cpu` or `gpu`. Reading a target needs only this.
LIBRARY_DEVICES = {"cblas": "cpu"}


class Library(Protocol):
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
    return {name: import_module(f"tunecli.libraries.{name}").LIBRARY for name in LIBRARY_DEVICES}
