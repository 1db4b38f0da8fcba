"""The graph under construction: its tensors, where each comes from, and what is known of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import prod

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from tunecli.dag.dimensions import dimension
from tunecli.dag.functions import const, if_then_else
from tunecli.dag.operation import Compute, Placeholder
from tunecli.dag.tensor import Tensor, numbered
from tunecli.dag.value import Value
from tunecli.errors import NeedsValues, WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, Var
from tunecli.models.constants import Constants
from tunecli.models.graph import Computed, Node, Provenance
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.onnx.sizes import Sizes
from tunecli.models.onnx.static import Element, NotStatic, StaticValues
from tunecli.ops.shapes import ravelled
from tunecli.reference.values import Array

# A tensor of at most this many elements may be a shape, or the padding of one.
SMALL = 16
_LONGEST_STATIC = 1 << 16


@cache
def dtype_of(element_type: int) -> DType:
    """From ONNX's number for it."""
    try:
        return DType.named(helper.tensor_dtype_to_np_dtype(element_type).name)
    except (KeyError, ValueError):
        names = {number: name.lower() for name, number in TensorProto.DataType.items()}
        name = names.get(element_type, element_type)
        raise WorkloadError(f"the element type {name} is not supported") from None


def is_empty(tensor: Buffer) -> bool:
    return 0 in tensor.lengths


def is_small(tensor: Buffer) -> bool:
    return not tensor.varies and tensor.size <= SMALL


def source_tensor(name: str, lengths: Sequence[Length], dtype: DType) -> Tensor:
    """A placeholder, which unlike a workload's may be empty."""
    tensor = Tensor(name, lengths, dtype)
    tensor.op = Placeholder(tensor)
    return tensor


class GraphBuilder:
    """An empty tensor is always an input or a constant, and no operation reads it."""

    def __init__(self, file: OnnxFile, solved: Mapping[Var, Index]) -> None:
        self.file = file
        self.sizes = Sizes(solved)
        self.constants = Constants()
        self.inputs: dict[str, Tensor] = {}
        self.producers: dict[Buffer, Computed] = {}
        self.sources: dict[Buffer, Provenance] = {}
        self.static = StaticValues(self.constants, self.producers)
        self._needed_inputs: dict[Buffer, frozenset[str]] = {}
        # How often a constant that is not small has been made or read.
        self.uses_of_values = 0
        self._after_long_sums: set[Buffer] = set()
        self._small: dict[object, Tensor] = {}

    def input(self, name: str, lengths: Sequence[Length], dtype: DType) -> Tensor:
        self.inputs[name] = tensor = source_tensor(name, lengths, dtype)
        if is_empty(tensor):
            return self.empty(lengths, dtype)
        self._needed_inputs[tensor] = frozenset([name])
        return tensor

    def lazy_constant(
        self, name: str, shape: Sequence[Length], dtype: DType, read: Callable[[], Array]
    ) -> Tensor:
        tensor = source_tensor(name, shape, dtype)
        self.constants.add(tensor, read, None if is_small(tensor) else self._count_use)
        self.uses_of_values += 0 if is_small(tensor) else 1
        self._needed_inputs[tensor] = frozenset()
        return tensor

    def _count_use(self) -> None:
        self.uses_of_values += 1

    def constant(self, array: Array, name: str = "constant") -> Tensor:
        """Equal small constants are one tensor, so that nodes which read them are seen as equal."""
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= SMALL else object()
        if key not in self._small:
            dtype = DType.named(array.dtype.name)
            self._small[key] = self.lazy_constant(name, array.shape, dtype, lambda: array)
        return self._small[key]

    def stored(self, proto: TensorProto | SparseTensorProto) -> Tensor:
        values = proto if isinstance(proto, TensorProto) else proto.values
        name, dtype, shape = (
            values.name or "constant",
            dtype_of(values.data_type),
            tuple(proto.dims),
        )
        if prod(shape) <= SMALL:
            return self.constant(np.array(self.file.array(proto)), name)
        return self.lazy_constant(name, shape, dtype, self.file.reader(proto))

    def empty(self, lengths: Sequence[Length], dtype: DType) -> Tensor:
        shape = [length if isinstance(length, int) else 0 for length in lengths]
        return self.lazy_constant("empty", lengths, dtype, lambda: np.zeros(shape, dtype.value))

    def of_lengths(self, values: Sequence[Length], shape: Sequence[int], dtype: DType) -> Tensor:
        """A small tensor with these elements."""
        if all(isinstance(value, int) for value in values):
            return self.constant(np.array(values, dtype.value).reshape(shape))

        def element(*at: Value) -> Value:
            *others, result = (
                const(x, dtype) if isinstance(x, int) else dimension(x).astype(dtype)
                for x in values
            )
            position = ravelled(at, shape)
            for n, value in reversed(list(enumerate(others))):
                result = if_then_else(position <= n, value, result)
            return result

        if (key := (dtype, tuple(shape), *values)) not in self._small:
            self._small[key] = numbered(shape, element, "sizes")
        return self._small[key]

    def add(self, tensor: Tensor, node: Node) -> None:
        """Adds the operations behind the tensor that are new, as made for `node`."""
        pending: list[Buffer] = [tensor]
        while pending:
            last = pending[-1]
            assert isinstance(last, Tensor)
            if last in self._needed_inputs:
                pending.pop()
            elif waiting := [x for x in last.op.inputs if x not in self._needed_inputs]:
                pending += reversed(waiting)
            else:
                assert not isinstance(last.op, Placeholder)
                self._add_operation(last.op, node)

    def _add_operation(self, op: Computed, node: Node) -> None:
        if any(map(is_empty, (*op.inputs, *op.outputs))):
            raise WorkloadError("this use of an empty tensor is not supported")
        needed = frozenset[str]().union(*(self._needed_inputs[x] for x in op.inputs))
        for tensor in op.outputs:
            self.producers[tensor], self.sources[tensor] = op, Provenance(node)
            self._needed_inputs[tensor] = needed
        is_long = isinstance(op, Compute) and op.terms > SMALL
        if not needed and (is_long or not self._after_long_sums.isdisjoint(op.inputs)):
            self._after_long_sums.update(op.outputs)

    def name_result(self, tensor: Tensor, node: Node, name: str) -> None:
        """A tensor that the node only passes on keeps the name that it has."""
        if self.sources.get(tensor) == Provenance(node):
            self.sources[tensor], tensor.name = Provenance(node, name), name

    def folded(self, tensor: Tensor, node: Node) -> Tensor:
        """A small tensor of constants and sizes, as one constant or one compute of the sizes. One
        that follows from a long sum is left to be folded with the weights, which is faster."""
        self.add(tensor, node)
        is_candidate = isinstance(tensor.op, Compute) and is_small(tensor)
        if not is_candidate or self._needed_inputs[tensor] or tensor in self._after_long_sums:
            return tensor
        try:
            values = self.static.elements(tensor)
        except NotStatic:
            return tensor
        if all(isinstance(value, int | float) for value in values):
            return self.constant(np.array(values, tensor.dtype.value).reshape(tensor.shape))
        lengths = [value for value in values if isinstance(value, int | Index)]
        if len(lengths) < len(values):
            return tensor
        result = self.of_lengths(lengths, tensor.shape, tensor.dtype)
        self.add(result, node)
        return result

    def is_static(self, tensor: Tensor) -> bool:
        """Whether it depends on the values of no input."""
        return not self._needed_inputs[tensor]

    def elements(self, tensor: Tensor) -> list[Element]:
        """Those of a tensor that sets a shape, which therefore cannot come from data."""
        if names := [name for name in self.inputs if name in self._needed_inputs[tensor]]:
            listed = ", ".join(map(repr, names))
            text = f"a shape or a branch depends on the values of the input {listed}"
            if all(is_small(self.inputs[x]) for x in names):
                raise NeedsValues(text, names)
            raise WorkloadError(f"{text}; only shapes that follow from shapes are supported")
        if tensor.size > _LONGEST_STATIC:
            raise NotStatic
        return self.static.elements(tensor)
