"""A subgraph as a callable. Dynamo passes weights as arguments, and a model has them packed, so
there is a model for each set of weights, made at the first call with them."""

from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, cast

import numpy as np
import torch
from torch.fx import Node

from tunecli.errors import ArgumentError, CheckError, RecordError, TargetError, TunecliError, warn
from tunecli.integrations.pytorch.backend.instances import Instances, Packing
from tunecli.integrations.pytorch.backend.onnx_model import memory_order, onnx_model
from tunecli.integrations.pytorch.backend.partition import Subgraph
from tunecli.integrations.pytorch.backend.translation import example
from tunecli.integrations.pytorch.backend.writes import borrowed
from tunecli.integrations.pytorch.direct import has_tangents
from tunecli.ir.dtype import DType
from tunecli.models.onnx.file import model_in_memory
from tunecli.runtime.arrays import Array, input_array
from tunecli.runtime.model.model import Model
from tunecli.runtime.streams import stream_for
from tunecli.tuning.model.preparing import model_of_checked_kernels
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.difference import TOLERANCES, difference


class CompiledSubgraph:
    """Whatever its models cannot compute is left to PyTorch, which also words the errors."""

    def __init__(self, subgraph: Subgraph, weights: Container[Node], options: TuneOptions) -> None:
        self._subgraph, self._packing = subgraph, Packing(subgraph, weights)
        self._sizes = list(map(subgraph.inputs.index, subgraph.sizes))
        self._device = example(subgraph.outputs[0]).device
        self._options = replace(
            options, targets=["cuda" if self._device.type == "cuda" else "llvm"]
        )
        if options.seconds and not options.log:  # Other weights are to get the tuned schedules too.
            self._folder = TemporaryDirectory()
            self._options = replace(self._options, log=Path(self._folder.name, "records.json"))
        self._orders = [np.argsort(memory_order(node)).tolist() for node in subgraph.outputs]
        self._lock, self._is_refused = Lock(), not subgraph.inputs
        self._warned: set[str] = set()

    def run(self, *values: Any) -> Sequence[Any]:
        if has_tangents(values):
            self._warn("a call runs in PyTorch: it needs forward-mode gradients")
        elif any(values[n] < 0 for n in self._sizes):
            self._warn("a call runs in PyTorch: a number that a shape depends on is negative")
        elif not self._is_refused:
            self._packing.note_call(values)
            instances = self._packing.instances
            if (model := instances.model_for(values)) is None:
                with self._lock:
                    return self._first_call(values)
            if results := self._results(model, self._inputs(instances, values)):
                return results
        return self._in_pytorch(values)

    def _in_pytorch(self, values: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self._subgraph.module.forward(*values)
        return results

    def _inputs(self, instances: Instances, values: Sequence[Any]) -> list[Any]:
        lengths = (values[n] for n in self._sizes)
        sizes = (torch.empty(x, dtype=torch.uint8, device=self._device) for x in lengths)
        return [*map(values.__getitem__, instances.inputs), *sizes]

    def _results(self, model: Model, inputs: Sequence[Any]) -> list[Any] | None:
        try:
            given = model(*inputs)
        except ArgumentError as error:
            self._warn(f"a call runs in PyTorch: {error}")
            return None
        results = given if isinstance(given, tuple) else [given]
        if any(results[len(self._orders) :]):
            return None
        return list(map(_in_order, results, self._orders))

    def _first_call(self, values: Sequence[Any]) -> Sequence[Any]:
        """PyTorch goes first, for the errors that it raises and for results to check against."""
        expected = self._in_pytorch(values)
        if self._is_refused or self._packing.instances.model_for(values):
            return expected  # Another thread has done the work.
        self._packing.note_miss(values)
        instances = self._packing.instances
        try:
            inputs = self._inputs(instances, values)
            model = self._model(instances, values, inputs)
            results = self._checked(model, inputs, expected)
            instances.add(values, model)
        except (RecordError, TargetError):
            raise
        except Exception as error:
            kind = "" if isinstance(error, TunecliError) else f"a fault of the compiler, {error!r}"
            self._is_refused = True
            self._warn(f"{len(self._subgraph.calls)} operators run in PyTorch: {kind or error}")
            return expected
        return results

    def _model(self, instances: Instances, values: Sequence[Any], inputs: Sequence[Any]) -> Model:
        nodes = self._subgraph.inputs
        proto = onnx_model(self._subgraph, [nodes[n] for n in instances.inputs])
        arrays = {nodes[n].name: _weight_array(values[n]) for n in instances.weights}
        data = {info.name: _array(x) for info, x in zip(proto.graph.input, inputs)}
        options = replace(self._options, inputs=data)
        model = model_of_checked_kernels(model_in_memory("the graph", proto, arrays), options)
        self._options = replace(self._options, seconds=None)
        return model

    def _checked(self, model: Model, inputs: Sequence[Any], expected: Sequence[Any]) -> list[Any]:
        if (results := self._results(model, inputs)) is None:
            raise CheckError("the model refuses the inputs that it was compiled for")
        tensors = (*self._subgraph.inputs, *(call.node for call in self._subgraph.calls))
        used = {str(getattr(example(x), "dtype", "")).removeprefix("torch.") for x in tensors}
        used.add(self._options.precision or "")
        if uses_tf32(self._subgraph):
            used.add(DType.FLOAT16)  # It has as many bits of fraction.
        narrowest = next((x for x in reversed(TOLERANCES) if x in used), DType.FLOAT32)
        for node, result, wanted in zip(self._subgraph.outputs, results, expected):
            found = difference(_array(result), _array(wanted))
            if not found.is_within(TOLERANCES[narrowest].limit):
                raise CheckError(f"beside PyTorch's result, {node.name} {found.text}")
        return results

    def _warn(self, message: str) -> None:
        """Once for each cause, whatever the sizes are."""
        if (cause := message.rpartition(": ")[2]) not in self._warned:
            self._warned.add(cause)
            warn(f"torch.compile: {message}")


def _in_order(result: Any, order: list[int]) -> Any:
    """To autograd it is no view, since one made under `no_grad` cannot be written to outside."""
    return result if order == sorted(order) else result.permute(order).detach()


def _weight_array(weight: Any) -> Array:
    """The importer's garbage would keep an array of the weight itself until a collection."""
    return _array(borrowed(weight) if weight.is_cpu else weight)


def uses_tf32(subgraph: Subgraph) -> bool:
    """Whether PyTorch may round float32 factors, as it does by default in a GPU's convolutions."""
    conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    settings = {"Conv": conv, "ConvTranspose": conv, "MatMul": matmul}
    return any(
        call.result.is_cuda
        and call.result.dtype == torch.float32
        and settings[node.op_type].fp32_precision == "tf32"
        for call in subgraph.calls
        for node in call.nodes
        if node.op_type in settings
    )


def _array(tensor: Any) -> Array:
    return cast(Array, input_array(tensor.detach().cpu(), "a tensor", "", stream_for([])))
