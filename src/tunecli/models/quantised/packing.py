"""Packs the codes that have fewer than eight bits into whole bytes."""

from functools import partial

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Const, Expr, Load, binary, cast, variables_in
from tunecli.ir.simplify import fold
from tunecli.models.editing import Editor
from tunecli.models.graph import Graph
from tunecli.models.patterns import is_product, loads_of
from tunecli.models.quantised.coded import as_codes
from tunecli.models.quantised.fields import packed_codes


def pack_codes(graph: Graph) -> Graph:
    editor = Editor(graph)
    for op in graph.operations:
        editor.keep(_with_packed_codes(graph, editor, op) if isinstance(op, Compute) else op)
    return editor.graph()


def _with_packed_codes(graph: Graph, editor: Editor, op: Compute) -> Compute:
    def packed(node: Expr) -> Expr:
        found = as_codes(node)
        if not (found and found.bits < 8 and found.codes.indices):
            return node
        if not graph.is_stored_constant(found.codes.buffer):
            return node
        return packed_along(editor, found.codes, found.bits, _dimension(graph, op, found.codes))

    return op.rewritten(packed) if any(x.dtype is DType.UINT8 for x in op.inputs) else op


def _dimension(graph: Graph, op: Compute, codes: Load) -> int:
    """The last that a product sums over, since its vectors run along another. Or else the last."""
    summed = set(op.reduce_axes)
    for reader in filter(is_product, graph.readers[op.outputs[0]]):
        assert isinstance(reader, Compute)
        for load in (x for x in loads_of(reader) if x.buffer in op.outputs):
            used = (variables_in([index]) for index in load.indices)
            summed.update(x for x, own in zip(op.axes, used) if own & {*reader.reduce_axes})
    sides = enumerate(zip(codes.indices, codes.buffer.shape))
    found = [(length, n) for n, (index, length) in sides if variables_in([index]) & summed]
    return max(
        (n for length, n in found if length % 4 == 0), default=max(found, default=(0, -1))[1]
    )


def packed_along(editor: Editor, codes: Load, bits: int, dimension: int) -> Expr:
    """The same code, from a constant in which neighbours along the `dimension` share a byte."""
    old, fields, constants = codes.buffer, 8 // bits, editor.constants
    shape, indices = list(old.shape), list(codes.indices)
    index, count = cast(indices[dimension], DType.INT64), Const(fields, DType.INT64)
    shape[dimension] = -(-shape[dimension] // fields)
    indices[dimension] = fold(binary("floordiv", index, count))

    read = constants.recipe(partial(packed_codes, bits=bits, dimension=dimension), old)
    constants.add(new := Buffer(old.name, tuple(shape), DType.UINT8), read)
    shift = fold(binary("mul", fold(binary("mod", index, count)), Const(bits, DType.INT64)))
    byte = binary("shr", Load(new, tuple(indices)), cast(shift, DType.UINT8))
    return binary("and", byte, Const(2**bits - 1, DType.UINT8))
