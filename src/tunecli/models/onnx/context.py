"""What the implementation of an operator is given: one node, with its inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from tunecli.dag.dimensions import dimension
from tunecli.dag.functions import const
from tunecli.dag.tensor import Tensor, broadcast, numbered
from tunecli.dag.value import Value, as_value
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, as_length
from tunecli.ir.printer import format_length, format_lengths
from tunecli.models.graph import Node
from tunecli.models.onnx.builder import GraphBuilder, dtype_of
from tunecli.models.onnx.sizes import Sizes
from tunecli.models.onnx.static import Element
from tunecli.ops.arguments import require
from tunecli.reference.values import Array

# What a name in a graph stands for: a tensor, a sequence of tensors, or an absent optional.
Operand = Tensor | list[Tensor] | None
Results = Operand | tuple[Operand, ...]
# An initializer becomes a tensor only when it is read, since its type may have no `DType`.
Stored = Operand | TensorProto


@dataclass(frozen=True, eq=False)
class NodeContext:
    """Inputs go by position. A fault is raised as a WorkloadError, to which the importer adds the
    node's name. `run` imports a subgraph, given its inputs."""

    proto: NodeProto
    opset: int
    attributes: Mapping[str, AttributeProto]
    operands: Sequence[Stored]
    builder: GraphBuilder
    origin: Node
    load: Callable[[Stored], Operand]
    run: Callable[[GraphProto, Sequence[Operand]], list[Operand]]

    @property
    def type(self) -> str:
        return self.proto.op_type

    @property
    def sizes(self) -> Sizes:
        return self.builder.sizes

    def attribute(self, name: str, default: Any = None) -> Any:
        """The node's, or else the schema's default, or else `default`. Text is decoded."""
        if name not in self.attributes:
            return default
        value = helper.get_attribute_value(self.attributes[name])
        if self.attributes[name].type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, options: Sequence[Any], default: Any = None) -> Any:
        """An attribute that must be one of the `options`."""
        value = self.attribute(name, default)
        listed = ", ".join(map(str, options))
        require(value in options, f"{name} is {value!r}; the supported values are {listed}")
        return value

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def wants(self, position: int) -> bool:
        """Whether the node has this output."""
        return position < len(self.proto.output) and bool(self.proto.output[position])

    def operand(self, position: int) -> Operand:
        return self.load(self.operands[position]) if self.has(position) else None

    def input(self, position: int = 0) -> Tensor:
        value = self.operand(position)
        if not isinstance(value, Tensor):
            fault = "missing" if value is None else "a sequence, not a tensor"
            raise WorkloadError(f"input {position} is {fault}")
        return value

    def optional(self, position: int) -> Tensor | None:
        return self.input(position) if self.has(position) else None

    @property
    def inputs(self) -> list[Tensor]:
        return [self.input(position) for position in range(len(self.operands))]

    def axis(self, rank: int, value: int | None = None) -> int:
        """Counted from the start. By default it is the attribute `axis`."""
        axis: int = self.attribute("axis") if value is None else value
        require(-rank <= axis < rank, f"the axis {axis} is out of range for {rank} dimensions")
        return axis % rank

    def axes(self, rank: int, values: Sequence[int]) -> list[int]:
        axes = [self.axis(rank, value) for value in values]
        require(len(set(axes)) == len(axes), f"the axes {list(values)} are not distinct")
        return axes

    def elements(self, source: int | Tensor) -> list[Element]:
        """Of an input or another tensor, which must follow from constants and sizes."""
        tensor = source if isinstance(source, Tensor) else self.input(source)
        self.builder.add(tensor, self.origin)
        return self.builder.elements(tensor)

    def lengths(self, source: int | Tensor, attribute: str = "") -> list[Length]:
        """The integers of an input, which may have sizes. Older opsets have the `attribute` in
        place of that input. With neither, there are none."""
        if isinstance(source, int) and not self.has(source):
            value = self.attribute(attribute, [])
            return value if isinstance(value, list) else [value]
        values = self.elements(source)
        found = [self.sizes.simplified(x) for x in values if isinstance(x, int | Index)]
        require(len(found) == len(values), "an input that must hold integers holds floats")
        return found

    def integers(self, source: int | Tensor, attribute: str = "") -> list[int]:
        """Like `lengths`, where no size may appear."""
        values = self.lengths(source, attribute)
        found = [value for value in values if isinstance(value, int)]
        require(len(found) == len(values), f"{format_lengths(values)} must not depend on sizes")
        return found

    def array(self, source: int | Tensor) -> Array:
        """The value of an input that must be constant."""
        tensor = source if isinstance(source, Tensor) else self.input(source)
        if tensor in self.builder.constants:
            return self.builder.constants[tensor]
        values = self.elements(tensor)
        is_fixed = all(isinstance(value, int | float) for value in values)
        require(is_fixed, f"{tensor.name!r} must not depend on sizes")
        return np.array(values, tensor.dtype.value).reshape(tensor.shape)

    def number(self, position: int) -> Any:
        """The value of an input that is a constant of one element, and else None."""
        tensor = self.optional(position)
        if tensor is None or tensor not in self.builder.constants or tensor.length != 1:
            return None
        return self.builder.elements(tensor)[0]

    def scalar(self, position: int) -> Value:
        """The one element of an input, which may come from data."""
        tensor, number = self.input(position), self.number(position)
        require(tensor.length == 1, f"input {position} must have one element")
        return tensor(*[0] * tensor.ndim) if number is None else const(number, tensor.dtype)

    def constant(self, array: Array) -> Tensor:
        return self.builder.constant(array)

    def compute(self, shape: Sequence[Any], element: Callable[..., Any], name: str = "") -> Tensor:
        """Unlike a workload's, it may be empty. `element` is then called only for its type."""
        lengths = [as_length(x) if isinstance(x, Index) else x for x in shape]
        for length in (x for x in lengths if isinstance(x, int)):
            require(length >= 0, f"a result would have the length {format_length(length)}")
        if any(isinstance(length, int) and not length for length in lengths):
            dtype = as_value(element(*[const(0, "int64")] * len(lengths))).dtype
            return self.builder.empty([getattr(x, "length", x) for x in lengths], dtype)
        return numbered(lengths, element, name or self.type.lower())

    def conformed(self, x: Tensor, lengths: Sequence[Length]) -> Tensor:
        """`x` with the `lengths`, which its own must equal at every call."""
        fault = f"{x.name!r} has the shape {format_lengths(x.lengths)}"
        fault += f", and should have {format_lengths(lengths)}"
        require(len(lengths) == x.ndim, fault)
        if x.lengths == tuple(lengths):
            return x
        for own, wanted in zip(x.lengths, lengths):
            is_fixed = isinstance(own, int) and isinstance(wanted, int)
            require(own == wanted or not is_fixed, fault)
            self.sizes.equated(own, wanted)
        return self.compute(lengths, x, "copy")

    def broadcasting_to(self, x: Tensor, lengths: Sequence[Length]) -> Tensor:
        """`x` with each length either 1 or that of the last of the `lengths`."""
        own = lengths[max(len(lengths) - x.ndim, 0) :]
        if len(own) == x.ndim:
            own = [1 if mine == 1 else wanted for mine, wanted in zip(x.lengths, own)]
        return x if x.lengths == tuple(own) else self.conformed(x, own)

    def map(self, function: Callable[..., object], *operands: Tensor) -> Tensor:
        """`function` of the elements of tensors that broadcast."""
        try:
            lengths = self.sizes.broadcast([x.lengths for x in operands])
        except WorkloadError:
            shapes = " and ".join(format_lengths(x.lengths) for x in operands)
            raise WorkloadError(f"the shapes {shapes} do not broadcast") from None
        fitted = [self.broadcasting_to(x, lengths) for x in operands]
        return broadcast(function, fitted, self.type.lower())


def stored_dtype(operand: Stored) -> DType | None:
    """None for what is no tensor of a type that computes have."""
    if isinstance(operand, TensorProto):
        with suppress(WorkloadError):
            return dtype_of(operand.data_type)
    return operand.dtype if isinstance(operand, Tensor) else None


def value_of(length: Length) -> Any:
    """A length as an operand inside a compute."""
    return dimension(as_length(length))
