"""Sequences and optionals. They exist only during the import, so positions must be constant."""

from tunecli.dag.tensor import Tensor
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.index import Length
from tunecli.models.onnx.context import NodeContext, Operand
from tunecli.models.onnx.operators.control import MOST_ITERATIONS, stacked
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.slicing import joined, parts_of
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require


def _sequence(node: NodeContext) -> list[Tensor]:
    if not isinstance(value := node.operand(0), list):
        raise WorkloadError("input 0 must be a sequence")
    return list(value)


def _position(node: NodeContext, source: int, length: int, last: int) -> int:
    """Without the input, it is the `last` that is allowed."""
    (position,) = node.integers(source) or [last]
    require(-length <= position <= last, f"the position {position} is out of range")
    return position + length if position < 0 else position


@operator("SequenceEmpty", "SequenceConstruct")
def construct(node: NodeContext) -> list[Tensor]:
    return node.inputs


@operator("SequenceLength")
def length(node: NodeContext) -> Tensor:
    return node.builder.of_lengths([len(_sequence(node))], [], DType.INT64)


@operator("SequenceAt", "SequenceErase")
def pick(node: NodeContext) -> Operand:
    parts = _sequence(node)
    picked = parts.pop(_position(node, 1, len(parts), len(parts) - 1))
    return picked if node.type == "SequenceAt" else parts


@operator("SequenceInsert")
def insert(node: NodeContext) -> list[Tensor]:
    parts = _sequence(node)
    parts.insert(_position(node, 2, len(parts), len(parts)), node.input(1))
    return parts


@operator("SplitToSequence")
def split_to_sequence(node: NodeContext) -> list[Tensor]:
    x, split = node.input(), node.optional(1)
    axis = node.axis(x.ndim)
    if split and split.ndim:
        return parts_of(node, x, axis, node.lengths(1))
    (step,), total = node.integers(1) or [1], x.lengths[axis]
    if not (isinstance(total, int) and step > 0 and total <= step * MOST_ITERATIONS):
        raise WorkloadError(f"the number of parts must be fixed, and at most {MOST_ITERATIONS}")
    lengths: list[Length] = [min(step, total - start) for start in range(0, total, step)]
    parts = parts_of(node, x, axis, lengths)
    if split or node.attribute("keepdims"):
        return parts
    return [reshaped(node, part, x.lengths[:axis] + x.lengths[axis + 1 :]) for part in parts]


@operator("ConcatFromSequence")
def concat_from_sequence(node: NodeContext) -> Tensor:
    parts, axis = _sequence(node), node.attribute("axis")
    require(parts, "the sequence is empty")
    return stacked(node, parts, axis) if node.attribute("new_axis") else joined(node, parts, axis)


@operator("Optional")
def optional(node: NodeContext) -> Operand:
    return node.operand(0)


@operator("OptionalHasElement")
def has_element(node: NodeContext) -> Tensor:
    return node.builder.of_lengths([int(node.has(0))], [], DType.BOOL)


@operator("OptionalGetElement")
def get_element(node: NodeContext) -> Operand:
    require(node.has(0), "the optional is empty")
    return node.operand(0)
