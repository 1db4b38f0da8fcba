"""A tuned kernel as a Python callable."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.errors import ArgumentError
from tunecli.runtime.executable import Executable
from tunecli.runtime.native import Array, aligned_copy


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    dtype: str
    layout_free: bool = False

    def check(self, array: Array) -> None:
        if array.shape != self.shape or array.dtype != self.dtype:
            raise ArgumentError(
                f"{self.name} must be {self.dtype} of shape {self.shape}, "
                f"not {array.dtype} of shape {array.shape}"
            )


class Kernel:
    """Call it with its `inputs`, by position or by name. It returns its output, or a tuple of
    them, and writes them into `out=` if that is given. Several threads may call it at once."""

    def __init__(
        self, name: str, dag: Dag, executable: Executable, bound: dict[int, Array] | None = None
    ) -> None:
        self.name, self._dag, self._executable, self._bound = name, dag, executable, bound or {}
        self._positions = [n for n in range(len(dag.inputs)) if n not in self._bound]
        free = (dag.inputs[n] for n in self._positions)
        self.inputs = tuple(
            Parameter(t.name, t.shape, t.dtype.value, t in dag.layout_free) for t in free
        )
        self.outputs = tuple(Parameter(t.name, t.shape, t.dtype.value) for t in dag.outputs)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{p.name}: {p.dtype}{list(p.shape)}" for p in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<kernel {self.name}({inputs}) -> {outputs}>"

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        given = self._given(arrays, named)
        if len(given) < len(self.inputs):
            missing = [p.name for n, p in zip(self._positions, self.inputs) if n not in given]
            raise ArgumentError(f"{self.name} needs the input {', '.join(missing)} as well")
        outputs = self._outputs(out)
        for position, array in given.items():
            if out is not None and any(np.may_share_memory(array, output) for output in outputs):
                given[position] = array.copy()
        given.update(self._bound)
        self._executable.run([*(given[n] for n in range(len(given))), *outputs], self._bound)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def bind(self, /, **named: Any) -> Kernel:
        """A kernel with these inputs fixed at their present values, and packed if layout-free."""
        bound = dict(self._bound)
        for position, array in self._given((), named).items():
            bound[position] = self._executable.pack(position, aligned_copy(array))
        return Kernel(self.name, self._dag, self._executable, bound)

    def _given(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> dict[int, Array]:
        names = [parameter.name for parameter in self.inputs]
        if len(arrays) > len(names):
            raise ArgumentError(
                f"{self.name} takes the inputs ({', '.join(names)}), not {len(arrays)}"
            )
        values = dict(enumerate(arrays))
        for name, value in named.items():
            if name not in names[len(arrays) :]:
                open_names = ", ".join(names[len(arrays) :]) or "none"
                raise ArgumentError(f"{self.name} has no open input {name!r}; it has {open_names}")
            values[names.index(name)] = value
        given = {}
        for n, value in values.items():
            parameter = self.inputs[n]
            number = type(value) in (int, bool) or (
                type(value) is float and "float" in parameter.dtype
            )
            array = np.asarray(value, parameter.dtype if number else None, order="C")
            parameter.check(array)
            given[self._positions[n]] = array
        return given

    def _outputs(self, out: Any) -> list[Array]:
        if out is None:
            return [np.empty(parameter.shape, parameter.dtype) for parameter in self.outputs]
        outputs = list(out) if isinstance(out, tuple | list) else [out]
        if len(outputs) != len(self.outputs):
            names = ", ".join(parameter.name for parameter in self.outputs)
            raise ArgumentError(f"out= needs one array for each of {names}")
        for n, (parameter, array) in enumerate(zip(self.outputs, outputs)):
            if not isinstance(array, np.ndarray) or not (
                array.flags.c_contiguous and array.flags.writeable
            ):
                raise ArgumentError(
                    f"{parameter.name} must be a writable, C-contiguous numpy array"
                )
            parameter.check(array)
            if any(np.may_share_memory(array, earlier) for earlier in outputs[:n]):
                raise ArgumentError(f"{parameter.name} overlaps another output")
        return outputs
