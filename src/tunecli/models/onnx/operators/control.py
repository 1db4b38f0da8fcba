"""Control flow. A graph has none, so a branch is chosen and a loop unrolled as it is imported."""

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto

from tunecli.dag.functions import if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.errors import WorkloadError
from tunecli.ir.index import Index
from tunecli.models.onnx.context import NodeContext, Operand, Results
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.slicing import joined
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require

MOST_ITERATIONS = 512
_TOO_LONG = f"loops are unrolled, and this one has more than {MOST_ITERATIONS} iterations"


@operator("If")
def branch(node: NodeContext) -> Results:
    """Where the condition is not known, both branches are computed if their shapes agree."""
    condition, graphs = node.input(), [node.attribute(f"{x}_branch") for x in ("then", "else")]
    require(condition.length == 1, "the condition must have one element")
    if node.builder.is_static(condition):
        (holds,) = node.elements(condition)
        if isinstance(holds, Index) and any(x.op_type == "Squeeze" for x in graphs[0].node):
            # PyTorch exports `squeeze` so. The ranks differ, and the model means the axis to go.
            node.sizes.require_at_most(1, holds)
            holds = 1
        if isinstance(holds, int):
            return tuple(node.run(graphs[0 if holds else 1], []))
    try:
        return _both_branches(node, graphs)
    except WorkloadError:
        node.elements(condition)  # This asks for the inputs that decide it, if any do.
        raise


def _both_branches(node: NodeContext, graphs: Sequence[GraphProto]) -> Results:
    """Neither may need anything of the sizes, since that need not hold where it is not taken."""
    before = dict(node.sizes.solved), dict(node.sizes.requirements)
    sides = [list(map(_tensor, node.run(graph, []))) for graph in graphs]
    first, second = ([(x.lengths, x.dtype) for x in side] for side in sides)
    is_free = before == (node.sizes.solved, node.sizes.requirements)
    require(first == second and is_free, "the branches differ in their shapes")
    chosen = node.scalar(0)
    return tuple(node.map(lambda x, y: if_then_else(chosen, x, y), *pair) for pair in zip(*sides))


def _tensor(value: Operand) -> Tensor:
    if not isinstance(value, Tensor):
        raise WorkloadError("a subgraph gives something else where a tensor is needed")
    return value


def stacked(node: NodeContext, values: Sequence[Operand], axis: int = 0) -> Tensor:
    parts = list(map(_tensor, values))
    axis = node.axis(parts[0].ndim + 1, axis)
    rows = [reshaped(node, x, [*x.lengths[:axis], 1, *x.lengths[axis:]]) for x in parts]
    return joined(node, rows, axis)


@operator("Loop")
def loop(node: NodeContext) -> Results:
    body, (most,) = node.attribute("body"), node.integers(0) or [MOST_ITERATIONS + 1]
    going = node.input(1) if node.has(1) else node.constant(np.array(True))
    carried = [node.operand(n) for n in range(2, len(node.operands))]
    scanned: list[list[Operand]] = []
    for iteration in range(most):
        if node.has(1) and not node.array(going).all():
            break
        require(iteration < MOST_ITERATIONS, _TOO_LONG)
        counter = node.constant(np.array(iteration, np.int64))
        condition, *results = node.run(body, [counter, going, *carried])
        going, carried = _tensor(condition), results[: len(carried)]
        scanned.append(results[len(carried) :])
    has_scans = len(body.output) > 1 + len(carried)
    require(scanned or not has_scans, "it has no iterations, so its results have no shape")
    return *carried, *(stacked(node, column) for column in zip(*scanned))


@operator("Scan")
def scan(node: NodeContext) -> Results:
    require(node.opset >= 9, "the form of opset 8, which has a batch axis, is not supported")
    inputs, first = node.inputs, len(node.operands) - node.attribute("num_scan_inputs")
    require(0 <= first < len(inputs), "num_scan_inputs is out of range")
    state: Sequence[Operand] = inputs[:first]
    sources = inputs[first:]

    def settings(name: str, length: int) -> list[int]:
        values: list[int] = node.attribute(name) or [0] * length
        require(len(values) == length, f"{name} must have {length} numbers")
        return values

    axes = [
        node.axis(x.ndim, n) for x, n in zip(sources, settings("scan_input_axes", len(sources)))
    ]
    steps, *others = (x.lengths[axis] for x, axis in zip(sources, axes))
    if isinstance(steps, Index) or not steps or any(other != steps for other in others):
        raise WorkloadError("the scanned axes must have one length, which is fixed and not 0")
    require(steps <= MOST_ITERATIONS, _TOO_LONG)
    backwards, scanned = settings("scan_input_directions", len(sources)), []
    for step in range(steps):
        places = (steps - 1 - step if is_backward else step for is_backward in backwards)
        rows = [_row(node, *each) for each in zip(sources, axes, places)]
        results = node.run(node.attribute("body"), [*state, *rows])
        state = results[:first]
        scanned.append(results[first:])
    columns = list(zip(*scanned))
    ways = (settings(f"scan_output_{name}", len(columns)) for name in ("axes", "directions"))
    stacks = (stacked(node, x[:: -1 if back else 1], axis) for x, axis, back in zip(columns, *ways))
    return *state, *stacks


def _row(node: NodeContext, x: Tensor, axis: int, index: int) -> Tensor:
    lengths = [*x.lengths[:axis], *x.lengths[axis + 1 :]]
    row = node.compute(lengths, lambda *at: x(*at[:axis], index, *at[axis:]), "slice")
    return node.builder.folded(row, node.origin)
