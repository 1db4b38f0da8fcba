"""A workload that was tuned at several sizes, as one callable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.printer import format_lengths
from tunecli.runtime.kernel import Kernel, pop_stream


@dataclass(frozen=True, eq=False)
class Size:
    """One size of the workload. `bound` has the names of the inputs that are fixed."""

    title: str
    dag: Dag
    compile: Callable[[], Kernel]
    bound: frozenset[str] = frozenset()

    def takes(self, arrays: Sequence[Any], named: dict[str, Any]) -> bool:
        free = {tensor.name: tensor for tensor in self.dag.inputs if tensor.name not in self.bound}
        given = dict(zip(free, arrays)) | named
        return len(arrays) <= len(free) and all(
            _fits(free[name], value) if name in free else name in map(str, self.dag.sizes)
            for name, value in given.items()
        )

    def __str__(self) -> str:
        free = (tensor for tensor in self.dag.inputs if tensor.name not in self.bound)
        return f"{self.title} takes {', '.join(t.dtype + format_lengths(t.lengths) for t in free)}"


class SizedKernel(Kernel):
    """A call goes to the kernel for its arrays' shapes and types, compiled on first use."""

    def __init__(self, name: str, sizes: Sequence[Size]) -> None:
        self.name, self._sizes = name, sizes
        self.kernel_at: Callable[[int], Kernel] = cache(lambda n: sizes[n].compile())
        self._by_forms: dict[tuple[Any, ...], Kernel] = {}
        self._tuned_for = "; ".join(map(str, sizes))
        self._add_to_loaded()

    def __repr__(self) -> str:
        return f"<kernel {self.name} at {len(self._sizes)} sizes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return SizedKernel, (self.name, self._sizes)

    def __getattr__(self, attribute: str) -> NoReturn:
        message = f"this kernel has no {attribute}"
        if attribute in ("inputs", "outputs", "sizes"):
            message += "; it has several sizes, so choose one with args="
        raise AttributeError(message)

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        if arrays and type(arrays[0]) is np.ndarray:
            return self.kernel_for(arrays, named)(*arrays, out=out, **named)
        return self._call(arrays, out, named)

    def call_untracked(self, arrays: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        return self.kernel_for(arrays, named).call_untracked(arrays, out, named)

    def kernel_for(self, arrays: Sequence[Any], named: dict[str, Any]) -> Kernel:
        forms = *map(_form, arrays), *((name, _form(value)) for name, value in named.items())
        if forms not in self._by_forms:
            self._by_forms[forms] = self.kernel_at(self.position_for(arrays, named))
        return self._by_forms[forms]

    def position_for(self, arrays: Sequence[Any], named: dict[str, Any]) -> int:
        """That of the size which the arguments fit. `torch.compile` traces this."""
        inputs = dict(named)
        pop_stream(inputs, self._sizes[0].dag)
        fitting = self._fitting(arrays, inputs)
        if len(fitting) > 1:
            titles = " and ".join([self._sizes[n].title for n in fitting])
            raise ArgumentError(f"these arrays fit {titles}; choose with load(..., args=)")
        return fitting[0]

    def kernels(self) -> list[Kernel]:
        return list(map(self.kernel_at, range(len(self._sizes))))

    def _bind(self, named: dict[str, Any]) -> Kernel:
        """Keeps the sizes that these inputs fit."""
        fitting = self._fitting((), named)
        kernels = [self.kernel_at(n).bind(**named) for n in fitting]
        sizes = [
            Size(size.title, size.dag, partial(kernels.__getitem__, n), size.bound | set(named))
            for n, size in enumerate(map(self._sizes.__getitem__, fitting))
        ]
        return kernels[0] if len(kernels) == 1 else SizedKernel(self.name, sizes)

    def _fitting(self, arrays: Sequence[Any], named: dict[str, Any]) -> list[int]:
        if fitting := [n for n, size in enumerate(self._sizes) if size.takes(arrays, named)]:
            return fitting
        forms = map(_form, (*arrays, *named.values()))
        given = ", ".join([f"{dtype or 'number'}{list(shape)}" for shape, dtype in forms])
        raise ArgumentError(f"{self.name} was not tuned for {given}; {self._tuned_for}")


def _fits(tensor: Buffer, value: Any) -> bool:
    shape, dtype = _form(value)
    sides = zip(tensor.lengths, shape)
    is_alike = len(shape) == len(tensor.shape) and all(
        a == b or type(a) is not int for a, b in sides
    )
    return dtype is None or (is_alike and dtype == tensor.dtype)


def _form(value: Any) -> tuple[tuple[int, ...], str | None]:
    """The shape and the type. A Python number suits any type."""
    if type(value) in (int, float, bool):
        return (), None
    array = value if hasattr(value, "dtype") and hasattr(value, "shape") else np.asarray(value)
    return tuple(array.shape), str(array.dtype).rpartition(".")[2]
