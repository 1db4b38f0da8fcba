"""A subgraph as a callable. Dynamo passes weights as arguments, and a model has them packed, so
there is a model for each set of weights, made at the first call with them."""

import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, cast

import numpy as np
import torch
from torch.fx import Node

from tunecli.errors import ArgumentError, CheckError, RecordError, TargetError, TunecliError, warn
from tunecli.integrations.pytorch.backend.onnx_model import memory_order, onnx_model
from tunecli.integrations.pytorch.backend.partition import Subgraph
from tunecli.integrations.pytorch.backend.snapshot import Snapshot
from tunecli.integrations.pytorch.backend.translation import example
from tunecli.ir.dtype import DType
from tunecli.models.onnx.file import model_in_memory
from tunecli.runtime.arrays import Array, input_array
from tunecli.runtime.model.model import Model
from tunecli.runtime.streams import stream_for
from tunecli.tuning.model.preparing import model_of_checked_kernels
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.difference import TOLERANCES, difference

# Weights that change before this many calls in a row become inputs, which are not packed.
_MOST_CHANGES = 3


@dataclass(frozen=True)
class _Instance:
    """`watchers` forget it when the memory of one of its weights is freed."""

    model: Model
    snapshot: Snapshot
    watchers: Sequence[object]


class _Arguments:
    """Which arguments of a subgraph are weights, and the models that were made with them so."""

    def __init__(self, subgraph: Subgraph, weights: Container[Node]) -> None:
        tensors = [(n, x) for n, x in enumerate(subgraph.inputs) if torch.is_tensor(example(x))]
        if all(node in weights for _, node in tensors):  # It would all be folded, and slowly.
            weights = ()
        self.weights = [n for n, node in tensors if node in weights]
        self.inputs = [n for n, node in tensors if node not in weights]
        self.sizes = list(map(subgraph.inputs.index, subgraph.sizes))
        self.instances: dict[tuple[int, ...], _Instance] = {}  # By the weights' addresses.


class CompiledSubgraph:
    """Whatever its models cannot compute is left to PyTorch, which also words the errors."""

    def __init__(self, subgraph: Subgraph, weights: Container[Node], options: TuneOptions) -> None:
        self._subgraph, self._arguments = subgraph, _Arguments(subgraph, weights)
        self._device = example(subgraph.outputs[0]).device
        self._options = replace(
            options, targets=["cuda" if self._device.type == "cuda" else "llvm"]
        )
        if options.seconds and not options.log:  # Other weights are to get the tuned schedules too.
            self._folder = TemporaryDirectory()
            self._options = replace(self._options, log=Path(self._folder.name, "records.json"))
        self._orders = [np.argsort(memory_order(node)).tolist() for node in subgraph.outputs]
        self._lock, self._changes, self._is_refused = Lock(), 0, not subgraph.inputs
        self._warned: set[str] = set()

    def run(self, *values: Any) -> Sequence[Any]:
        if not self._is_refused:
            arguments = self._arguments
            weights = list(map(values.__getitem__, arguments.weights))
            instance = arguments.instances.get(_addresses(weights))
            if instance is None or instance.snapshot.changed(weights):
                with self._lock:
                    return self._first_call(values)
            self._changes = 0
            if results := self._results(instance.model, self._inputs(arguments, values)):
                return results
        return self._in_pytorch(values)

    def _in_pytorch(self, values: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = self._subgraph.module.forward(*values)
        return results

    def _inputs(self, arguments: _Arguments, values: Sequence[Any]) -> list[Any]:
        lengths = (values[n] for n in arguments.sizes)
        sizes = (torch.empty(x, dtype=torch.uint8, device=self._device) for x in lengths)
        return [*map(values.__getitem__, arguments.inputs), *sizes]

    def _results(self, model: Model, inputs: Sequence[Any]) -> list[Any] | None:
        try:
            given = model(*inputs)
        except ArgumentError as error:
            self._warn(f"a call runs in PyTorch: {error}")
            return None
        results = given if isinstance(given, tuple) else [given]
        if any(results[len(self._orders) :]):
            return None
        return [x.permute(order) for x, order in zip(results, self._orders)]

    def _first_call(self, values: Sequence[Any]) -> Sequence[Any]:
        """PyTorch goes first, for the errors that it raises and for results to check against."""
        expected, arguments = self._in_pytorch(values), self._arguments_after_changes(values)
        weights = list(map(values.__getitem__, arguments.weights))
        if self._is_refused or (key := _addresses(weights)) in arguments.instances:
            return expected  # Another thread has done the work.
        snapshot, inputs = Snapshot(weights), self._inputs(arguments, values)
        try:
            model = self._model(arguments, weights, inputs)
            results = self._checked(model, inputs, expected)
        except (RecordError, TargetError):
            raise
        except Exception as error:
            kind = "" if isinstance(error, TunecliError) else f"a fault of the compiler, {error!r}"
            self._is_refused = True
            self._warn(f"{len(self._subgraph.calls)} operators run in PyTorch: {kind or error}")
            return expected
        forget: Callable[..., object] = lambda _: arguments.instances.pop(key, None)  # noqa: E731
        watchers = [weakref.ref(weight.untyped_storage(), forget) for weight in weights]
        arguments.instances[key] = _Instance(model, snapshot, watchers)
        return results

    def _arguments_after_changes(self, values: Sequence[Any]) -> _Arguments:
        """They have no instance for these weights, unless it is up to date."""
        arguments, nodes = self._arguments, self._subgraph.inputs
        weights = list(map(values.__getitem__, arguments.weights))
        instance = arguments.instances.get(key := _addresses(weights))
        if changed := instance and instance.snapshot.changed(weights):
            del arguments.instances[key]
            self._changes += 1
            if self._changes >= _MOST_CHANGES:
                steady = {nodes[x] for n, x in enumerate(arguments.weights) if n not in changed}
                self._arguments, self._changes = _Arguments(self._subgraph, steady), 0
        return self._arguments

    def _model(self, arguments: _Arguments, weights: Sequence[Any], inputs: Sequence[Any]) -> Model:
        nodes = self._subgraph.inputs
        proto = onnx_model(self._subgraph, [nodes[n] for n in arguments.inputs])
        arrays = {nodes[n].name: _array(x) for n, x in zip(arguments.weights, weights)}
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


def _addresses(tensors: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.data_ptr, tensors))


def _array(tensor: Any) -> Array:
    return cast(Array, input_array(tensor.detach().cpu(), "a tensor", "", stream_for([])))
