"""From an ONNX file to the graph of its tensor operations."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np
from onnx import ValueInfoProto

from tunecli.dag.tensor import Tensor
from tunecli.errors import ModelError, NeedsValues, WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Index, Length, Var
from tunecli.ir.printer import format_lengths
from tunecli.models.graph import Graph
from tunecli.models.onnx.builder import GraphBuilder, dtype_of
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.onnx.schemas import opsets_of
from tunecli.models.onnx.scope import Namespace
from tunecli.models.onnx.support import local_functions, require_supported
from tunecli.ops.arguments import require
from tunecli.reference.values import Array
from tunecli.target.resources import memory_bytes

# Exporters write these for a dimension that they have no name for.
_NO_NAMES = ("", "?", "None", "-1")


def import_graph(file: OnnxFile, known: Mapping[str, Array] | None = None) -> Graph:
    """`known` has values for the inputs that a `NeedsValues` has named. The graph is right only for
    those values, though it keeps the inputs."""
    try:
        require_supported(file.proto)
        return _with_sizes_solved(file, known or {})
    except NeedsValues as error:
        names = [*(known or ()), *error.names]
        raise NeedsValues(f"cannot import {file.name}: {error}", names) from None
    except WorkloadError as error:
        raise ModelError(f"cannot import {file.name}: {error}") from error.__cause__


def _with_sizes_solved(file: OnnxFile, known: Mapping[str, Array]) -> Graph:
    """Each round that finds a size to depend on others has one size fewer for the next."""
    solved: Mapping[Var, Index] = {}
    while True:
        builder = GraphBuilder(file, solved)
        try:
            graph = _imported(builder, known)
            if builder.sizes.solved == solved:
                return graph
        except WorkloadError as error:
            if builder.sizes.solved == solved or isinstance(error, NeedsValues):
                raise
        solved = builder.sizes.solved


def _imported(builder: GraphBuilder, known: Mapping[str, Array]) -> Graph:
    model = builder.file.proto
    stored = {each.name for each in model.graph.initializer}
    inputs = {x.name: _input(builder, x, known) for x in model.graph.input if x.name not in stored}
    scope = Namespace(builder, local_functions(model), opsets_of(model.opset_import))
    outputs: dict[str, Buffer] = {}
    for output, result in zip(model.graph.output, scope.run_graph(model.graph, inputs)):
        if not isinstance(result, Tensor):
            raise WorkloadError(f"the output {output.name!r} is not a tensor")
        if declared := output.type.tensor_type.elem_type:
            dtype_of(declared)  # Codes of less than a byte exist only inside a model.
        outputs[output.name] = result
    require(outputs, "it has no outputs")
    requirements = tuple(builder.sizes.requirements.values())
    graph = Graph(
        builder.file.name,
        builder.inputs,
        outputs,
        (),
        builder.constants,
        builder.sources,
        requirements,
    ).with_operations(dict.fromkeys(builder.producers.values()))
    _require_room(graph)
    return graph


def _input(builder: GraphBuilder, info: ValueInfoProto, known: Mapping[str, Array]) -> Tensor:
    name, described = info.name, info.type.tensor_type
    require(info.type.HasField("tensor_type"), f"the input {name!r} is not a tensor")
    try:
        dtype = dtype_of(described.elem_type)
    except WorkloadError as error:
        raise WorkloadError(f"for the input {name!r}, {error}") from None
    if name in known:
        array = np.array(known[name], dtype.value)
        builder.input(name, array.shape, dtype)
        return builder.constant(array, name)
    require(described.HasField("shape"), f"the input {name!r} has no number of dimensions")
    lengths: list[Length] = []
    for n, dim in enumerate(described.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            lengths.append(dim.dim_value)
        else:
            is_anonymous = dim.dim_param in _NO_NAMES
            size = f"{name}_dim{n}" if is_anonymous else dim.dim_param
            lengths.append(builder.sizes.named(size, is_anonymous))
    return builder.input(name, lengths, dtype)


def _require_room(graph: Graph) -> None:
    """A length that varies counts as 1."""
    memory = memory_bytes()
    for tensor in (*graph.inputs.values(), *graph.producers):
        needed = prod(x for x in tensor.lengths if isinstance(x, int)) * tensor.dtype.bytes
        if needed > memory:
            source = graph.sources.get(tensor)
            what = f"a result of the {source.node}" if source else f"the input {tensor.name!r}"
            raise WorkloadError(
                f"{what} has the shape {format_lengths(tensor.lengths)}, which takes "
                f"{needed / 2**30:,.1f} GiB, and there is {memory / 2**30:,.1f} GiB of memory"
            )
