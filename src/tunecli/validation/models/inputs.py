"""The data that a model is checked and timed on: the user's, or seeded data that suits it."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

import numpy as np

from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.index import Var, length_at
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.plan import Plan
from tunecli.reference.values import Array

Arrays = Mapping[str, Array]

# The first range is valid for a count, a divisor or an exponent; the second for almost any index;
# and the third for an index into a batch of one.
COUNTS, INDICES, ZEROS = (1, 4), (0, 1), (0, 0)

# For each operator that looks up rows: the positions of its indices, each with that of its table.
_LOOKUPS = {
    "Gather": {1: 0},
    "GatherElements": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "ScatterElements": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "RotaryEmbedding": {1: 2, 3: 1},
}
# These pass on the elements of their first input.
_PASSING = {"Cast", "Concat", "DequantizeLinear", "Expand", "Flatten", "Gather", "Identity"}
_PASSING |= {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}


def model_inputs(
    file: OnnxFile,
    plan: Plan,
    sizes: Mapping[str, int],
    given: Arrays | None = None,
    seed: int = 0,
    integers: tuple[int, int] = COUNTS,
) -> dict[str, Array]:
    """An array for each input. Those in `given` are used if they have the shape for `sizes`.
    `integers` is the range for those whose use is not known."""
    values: dict[Var, int] = {size: sizes.get(size.name, 1) for size in plan.sizes}
    rng, arrays = np.random.default_rng(seed), {}
    for name, tensor in plan.inputs.items():
        shape = tuple(length_at(length, values) for length in tensor.lengths)
        if given and name in given and given[name].shape == shape:
            drawn = given[name]
        else:
            drawn = _drawn(file, name, tensor, shape, rng, integers)
        arrays[name] = np.asarray(drawn, DType.named(tensor.dtype).value, order="C")
    return arrays


def _drawn(
    file: OnnxFile,
    name: str,
    tensor: Buffer,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    integers: tuple[int, int],
) -> Array:
    if "mask" in name.lower() and shape:
        # GroupQueryAttention does not say what it gives for a token that is padding.
        pads = all(node.op_type != "GroupQueryAttention" for node in file.proto.graph.node)
        return _mask(shape) if pads else np.ones(shape)
    if tensor.dtype.is_float:
        return rng.standard_normal(shape, np.float32)
    rows = min(_table_lengths(file, name), default=inf)
    if "position" in name.lower() and shape:
        return np.broadcast_to(np.arange(shape[-1]) % rows, shape)
    low, high = tensor.dtype.limits
    if rows < inf and integers != ZEROS:
        low, high = 0, min(high, rows - 1)
    elif tensor.dtype.bytes > 1:
        low, high = integers
    return rng.integers(int(low), int(high), shape, endpoint=True)


def _mask(shape: tuple[int, ...]) -> Array:
    """Ones, with padding at the end of each row. The rows differ in how much."""
    *outer, length = shape
    rows = np.arange(np.prod(outer, dtype=int)).reshape(*outer, 1)
    return np.asarray(np.arange(length) < np.maximum(1, length - length // 5 - rows % 3))


def _table_lengths(file: OnnxFile, name: str) -> Iterator[int]:
    """Of the tables that the input's elements index. One of unknown length counts as 2."""
    graph, carriers = file.proto.graph, {name}
    shapes: dict[str, Sequence[int]] = {
        value.name: [x.dim_value for x in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info)
    }
    shapes |= {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            shapes[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in ("Cast", "DequantizeLinear", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        for position, table in _LOOKUPS.get(node.op_type, {}).items():
            if position < len(node.input) and node.input[position] in carriers:
                axis = attributes["axis"].i if "axis" in attributes else 0
                shape = shapes.get(node.input[table])
                yield (shape[axis] if shape else 0) or 2
        if node.op_type in _PASSING and node.input[0] in carriers:
            carriers.update(node.output)
