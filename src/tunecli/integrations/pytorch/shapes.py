"""The operators' shape function. Lengths and sizes may be PyTorch's symbolic integers."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, assert_never

import torch
from torch import Tensor

from tunecli.dag.size_inference import SizeInference
from tunecli.errors import ArgumentError
from tunecli.ir.index import Atom, Division, Index, Length, Minimum, Product, SizeDivision, Var
from tunecli.ir.printer import format_lengths
from tunecli.runtime.function import ArrayFunction


def output_shapes(
    function: ArrayFunction, inputs: Sequence[Tensor], given: Mapping[str, Any]
) -> list[list[Any]]:
    rules = function.shape_rules()
    inference = _SymbolicInference(dict(zip(rules.sizes, checked_sizes(function, inputs, given))))
    return [[torch.sym_max(inference.value_of(x), 0) for x in y.lengths] for y in rules.outputs]


def checked_sizes(
    function: ArrayFunction,
    inputs: Sequence[Tensor],
    given: Mapping[str, Any],
    out: Sequence[Tensor] = (),
) -> Sequence[Any]:
    """The values of all sizes, of which some are `given`. It refuses what a call would."""
    rules, inference = function.shape_rules(), _SymbolicInference()
    tensors = dict(zip(rules.inputs, inputs, strict=True)) | dict(zip(rules.outputs, out))
    # One meta tensor turns the whole call into its shape function, which writes nothing. An input
    # with no dimensions may have been a Python number.
    arrays = {buffer: x for buffer, x in tensors.items() if x.dim() or buffer in rules.outputs}
    meta = [buffer.name for buffer, x in tensors.items() if x.is_meta]
    real = [buffer.name for buffer, x in arrays.items() if not x.is_meta]
    if meta and real:
        raise ArgumentError(f"{meta[0]} is on the meta device, and {real[0]} is not")
    for buffer, tensor in tensors.items():
        if tensor.dtype != dtype_of(buffer.dtype):
            raise ArgumentError(
                f"{buffer.name} must be {buffer.dtype} of shape {format_lengths(buffer.lengths)}, "
                f"not {tensor.dtype} of shape {list(tensor.shape)}"
            )
    for size in rules.sizes:
        if size.name in given:
            inference.give(size, given[size.name], "its keyword")
    inference.read({**rules.bound, **{buffer: x.shape for buffer, x in tensors.items()}})
    # What is required of symbolic sizes is left to each call.
    are_known = all(type(value) is int for value in inference.values.values())
    return inference.checked(function.name, rules.sizes, rules.requirements if are_known else ())


def dtype_of(name: str) -> torch.dtype:
    return getattr(torch, name)


class _SymbolicInference(SizeInference):
    """It only does arithmetic on sizes where it can, since a comparison constrains the graph."""

    def value_of(self, length: Length) -> Any:
        if isinstance(length, int):
            return length
        return sum((w * self._atom(atom) for atom, w in length.terms.items()), length.offset)

    def _atom(self, atom: Atom) -> Any:
        match atom:
            case Var():
                return self.values[atom]
            case Product():
                return prod(map(self._atom, atom.factors))
            case Minimum():
                return torch.sym_min(self.value_of(atom.a), self.value_of(atom.b))
            case Division() | SizeDivision():
                dividend = self.value_of(atom.dividend)
                divisor = torch.sym_max(self.value_of(atom.divisor), 1)
                return dividend % divisor if atom.remainder else dividend // divisor
        assert_never(atom)

    def _solve(self, size: Var, length: Index, actual: Any, place: str) -> bool:
        if length.terms.keys() == {size} and (actual - length.offset) % length.terms[size] == 0:
            self.give(size, (actual - length.offset) // length.terms[size], place)
            return True
        # Each `int` makes the graph serve that value alone.
        self.values.update({x: int(self.values[x]) for x in length.variables - {size}})
        return super()._solve(size, length, int(actual), place)
