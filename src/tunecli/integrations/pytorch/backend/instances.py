"""Which arguments of a subgraph are packed, and the model that was made for each set of them.

Packing takes as long as many calls. So weights that keep changing become inputs, until they settle.
"""

import weakref
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.nn import Parameter

from tunecli.integrations.pytorch.backend.partition import Subgraph
from tunecli.integrations.pytorch.backend.snapshot import Snapshot
from tunecli.integrations.pytorch.backend.translation import example
from tunecli.integrations.pytorch.backend.writes import addresses
from tunecli.runtime.model.model import Model

# Weights become inputs once this many models in a row have served fewer than `_FEW_CALLS` each.
_MOST_CHANGES, _FEW_CALLS = 3, 8
# They are packed again after this many calls with no change. Each new attempt waits longer.
_STEADY_CALLS, _BACKOFF = 32, 4


@dataclass
class _Instance:
    """`watchers` forget it when the memory of one of its weights is freed."""

    model: Model
    snapshot: Snapshot
    watchers: Sequence[object]
    calls: int = 1


class Instances:
    """`weights` and `inputs` are positions among the subgraph's inputs. An instance is known by
    its parameters, so one with another buffer has changed, and is no new instance."""

    def __init__(self, subgraph: Subgraph, weights: Container[Node]) -> None:
        tensors = [(n, x) for n, x in enumerate(subgraph.inputs) if torch.is_tensor(example(x))]
        if all(node in weights for _, node in tensors):  # It would all be folded, and slowly.
            weights = ()
        self.weights = [n for n, node in tensors if node in weights]
        self.inputs = [n for n, node in tensors if node not in weights]
        self._parameters: list[int] = []
        self._instances: dict[object, _Instance] = {}
        # The calls and the snapshot of the last instance whose weights were freed.
        self._freed: tuple[int, Snapshot] | None = None

    def weights_in(self, values: Sequence[Any]) -> list[Any]:
        return list(map(values.__getitem__, self.weights))

    def model_for(self, values: Sequence[Any]) -> Model | None:
        """None unless one is up to date. A snapshot compares addresses, so an only instance
        needs no key."""
        instances = list(self._instances.values())
        instance = instances[0] if len(instances) == 1 else self._instances.get(self._key(values))
        if instance is None or instance.snapshot.changed(self.weights_in(values)):
            return None
        instance.calls += 1
        return instance.model

    def add(self, values: Sequence[Any], model: Model) -> None:
        def forget(_: object) -> None:
            if instance := self._instances.pop(key, None):
                self._freed = instance.calls, instance.snapshot

        if not self._instances:
            self._parameters = [n for n in self.weights if isinstance(values[n], Parameter)]
        key, weights = self._key(values), self.weights_in(values)
        watchers = [weakref.ref(x.untyped_storage(), forget) for x in weights]
        self._instances[key] = _Instance(model, Snapshot(weights), watchers)

    def remove_outdated(self, values: Sequence[Any]) -> tuple[int, set[int]] | None:
        """Where these weights take the place of others, how many calls those had, and the positions
        of the ones that changed."""
        instance = self._instances.pop(self._key(values), None)
        freed, self._freed = self._freed, None
        if instance:
            calls, changed = instance.calls, instance.snapshot.changed(self.weights_in(values))
        elif freed:
            calls, changed = freed[0], freed[1].freed()
        else:
            return None
        return calls, {self.weights[n] for n in changed}

    def _key(self, values: Sequence[Any]) -> object:
        return tuple(addresses([values[n] for n in self._parameters]))


class Packing:
    """It chooses the `instances` that calls go to."""

    def __init__(self, subgraph: Subgraph, weights: Container[Node]) -> None:
        self._subgraph = subgraph
        self.instances = self._all_packed = Instances(subgraph, weights)
        self._changes, self._patience = 0, _STEADY_CALLS
        # The weights that became inputs, their last state, and how many calls have had that one.
        self._unpacked: list[int] = []
        self._state: object = None
        self._steady_calls = 0

    def note_call(self, values: Sequence[Any]) -> None:
        """A change that this misses costs only time, since packed weights have a snapshot."""
        if not self._unpacked:
            return
        tensors = [values[n] for n in self._unpacked]
        state = addresses(tensors), [x.is_inference() or x._version for x in tensors]
        self._steady_calls = self._steady_calls + 1 if state == self._state else 0
        self._state = state
        if self._steady_calls >= self._patience:
            self.instances, self._unpacked = self._all_packed, []
            self._steady_calls, self._patience = 0, self._patience * _BACKOFF

    def note_miss(self, values: Sequence[Any]) -> None:
        """For a call that has no model."""
        if (outdated := self.instances.remove_outdated(values)) is None:
            return
        calls, changed = outdated
        self._changes = self._changes + 1 if calls < _FEW_CALLS else 0
        if self._changes >= _MOST_CHANGES:
            steady = {self._subgraph.inputs[n] for n in self.instances.weights if n not in changed}
            self.instances, self._changes = Instances(self._subgraph, steady), 0
            self._unpacked = [*self._unpacked, *changed]
