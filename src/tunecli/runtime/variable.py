"""A workload whose sizes are known only at the call, as one callable."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunecli.codegen.dispatch import nearest
from tunecli.dag.graph import Dag
from tunecli.dag.size_inference import SizeInference
from tunecli.dag.sizes import requirements
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Var, length_at
from tunecli.runtime.arrays import AnyArray, Array
from tunecli.runtime.function import each_of
from tunecli.runtime.kernel import Executable, Kernel, parameters_of

_MOST_REMEMBERED = 4096

# For each version, its bound inputs by position.
_Bound = Sequence[dict[int, AnyArray]]


@dataclass(frozen=True)
class Version:
    """One schedule, which is right at every size. `dag` is fixed at those that it was tuned for."""

    dag: Dag
    executable: Executable


class VariableKernel(Kernel):
    """Each call goes to the version that was tuned for the nearest sizes. They are read from the
    arrays, `out=` included; one that no array tells is given by name, as in `kernel(x, n=5)`."""

    def __init__(
        self,
        name: str,
        versions: Sequence[Version],
        source: Callable[[], Kernel] | None = None,
        bound: _Bound | None = None,
        shapes: Mapping[int, tuple[int, ...]] | None = None,
        plain: Mapping[int, Array] | None = None,
    ) -> None:
        """`shapes` are those of the bound inputs."""
        self.name, self._versions, self.source = name, versions, source
        self._executable, self._plain = versions[0].executable, plain or {}
        self._each_bound, self._shapes = bound or [{} for _ in versions], shapes or {}
        self._bound = self._each_bound[0]  # All versions' are on the same device.
        self._dag = dag = versions[0].dag.general
        self._positions = [n for n in range(len(dag.inputs)) if n not in self._shapes]
        self.inputs, self.outputs = parameters_of(dag, self._positions)
        self.sizes = tuple(size.name for size in dag.sizes)
        self._by_shapes: dict[tuple[Any, ...], Kernel] = {}
        for version, own in zip(versions, self._each_bound):  # So that no call has to compile.
            version.executable.prepare(dag, own)
        self._add_to_loaded()

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        if not named and (not arrays or type(arrays[0]) is np.ndarray):
            try:
                kernel = self._by_shapes.get(tuple([array.shape for array in arrays]))
            except AttributeError:  # A Python number or a list.
                kernel = None
            if kernel:
                try:
                    return kernel(*arrays, out=out)
                except ArgumentError:  # The general path names the sizes that disagree.
                    pass
        return self._call(arrays, out, named)

    def call_untracked(self, arrays: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        inference, names = self._given_sizes(named), {x.name for x in self._dag.inputs}
        inputs = {name: x for name, x in named.items() if name != "stream" or name in names}
        values = self._by_position(arrays, inputs)
        self._require_all(values)
        shapes = {n: _shape_of(value) for n, value in values.items()}
        is_told_by_inputs = not inference.values
        inference.read(
            {self._dag.inputs[n]: x for n, x in sorted({**self._shapes, **shapes}.items())}
        )
        is_told_by_inputs &= len(inference.values) == len(self.sizes)
        inference.read(dict(zip(self._dag.outputs, map(_shape_of, each_of(out)))))
        sizes = inference.checked(self.name, self._dag.sizes, requirements(self._dag))
        kernel = self._by_shapes.get(key := ("sizes", sizes)) or self._at(sizes)
        if len(self._by_shapes) >= _MOST_REMEMBERED:
            self._by_shapes.clear()
        self._by_shapes[key] = kernel
        if is_told_by_inputs:
            self._by_shapes[tuple(shapes[n] for n in self._positions)] = kernel
        return kernel(*arrays, out=out, **named)

    def _given_sizes(self, named: dict[str, Any]) -> SizeInference:
        """Takes them out of a call's keywords. An input of the same name comes first."""
        inference, names = SizeInference(), {tensor.name for tensor in self._dag.inputs}
        for size in self._dag.sizes:
            if size.name in named and size.name not in names:
                try:
                    inference.give(size, operator.index(named.pop(size.name)), "its keyword")
                except TypeError:
                    raise ArgumentError(f"the size {size.name} must be an integer") from None
        return inference

    def _at(self, sizes: tuple[int, ...]) -> Kernel:
        """A kernel of fixed shapes, which shares the version's code and scratch memory."""
        values: dict[Var, int] = dict(zip(self._dag.sizes, sizes))
        inputs, outputs = (
            tuple(
                Buffer(t.name, tuple(length_at(x, values) for x in t.lengths), t.dtype)
                for t in side
            )
            for side in (self._dag.inputs, self._dag.outputs)
        )
        n = nearest([version.dag.values for version in self._versions], sizes)
        executable = self._versions[n].executable.at(sizes)
        return _AtSizes(self.name, Dag((), inputs, outputs), executable, self._each_bound[n])

    def _with_bound(self, values: dict[int, Any]) -> Kernel:
        """Versions that pack an input in different orders have a copy each."""
        shapes = {**self._shapes, **{n: _shape_of(value) for n, value in values.items()}}
        SizeInference().read({self._dag.inputs[n]: shape for n, shape in sorted(shapes.items())})
        bound, plain = [dict(own) for own in self._each_bound], dict(self._plain)
        for position, array in self._readable(values, self._stream(values)).items():
            copies: dict[object, AnyArray] = {}
            for version, own in zip(self._versions, bound):
                if (order := version.executable.order_of(position)) not in copies:
                    copies[order] = version.executable.bind(position, array)
                own[position] = copies[order]
            if any(order is not None for order in copies):
                plain[position] = np.array(array)
        return VariableKernel(self.name, self._versions, self.source, bound, shapes, plain)


class _AtSizes(Kernel):
    """A part of a `VariableKernel`. PyTorch knows only the whole."""

    def _call(self, values: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        return self.call_untracked(values, out, named)

    def _add_to_loaded(self) -> None:
        pass


def _shape_of(value: Any) -> tuple[int, ...]:
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return np.from_dlpack(value).shape if hasattr(value, "__dlpack__") else np.shape(value)
