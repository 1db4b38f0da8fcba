"""What ONNX specifies of each operator, and the check of a node against that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, OperatorSetIdProto, TypeProto, defs

from tunecli.ir.dtype import DType
from tunecli.ops.arguments import require

Opsets = Mapping[str, int]
_TYPE_NAMES = {DType.FLOAT32: "float", DType.FLOAT64: "double"}


def domain_of(entry: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


class Schema:
    """One version of an operator, from an `OpSchema`, whose type stubs are incomplete."""

    def __init__(self, schema: Any, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._attributes = schema.attributes
        self._inputs = [(x.name, x.type_str, x.types, x.is_homogeneous) for x in schema.inputs]

    @cached_property
    def defaults(self) -> dict[str, AttributeProto]:
        found = {name: each.default_value for name, each in self._attributes.items()}
        return {name: value for name, value in found.items() if value.type}

    def check(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        schema = self._schema
        for what, count, least, most in (
            ("inputs", len(node.input), schema.min_input, schema.max_input),
            ("outputs", len(node.output), schema.min_output, schema.max_output),
        ):
            bound = f"at least {least}" if count < least else f"at most {most}"
            require(least <= count <= most, f"there are {count} {what}, and it takes {bound}")
        for name, given in attributes.items():
            require(name in self._attributes, f"opset {self._opset} has no attribute {name!r}")
            wanted = self._attributes[name].type
            require(
                given.type == int(wanted), f"the attribute {name} must be of type {wanted.name}"
            )
        for name, each in self._attributes.items():
            require(name in attributes or not each.required, f"the attribute {name} is missing")

    def check_types(self, dtypes: Sequence[DType | None]) -> None:
        """Inputs that the operator takes in one type must agree. None is not checked."""
        chosen: dict[str, DType] = {}
        for position, dtype in enumerate(dtypes):
            name, variable, allowed, is_uniform = self._inputs[min(position, len(self._inputs) - 1)]
            if dtype is None or not is_uniform:
                continue
            spelled = f"tensor({_TYPE_NAMES.get(dtype, dtype)})"
            require(spelled in allowed, f"the input {name} cannot be {dtype}")
            first = chosen.setdefault(variable, dtype)
            require(first is dtype, f"the input {name} is {dtype}, and should be {first}")

    @property
    def has_body(self) -> bool:
        """Whether ONNX defines it by other operators."""
        return bool(self._schema.has_function or self._schema.has_context_dependent_function)

    def body(self, node: NodeProto, types: Sequence[TypeProto]) -> FunctionProto | None:
        """None if it has none for this node, or needs the `types` and is given none."""
        schema, text = self._schema, b""
        if schema.has_function:
            version = self._nearest(schema.function_opset_versions)
            text = schema.get_function_with_opset_version(version)
        elif types or not node.input:
            text = schema.get_context_dependent_function_with_opset_version(
                self._nearest(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [each.SerializeToString() for each in types],
            )
        return FunctionProto.FromString(text) if text else None

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((x for x in versions if x <= self._opset), default=min(versions))


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    try:
        return Schema(defs.get_schema(op_type, opset, domain), opset)
    except (defs.SchemaError, TypeError):
        return None
