"""The result of lowering, for any target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import wraps

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.index import Length, Size
from tunecli.ir.printer import format_length
from tunecli.ir.stmt import Allocate, LibraryCall, Stmt
from tunecli.ir.stmt_printer import format_stmt
from tunecli.ir.visit import statements_in
from tunecli.ir.workspace import Workspace
from tunecli.lower.cuda.launch import Launch


@dataclass(frozen=True)
class Function:
    """A function for a GPU has a `launch`. One for the CPU has a `workspace`, and the `offsets` of
    its scratch buffers in the parts of that, once they have been planned. It may write the
    `streamed` parameters past the caches, and fetch panels of the `prefetched` buffers ahead. Both
    sets hold flat buffers."""

    name: str
    parameters: tuple[Buffer, ...]
    body: Stmt
    launch: Launch | None = None
    workspace: Workspace = field(default_factory=Workspace)
    offsets: Mapping[Buffer, Length] = field(default_factory=dict)
    streamed: frozenset[Buffer] = frozenset()
    prefetched: frozenset[Buffer] = frozenset()
    sizes: tuple[Size, ...] = ()  # Its arguments after the `parameters`.

    def scratch(self, scope: Scope) -> list[Buffer]:
        allocations = (each for each in statements_in(self.body) if isinstance(each, Allocate))
        return list(dict.fromkeys(b for x in allocations for b in x.buffers if b.scope is scope))


@dataclass(frozen=True)
class Program:
    """`functions` run in order. `buffers` are the inputs, of which there are `inputs`, the outputs,
    and then the results that pass between functions. The input at each position in `packers` must
    first go through that function, which takes it plain and writes it packed."""

    name: str
    buffers: tuple[Buffer, ...]
    inputs: int
    functions: tuple[Function, ...]
    packers: Mapping[int, Function] = field(default_factory=dict)

    @property
    def all_functions(self) -> tuple[Function, ...]:
        return (*self.packers.values(), *self.functions)

    @property
    def libraries(self) -> tuple[str, ...]:
        nested = (each for function in self.functions for each in statements_in(function.body))
        return tuple(dict.fromkeys(x.library for x in nested if isinstance(x, LibraryCall)))

    def mapped(self, change: Pass) -> Program:
        packers = {position: change(packer) for position, packer in self.packers.items()}
        return replace(self, functions=tuple(map(change, self.functions)), packers=packers)

    def __str__(self) -> str:
        return "\n\n".join(map(_function_text, self.all_functions))


Pass = Callable[[Function], Function]


def on_body(change: Callable[..., Stmt], *arguments: object) -> Pass:
    """The pass that calls `change(body, *arguments)`, under the name of `change`."""

    @wraps(change)
    def changed(function: Function) -> Function:
        return replace(function, body=change(function.body, *arguments))

    return changed


def _function_text(function: Function) -> str:
    names = [*(x.name for x in function.parameters), *(x.name for x in function.sizes)]
    heading = f"def {function.name}({', '.join(names)})"
    if launch := function.launch:
        grid = ", ".join(map(format_length, launch.grid_lengths))
        heading = f"kernel {heading.removeprefix('def ')}, grid ({grid}), block {launch.block}"
    offsets = function.offsets.items()
    places = [f"# {b.name}: {b.scope} workspace + {format_length(at)}" for b, at in offsets]
    places += [f"# {b.name}: streamed" for b in function.parameters if b in function.streamed]
    return "\n  ".join([f"{heading}:", *places, *format_stmt(function.body).splitlines()])
