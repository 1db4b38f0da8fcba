"""A tuned kernel as a Python callable."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json, digest
from tunecli.dag.sizes import requirements
from tunecli.errors import ArgumentError, warn
from tunecli.ir.buffer import Buffer
from tunecli.ir.printer import format_length
from tunecli.runtime.arrays import (
    AnyArray,
    Array,
    converted_like,
    empty_on_gpu,
    gpu_of,
    input_array,
    is_foreign,
    is_on_gpu,
    new_output,
    output_array,
    overlap,
    tracks_gradient,
)
from tunecli.runtime.function import ArrayFunction, ShapeRules, each_of, one_or_all, untraced
from tunecli.runtime.streams import Stream, stream_for

# Takes the unbound inputs and `out`, and returns whether it could do the call.
FastPath = Callable[[tuple[Any, ...], Any], bool]


class Executable(Protocol):
    """A loaded program. Arrays are C-contiguous, and of the right shapes and types."""

    def at(self, sizes: Sequence[int]) -> Executable:
        """The same code, for arrays of other sizes. It compiles nothing."""

    def prepare(self, dag: Dag, bound: Container[int]) -> None:
        """Compiles all that a call with those inputs bound may need, at any size."""

    def order_of(self, position: int) -> Hashable:
        """Equal for executables whose `bind` makes the same of that input; None if that is a plain
        copy."""

    def bind(self, position: int, array: AnyArray) -> AnyArray:
        """A copy of an input, in the place and the form in which the program reads it."""

    def to_host(self, bound: AnyArray) -> Array:
        """A result of `bind`, in main memory."""

    def fast_path(self, dag: Dag, bound: Mapping[int, AnyArray]) -> FastPath:
        """A faster way to make the common calls. It checks the arrays itself."""

    def run(self, arrays: Sequence[AnyArray], bound: Container[int] = ()) -> None:
        """Takes the inputs, of which those at the positions `bound` came from `bind`, and then the
        outputs. An output may overlap inputs."""


@dataclass(frozen=True)
class Parameter:
    """A length that varies is in `shape` as text, such as `"n"` or `"n + 2"`."""

    name: str
    shape: tuple[Any, ...]
    dtype: str
    layout_free: bool = False

    def check(self, array: AnyArray) -> None:
        sides = zip(self.shape, array.shape)
        fits = len(array.shape) == len(self.shape) and all(
            a == b or type(a) is str for a, b in sides
        )
        if not fits or array.dtype != self.dtype:
            raise ArgumentError(
                f"{self.name} must be {self.dtype} of shape {self.shape}, "
                f"not {array.dtype} of shape {array.shape}"
            )


def parameters_of(
    dag: Dag, positions: Sequence[int]
) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
    """The inputs at the positions, and the outputs."""
    inputs = (parameter_of(dag.inputs[n], dag.inputs[n] in dag.layout_free) for n in positions)
    return tuple(inputs), tuple(map(parameter_of, dag.outputs))


def parameter_of(tensor: Buffer, layout_free: bool = False) -> Parameter:
    shape = (x if isinstance(x, int) else format_length(x) for x in tensor.lengths)
    return Parameter(tensor.name, tuple(shape), tensor.dtype.value, layout_free)


def format_parameters(parameters: Sequence[Parameter]) -> str:
    return ", ".join(f"{p.name}: {p.dtype}[{', '.join(map(str, p.shape))}]" for p in parameters)


class Kernel(ArrayFunction):
    """Call it with its `inputs`, by position or by name. It returns its output, or a tuple of
    them, and writes them into `out=` if that is given. Several threads may call it at once.
    With arrays on a GPU, `stream=` names the CUDA stream to run on, unless an input has that name.

    It is pickled as its bound inputs and its `source`, which compiles it again where it is read.
    """

    # The bound inputs that PyTorch expected a gradient for.
    bound_with_gradient: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        dag: Dag,
        executable: Executable,
        bound: dict[int, AnyArray] | None = None,
        source: Callable[[], Kernel] | None = None,
        plain: Mapping[int, Array] | None = None,
    ) -> None:
        """`plain` has the bound inputs that are packed, as they were given. Gradients need them."""
        self.name, self._dag, self._executable = name, dag, executable
        self._bound, self.source, self._plain = bound or {}, source, plain or {}
        self._positions = [n for n in range(len(dag.inputs)) if n not in self._bound]
        self.inputs, self.outputs = parameters_of(dag, self._positions)
        self._fast_path: FastPath = self._compile_fast_path
        self._add_to_loaded()

    def __repr__(self) -> str:
        inputs, outputs = map(format_parameters, (self.inputs, self.outputs))
        return f"<kernel {self.name}({inputs}) -> {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source is None:
            raise TypeError(f"{self!r} came from no record, so it cannot be pickled")
        return _unpickled, (self.source, self.bound_inputs())

    def bound_inputs(self) -> dict[str, Array]:
        """By name, in main memory and not packed. They must not be changed."""
        arrays = {n: self._executable.to_host(array) for n, array in self._bound.items()}
        return {self._dag.inputs[n].name: array for n, array in {**arrays, **self._plain}.items()}

    def shape_rules(self) -> ShapeRules:
        dag = self._dag
        inputs = [dag.inputs[n] for n in self._positions]
        bound = {dag.inputs[n]: self._plain.get(n, x).shape for n, x in self._bound.items()}
        return ShapeRules(inputs, dag.outputs, dag.sizes, requirements(dag), bound)

    def digest(self) -> str:
        bound = {
            name: [array.shape, hashlib.sha256(array.reshape(-1).view(np.uint8).data).hexdigest()]
            for name, array in self.bound_inputs().items()
        }
        device = type(self._executable).__name__
        return digest({"definition": dag_to_json(self._dag), "bound": bound, "device": device})

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        if not named and (not arrays or type(arrays[0]) is ndarray):
            if out is not None:
                if self._fast_path(arrays, out):
                    return out
            elif self._fast_path(arrays, made := self._new_result()):
                return made
        return self._call(arrays, out, named)

    def _compile_fast_path(self, arrays: tuple[Any, ...], out: Any) -> bool:
        """Compiles on the first call, since many kernels are only bound and never called."""
        self._fast_path = untraced(self._executable.fast_path)(self._dag, self._bound)
        return self._fast_path(arrays, out)

    def call_untracked(self, arrays: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        given_stream = pop_stream(named, self._dag)
        values = self._by_position(arrays, named)
        self._require_all(values)
        outputs = self._new_outputs([*values.values()]) if out is None else [*each_of(out)]
        if len(outputs) != len(self.outputs):
            names = ", ".join(parameter.name for parameter in self.outputs)
            raise ArgumentError(f"out= needs one array for each of {names}")
        stream = self._stream(
            values | dict(enumerate(outputs, len(self._dag.inputs))), given_stream
        )
        given = self._readable(values, stream) | self._bound
        inputs = [given[n] for n in range(len(given))]
        self._executable.run([*inputs, *self._writable(outputs, stream)], self._bound)
        foreign = [x for x in values.values() if is_foreign(x)]
        if foreign and out is None and isinstance(outputs[0], ndarray):
            outputs = [converted_like(output, foreign[0]) for output in outputs]
        return one_or_all(outputs)

    def _require_all(self, values: Container[int]) -> None:
        if missing := [p.name for n, p in zip(self._positions, self.inputs) if n not in values]:
            raise ArgumentError(f"{self.name} needs the input {', '.join(missing)} as well")

    def bind(self, /, **named: Any) -> Kernel:
        """A kernel with these inputs fixed at their present values, and packed if layout-free."""
        return untraced(self._bind)(named)

    def _bind(self, named: dict[str, Any]) -> Kernel:
        kernel = self._with_bound(self._by_position((), named))
        tracked = [name for name, value in named.items() if tracks_gradient(value)]
        kernel.bound_with_gradient = (*self.bound_with_gradient, *tracked)
        for name in tracked:
            warn(bound_gradient_message(self.name, name))
        return kernel

    def _with_bound(self, values: dict[int, Any]) -> Kernel:
        bound, plain = dict(self._bound), dict(self._plain)
        for position, array in self._readable(values, self._stream(values)).items():
            bound[position] = self._executable.bind(position, array)
            if self._executable.order_of(position) is not None:
                plain[position] = np.array(array)
        return Kernel(self.name, self._dag, self._executable, bound, self.source, plain)

    def _by_position(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> dict[int, Any]:
        """The arguments, by their positions among all inputs, bound ones included."""
        names = [parameter.name for parameter in self.inputs]
        if len(arrays) > len(names):
            raise ArgumentError(
                f"{self.name} takes the inputs ({', '.join(names)}), not {len(arrays)}"
            )
        values = dict(zip(self._positions, arrays))
        for name, value in named.items():
            if name not in names[len(arrays) :]:
                open_names = ", ".join(names[len(arrays) :]) or "none"
                raise ArgumentError(f"{self.name} has no open input {name!r}; it has {open_names}")
            values[self._positions[names.index(name)]] = value
        return values

    def _stream(self, values: dict[int, Any], given: Any = None) -> Stream:
        """`values` are by position, with the outputs after the inputs. Those that are on a GPU,
        and the bound inputs, must all be on the same one."""
        gpus = {n: gpu for n, x in (self._bound | values).items() if (gpu := gpu_of(x)) is not None}
        if len(set(gpus.values())) > 1:
            tensors = [*self._dag.inputs, *self._dag.outputs]
            places = ", ".join(
                f"{tensors[n].name} is {'bound ' if n in self._bound else ''}on GPU {gpu}"
                for n, gpu in sorted(gpus.items())
            )
            raise ArgumentError(f"the arrays of {self.name} must be on one GPU, but {places}")
        return stream_for([value for n, value in values.items() if n in gpus], given)

    def _readable(self, values: dict[int, Any], stream: Stream) -> dict[int, AnyArray]:
        arrays = {}
        for n, parameter in zip(self._positions, self.inputs):
            if n in values:
                arrays[n] = input_array(values[n], parameter.name, parameter.dtype, stream)
                parameter.check(arrays[n])
        return arrays

    def _new_outputs(self, inputs: list[Any]) -> list[Any]:
        for value in filter(is_on_gpu, inputs):
            return [empty_on_gpu(value, each.shape, each.dtype) for each in self.outputs]
        return list(each_of(self._new_result()))

    def _new_result(self) -> Array | tuple[Array, ...]:
        if len(self.outputs) == 1:
            return new_output(self.outputs[0].shape, self.outputs[0].dtype)
        return tuple([new_output(each.shape, each.dtype) for each in self.outputs])

    def _writable(self, outputs: list[Any], stream: Stream) -> list[AnyArray]:
        arrays: list[AnyArray] = []
        for parameter, value in zip(self.outputs, outputs):
            array = output_array(value, parameter.name, stream)
            parameter.check(array)
            if any(overlap(array, earlier) for earlier in arrays):
                raise ArgumentError(f"{parameter.name} overlaps another output")
            arrays.append(array)
        return arrays


def bound_gradient_message(kernel: str, name: str) -> str:
    return (
        f"{name} requires grad, but {kernel} is bound to a copy that gets no gradient; "
        f"pass {name} in each call to train it, or bind {name}.detach()"
    )


def pop_stream(named: dict[str, Any], dag: Dag) -> Any:
    """Takes `stream=` out of a call's keywords, unless it names an input."""
    if "stream" in named and all(tensor.name != "stream" for tensor in dag.inputs):
        return named.pop("stream")
    return None


def _unpickled(source: Callable[[], Kernel], bound: Mapping[str, Array]) -> Kernel:
    return source().bind(**bound)
