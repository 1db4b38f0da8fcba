"""A loop state as an indented loop nest, for people to read."""

from collections.abc import Iterator

from tunecli.dag.operation import Compute
from tunecli.ir.expr import Const
from tunecli.ir.printer import format_expr
from tunecli.schedule.bounds import Bounds, infer_bounds
from tunecli.schedule.state import Stage, State


def format_loops(state: State) -> str:
    """Loops of one iteration are left out."""
    bounds = infer_bounds(state)
    roots = [stage for stage in bounds if stage.attach_point is None]
    return "\n".join(line for stage in roots for line in _lines(state, bounds, stage, ""))


def format_compute(op: Compute) -> str:
    target = f"{op.name}[{', '.join(axis.name for axis in op.axes)}]"
    body = ", ".join(map(format_expr, op.body))
    if op.reducer is None:
        return f"{target} = {body}"
    sign = {"add": "+", "max": "max", "min": "min", None: "reduce"}[op.reducer.op]
    where = "" if isinstance(op.where, Const) else f" where {format_expr(op.where)}"
    return f"{target} {sign}= {body}{where}"


def _lines(state: State, bounds: Bounds, stage: Stage, indent: str) -> Iterator[str]:
    for loop in stage.loops:
        extent = bounds[stage].counters[loop].extent
        if extent > 1:
            kind = f"{loop.annotation.label} " if loop.annotation else "lanes " * loop.in_lanes
            yield f"{indent}{kind}for {loop.name} in range({extent}):"
            indent += "  "
        for inner in state.attached(stage, loop):
            yield from _lines(state, bounds, inner, indent)
    yield indent + format_compute(bounds[stage].op) + "  # packed" * stage.packed
