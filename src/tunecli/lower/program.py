"""The result of lowering."""

from __future__ import annotations

from dataclasses import dataclass

from tunecli.ir.buffer import Buffer
from tunecli.ir.printer import format_stmt
from tunecli.ir.stmt import Call, Stmt, statements_in


@dataclass(frozen=True)
class Function:
    """Every load and store in `body` has one index, which counts elements of its buffer."""

    name: str
    parameters: tuple[Buffer, ...]
    body: Stmt


@dataclass(frozen=True)
class Program:
    """`main` takes the inputs and then the outputs. The input at each position in `packers` must
    first go through that function, which takes it plain and writes it packed."""

    main: Function
    packers: dict[int, Function]

    @property
    def functions(self) -> tuple[Function, ...]:
        return (*self.packers.values(), self.main)

    @property
    def libraries(self) -> tuple[str, ...]:
        calls = (each for each in statements_in(self.main.body) if isinstance(each, Call))
        return tuple(dict.fromkeys(call.library for call in calls))


def format_program(program: Program) -> str:
    return "\n\n".join(
        f"def {function.name}({', '.join(buffer.name for buffer in function.parameters)}):\n  "
        + format_stmt(function.body).replace("\n", "\n  ")
        for function in program.functions
    )
