"""Lengths and requirements as formulas in Python's syntax, for the JSON of an export."""

import ast
import keyword
from collections.abc import Iterable, Sequence

from tunecli.dag.operation import Requirement
from tunecli.exporters.names import identifiers
from tunecli.ir.index import Index, Length, Size, Var, as_length
from tunecli.ir.printer import format_length


class FormulaWriter:
    """Each size has one of the `names`, which are identifiers."""

    def __init__(self, sizes: Sequence[Size]) -> None:
        taken = ["min", "max", *keyword.kwlist]
        self.names = identifiers((size.name for size in sizes), taken)
        self._renamed: dict[Var, Index] = {
            size: Index.of(Size(name, size.limit)) for size, name in zip(sizes, self.names)
        }

    def of(self, length: Length) -> int | str:
        """A divisor of 0 counts as 1 in a kernel, and would be an error in Python."""
        if isinstance(length := as_length(length), int):
            return length
        tree = ast.parse(format_length(length.substitute(self._renamed)))
        for node in list(ast.walk(tree)):
            match node:
                case ast.BinOp(_, ast.FloorDiv() | ast.Mod(), by) if type(by) is not ast.Constant:
                    node.right = ast.Call(ast.Name("max"), [by, ast.Constant(1)], [])
        return ast.unparse(tree)

    def all(self, lengths: Iterable[Length]) -> list[int | str]:
        return list(map(self.of, lengths))

    def conditions(self, requirements: Iterable[Requirement]) -> list[str]:
        return [
            " or ".join(
                [*(f"{x} == 0" for x in self.all(each.lengths)), f"{self.of(each.excess)} < 0"]
            )
            for each in requirements
        ]
