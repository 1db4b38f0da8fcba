"""The size of a function's scratch memory, which lowering plans and each call provides."""

from collections.abc import Mapping
from dataclasses import dataclass

from tunecli.ir.index import Length, Var, length_at


@dataclass(frozen=True)
class Workspace:
    """A CPU function's scratch memory: one part for all threads, then a part for each."""

    global_bytes: Length = 0
    local_bytes: Length = 0

    def bytes(self, threads: int, sizes: Mapping[Var, int] | None = None) -> int:
        return length_at(self.global_bytes + threads * self.local_bytes, sizes or {})
