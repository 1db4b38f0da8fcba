"""The range of an integer expression, whatever the data. It errs on the wide side."""

from collections.abc import Sequence

from tunecli.ir.expr import Binary, Cast, Const, Expr, Select, children, walk
from tunecli.ir.index import Index, Var

Range = tuple[int, int]


def value_range(root: Expr) -> Range:
    ranges: dict[int, Range | None] = {}
    for node in walk([root]):
        known = [ranges[id(child)] for child in children(node)]
        found = None if None in known else _unwrapped(node, [each for each in known if each])
        if not node.dtype.is_float and not (found and node.dtype.holds(*found)):
            found = int(node.dtype.limits[0]), int(node.dtype.limits[1])
        ranges[id(node)] = None if node.dtype.is_float else found
    result = ranges[id(root)]
    assert result, "only integers have a range"
    return result


def _unwrapped(node: Expr, operands: Sequence[Range]) -> Range | None:
    """The range if integers had no width, or None if there is no rule for the node."""
    match node:
        case Var() | Index():
            return node.low, node.high
        case Const(int(value)):
            return value, value
        case Cast() if node.dtype.is_integer:
            return operands[0]
        case Select():
            return min(operands[1][0], operands[2][0]), max(operands[1][1], operands[2][1])
        case Binary(op):
            return _of_binary(op, *operands)
    return None


def _of_binary(op: str, a: Range, b: Range) -> Range | None:
    match op:
        case "add":
            corners = [a[0] + b[0], a[1] + b[1]]
        case "sub":
            corners = [a[0] - b[1], a[1] - b[0]]
        case "mul":
            corners = [x * y for x in a for y in b]
        case "min" | "max":
            corners = list(map(min if op == "min" else max, a, b))
        case "floordiv" if b[0] > 0:
            corners = [x // y for x in a for y in b]
        case "shr" if b[0] >= 0:
            corners = [x >> y for x in a for y in b]
        case "mod" if b[0] > 0:
            corners = [0, b[1] - 1]
        case "and" if max(a[0], b[0]) >= 0:
            corners = [0, min(high for low, high in (a, b) if low >= 0)]
        case _:
            return None
    return min(corners), max(corners)
