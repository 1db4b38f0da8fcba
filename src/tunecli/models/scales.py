"""Folds a scale for each filter, such as a batch norm's, into the weights of the sum before it."""

from dataclasses import replace
from typing import NamedTuple

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Const, Expr, Load, binary, loads, variables_in
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.models.graph import Computed, Graph, Provenance
from tunecli.models.patterns import affine_indices, moving, with_loads
from tunecli.rewrites.products import is_plain_sum, reindexed


class _Affine(NamedTuple):
    """`sum * scale + shift`, in terms of the sum's axes. None is a scale of 1, or a shift of 0."""

    scale: Expr | None = None
    shift: Expr | None = None

    def then(self, op: str, operand: Expr) -> "_Affine":
        scale, shift = self
        if op in ("add", "sub"):
            return _Affine(scale, binary(op, shift or Const(0.0, operand.dtype), operand))
        scale = binary(op, scale or Const(1.0, operand.dtype), operand)
        return _Affine(scale, shift and binary(op, shift, operand))


def fold_scales(graph: Graph) -> Graph:
    sources = dict(graph.sources)
    graph = replace(graph, constants=graph.constants.only(graph.constants), sources=sources)
    changed: dict[Computed, list[Compute]] = {}
    for op in graph.operations:
        if isinstance(op, Compute) and (weights := _weights(graph, op)):
            filters = [x for x in moving(op.axes) if Index.of(x) in weights.indices]
            if len(filters) == 1 and (found := _scaled_reader(graph, op, filters[0])):
                changed[found[0]] = stages = _folded(graph, op, weights, filters[0], *found)
                if found[1].shift and (source := sources.get(op.outputs[0])):
                    sources[stages[0].outputs[0]] = Provenance(source.node)
    return graph.with_operations(new for op in graph.operations for new in changed.get(op, [op]))


def _weights(graph: Graph, op: Compute) -> Load | None:
    """Narrower floats would be rounded once more."""
    term = op.body[0]
    if not (is_plain_sum(op) and isinstance(term, Binary) and term.op == "mul"):
        return None
    factors = (x for x in (term.b, term.a) if isinstance(x, Load))
    weights = next((x for x in factors if graph.is_stored_constant(x.buffer)), None)
    is_read_once = weights and sum(x.buffer is weights.buffer for x in loads([term])) == 1
    return weights if is_read_once and term.dtype in (DType.FLOAT32, DType.FLOAT64) else None


def _scaled_reader(graph: Graph, op: Compute, filters: Var) -> tuple[Compute, _Affine] | None:
    """The last of a chain of maps that is affine in the sum, if it scales the sum."""
    tensor, form, found = op.outputs[0], _Affine(), None
    while tensor not in graph.returned and len(graph.readers[tensor]) == 1:
        reader = graph.readers[tensor][0]
        if not isinstance(reader, Compute) or reader.reducer or len(reader.body) > 1:
            break
        if reader.lengths != op.lengths:
            break
        (body,) = simplify(reader.body, dict(zip(reader.axes, map(Index.of, op.axes))))
        element = Load(tensor, tuple(map(Index.of, op.axes)))
        if not (extended := _extended(graph, form, body, element, filters)):
            break
        tensor, form = reader.outputs[0], extended
        found = (reader, form) if form.scale else None
    return found


def _extended(graph: Graph, form: _Affine, node: Expr, read: Load, filters: Var) -> _Affine | None:
    """The form of `node`, given that of what it reads."""
    match node:
        case Load(read.buffer, read.indices):
            return form
        case Binary("add" | "sub" | "mul" | "div" as op, a, b):
            for inner, operand in ((a, b), (b, a)) if op in ("add", "mul") else ((a, b),):
                is_known = all(load.buffer in graph.constants for load in loads([operand]))
                if is_known and variables_in([operand]) <= {filters}:
                    found = _extended(graph, form, inner, read, filters)
                    return found and found.then(op, operand)
    return None


def _folded(
    graph: Graph, op: Compute, weights: Load, filters: Var, last: Compute, form: _Affine
) -> list[Compute]:
    """The sum with scaled weights, and then its bias if it has one."""
    assert form.scale and affine_indices(weights)
    old, dimension = weights.buffer, weights.indices.index(Index.of(filters))
    axes = [filters if n == dimension else Var(f"i{n}", x) for n, x in enumerate(old.shape)]
    scaled = _constant(graph, axes, binary("mul", Load(old, tuple(axes)), form.scale))
    total = Buffer.of(op.name, op.lengths, old.dtype) if form.shift else last.outputs[0]
    op = with_loads(op, lambda x: Load(scaled, x.indices) if x.buffer is old else x)
    stages = [replace(op, outputs=(total,))]
    if form.shift:
        at = tuple(map(Index.of, last.axes))
        bias = Load(_constant(graph, [filters], form.shift), (at[op.axes.index(filters)],))
        stages.append(replace(last, body=(binary("add", Load(total, at), bias),)))
    return stages


def _constant(graph: Graph, axes: list[Var], value: Expr) -> Buffer:
    tensor = Buffer("folded", tuple(axis.extent for axis in axes), value.dtype)
    graph.constants.fold(Compute(tensor.name, (tensor,), tuple(axes), (reindexed(value, {}),)))
    return tensor
