"""The sizes of the test data for a deep graph.

With weights of unit size, each layer's result is the root of its width times the last one's. That
overflows float16, makes biases negligible and saturates a softmax, so that faults do not show.
So weights are drawn as a network's are initialised, with small biases and with gains near 1.
"""

from collections import defaultdict
from dataclasses import replace
from math import isfinite, sqrt

from tunecli.dag.graph import Dag, with_bodies
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Unary, loads, walk
from tunecli.reference.regions import factors_of

# A graph is deep if this many sums of products follow one another.
_DEEP = 3
# A branch that is added to a skip connection is kept small, or attention would make all rows alike.
_BRANCH_SCALE = 0.5
_USUAL_CODE, _USUAL_PRODUCT = 30, 1e4  # The size of a quantised value, and of two bytes' product.
_RECTIFIER_GAIN = sqrt(2)  # An activation such as ReLU takes about half of the variance away.


def weight_scales(dag: Dag) -> dict[Buffer, float]:
    """The factor for each input that is the weights of a layer; none unless the graph is deep.
    A layer in a step of a recurrence follows itself, so it is deep."""
    repeated = [stage for op in dag.primitives for stage in op.body]
    dag = replace(dag, operations=tuple(with_bodies(dag.operations)))
    graph = _Graph(dag)
    if max(graph.depths.values()) < _DEEP and not any(map(_is_layer, repeated)):
        return {}
    scales: dict[Buffer, float] = {}
    for op in filter(_is_layer, dag.computes):
        found = [source for factor in factors_of(op) if (source := graph.source(factor))]
        if found:
            weights, gain = max(found, key=lambda source: graph.likeness_to_weights(source[0]))
            gain *= graph.gain_after(op.outputs[0]) * sqrt(op.terms)
            scales.setdefault(weights, (_RECTIFIER_GAIN if graph.is_rectified(op) else 1) / gain)
    return scales


def requantising_scales(dag: Dag) -> dict[Buffer, float]:
    """The factor for each input that scales a value on its way to becoming a byte. With scales of
    unit size, a float would take only a few codes, and an integer sum only those at the ends."""
    if not any(tensor.dtype.is_integer and tensor.dtype.bytes == 1 for tensor in dag.outputs):
        return {}
    sums = {op.outputs[0]: op.terms for op in dag.computes if op.reducer}
    scales: dict[Buffer, float] = {}
    for node in walk(root for op in dag.computes for root in op.body):
        match node:
            case Binary("mul", Cast(total), Load(scale)) if total.dtype is DType.INT32:
                if terms := max((sums.get(x.buffer, 0) for x in loads([total])), default=0):
                    scales[scale] = _USUAL_CODE / (_USUAL_PRODUCT * sqrt(terms))
            case Unary("round", Binary("div" | "mul" as op, _, Load(scale))):
                scales[scale] = 1 / _USUAL_CODE if op == "div" else 1
    return scales


def broadcast_operands(dag: Dag, op_name: str) -> set[Buffer]:
    """The inputs that are broadcast and then added ("add") or multiplied by ("mul")."""
    return {
        load.buffer
        for op in dag.computes
        for node in walk(() if op.reducer else op.body)
        if isinstance(node, Binary) and node.op == op_name and node.dtype.is_float
        for operand in (node.a, node.b)
        if isinstance(load := operand.a if isinstance(operand, Cast) else operand, Load)
        and load.buffer in dag.inputs
        and load.buffer.size < op.outputs[0].size
    }


class _Graph:
    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._producers = {tensor: op for op in dag.computes for tensor in op.outputs}
        self._readers: dict[Buffer, list[Compute]] = defaultdict(list)
        self.depths = dict.fromkeys(dag.inputs, 0)
        for op in dag.computed:
            depth = max((self.depths[t] for t in op.inputs), default=0)
            if not isinstance(op, Compute):
                self.depths.update(dict.fromkeys(op.outputs, depth))
                continue
            self.depths.update(dict.fromkeys(op.outputs, depth + 1 if _is_layer(op) else depth))
            for tensor in op.inputs:
                self._readers[tensor].append(op)

    def source(self, expr: Expr) -> tuple[Buffer, float] | None:
        """The float input that `expr` is a rearranged or scaled copy of, and the scale."""
        for load in reversed(loads([expr])):
            tensor, gain = load.buffer, _gain(expr, load.buffer) or 1
            op = self._producers.get(tensor)
            if tensor in self._dag.inputs and tensor.dtype.is_float:
                return tensor, gain
            if op and not op.reducer and not self.depths[tensor] and len(op.inputs) == 1:
                found = self.source(op.body[op.outputs.index(tensor)])
                return found and (found[0], found[1] * gain)
        return None

    def likeness_to_weights(self, tensor: Buffer) -> tuple[bool, int, int]:
        dag = self._dag
        return tensor in dag.layout_free, -len(self._readers[tensor]), dag.inputs.index(tensor)

    def gain_after(self, tensor: Buffer) -> float:
        """The constant factor by which the definition itself scales a layer's result, over the
        size that the result should have."""
        total = 1.0
        while len(readers := self._readers[tensor]) == 1 and not readers[0].reducer:
            if not (gain := _gain(readers[0].body[0], tensor)):
                break
            if sum(t.size == tensor.size for t in readers[0].inputs) > 1:
                return total * gain / _BRANCH_SCALE
            total, tensor = total * gain, readers[0].outputs[0]
        return total

    def is_rectified(self, layer: Compute) -> bool:
        """Whether the layer reads an earlier one's result through some function of each element."""
        pending = [tensor for tensor in layer.inputs if self.depths[tensor]]
        nodes = walk(layer.body)
        while pending and (op := self._producers.get(pending[0])):
            if op.reducer or len(op.inputs) != 1:
                break
            nodes, pending = nodes + walk(op.body), [t for t in op.inputs if self.depths[t]]
        names = {getattr(node, "op", "") for node in nodes if node.dtype.is_float}
        return not names.isdisjoint({"max", "erf", "sigmoid", "tanh"})


def _is_layer(op: Compute) -> bool:
    """A sum of products of floats that is not a sum of squares."""
    read = [{load.buffer for load in loads([factor])} for factor in factors_of(op)]
    return op.outputs[0].dtype.is_float and bool(read) and all(read) and read[0] != read[1]


def _gain(expr: Expr, tensor: Buffer) -> float | None:
    """The product of the constants that scale a read of `tensor` on its way to being `expr`. It is
    None if anything but sums, maxima and conversions lies on that way."""
    match expr:
        case Load(buffer):
            return 1.0 if buffer is tensor else None
        case Cast(a):
            return _gain(a, tensor)
        case Binary("add" | "sub" | "max", a, b):
            return _gain(a, tensor) or _gain(b, tensor)
        case Binary("mul" | "div" as op, a, b):
            for scaled, factor in ((a, b), (b, a)) if op == "mul" else ((a, b),):
                if (size := _constant_size(factor)) and (gain := _gain(scaled, tensor)):
                    return gain * size if op == "mul" else gain / size
    return None


def _constant_size(expr: Expr) -> float | None:
    expr = expr.a if isinstance(expr, Cast) else expr
    return abs(expr.value) if isinstance(expr, Const) and isfinite(expr.value) else None
