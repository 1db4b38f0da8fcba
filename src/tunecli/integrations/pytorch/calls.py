"""A call of a kernel or a model that has tensors among its arguments.

Where PyTorch traces or transforms, it becomes an operator. `torch.compile` follows this module's
code up to that. Any other call skips the dispatcher, which would cost more than all the rest.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunecli.errors import ArgumentError
from tunecli.integrations.pytorch import operators  # noqa: F401
from tunecli.integrations.pytorch.autograd import Call, Passes, TransformedCall, gradients
from tunecli.integrations.pytorch.direct import is_intercepted, is_tracked, run, run_into
from tunecli.integrations.pytorch.keys import function_of, key_of
from tunecli.integrations.pytorch.shapes import checked_sizes, dtype_of
from tunecli.runtime.function import LOADED, ArrayFunction, each_of, in_order, one_or_all
from tunecli.runtime.sizes import SizedKernel

# The names of the open inputs, their types, the number of outputs, and the names of the sizes.
_Parameters = tuple[tuple[str, ...], tuple[str, ...], int, tuple[str, ...]]


def call(
    function: ArrayFunction,
    values: tuple[Any, ...],
    out: Any,
    named: dict[str, Any],
    given: tuple[Any, ...],
) -> Any:
    """`given` has all the arguments."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    if torch.compiler.is_dynamo_compiling() or is_intercepted(tensors):
        return _call_operator(function, values, out, named)
    needs_gradients = is_tracked(function, tensors)
    if out is not None:
        # Arrays of another library cannot carry gradients, so nobody expects any from them.
        if needs_gradients and any(isinstance(x, Tensor) for x in each_of(out)):
            return _call_operator(function, values, out, named)
        run_into(function, named, values, out)
        return out
    if not needs_gradients:
        return one_or_all(run(function, named, values))
    if isinstance(function, SizedKernel):
        function = function.kernel_for(values, named)
    if named or len(tensors) < len(values):
        tensors, named = _arguments(function.name, _parameters(function), values, named)
    passes = Passes(function, partial(run, function, named), partial(gradients, function, named))
    return one_or_all(Call.apply(passes, *tensors))


def _call_operator(
    function: ArrayFunction, values: tuple[Any, ...], out: Any, named: dict[str, Any]
) -> Any:
    position = function.position_for(values, named) if isinstance(function, SizedKernel) else 0
    key, parameters = _traced(function.serial, position)
    inputs, options = _arguments(function.name, parameters, values, named)
    if options.get("stream") is not None:
        raise ArgumentError(
            "stream= is not for a call that is traced, or that has out= and needs gradients; "
            "use `with torch.cuda.stream(...)`"
        )
    _, _, outputs, size_names = parameters
    sizes = [options.get(name, -1) for name in size_names] if options else []
    targets = list(each_of(out))
    if out is not None and [isinstance(x, Tensor) for x in targets] != [True] * outputs:
        raise ArgumentError(f"out= needs one tensor for each output of {function.name}")
    if not torch.compiler.is_dynamo_compiling() and torch._C._are_functorch_transforms_active():
        results = _call_transformed(key, inputs, options, targets)
        return one_or_all(results) if out is None else out
    if out is None:
        return one_or_all(torch.ops.tunecli.call.default(key, inputs, sizes))
    torch.ops.tunecli.call_into.default(key, inputs, targets, sizes)
    return out


def _call_transformed(
    key: str, inputs: list[Tensor], options: dict[str, Any], targets: list[Tensor]
) -> Sequence[Tensor]:
    """`torch.func` has to meet an autograd function before the dispatcher does."""
    function = function_of(key)
    sizes = checked_sizes(function, inputs, options, targets)
    given = {size.name: x for size, x in zip(function.shape_rules().sizes, sizes)}
    forward = partial(torch.ops.tunecli.call.default, key, sizes=sizes)
    passes = Passes(function, forward, partial(gradients, function, given))
    results: Sequence[Tensor] = TransformedCall.apply(passes, *inputs)
    for target, result in zip(targets, results):
        target.copy_(result)
    return results


def _traced(serial: str, position: int) -> tuple[str, _Parameters]:
    """`torch.compile` runs this once instead of following it, and guards on the arguments."""
    function = LOADED[serial]
    if isinstance(function, SizedKernel):
        function = function.kernel_at(position)
    return key_of(function), _parameters(function)


# This is all that `torch.compiler.assume_constant_result` does, after a second of imports.
_traced._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _parameters(function: ArrayFunction) -> _Parameters:
    rules = function.shape_rules()
    names, dtypes = [x.name for x in rules.inputs], [x.dtype.value for x in rules.inputs]
    return tuple(names), tuple(dtypes), len(rules.outputs), tuple(x.name for x in rules.sizes)


def _arguments(
    function: str, parameters: _Parameters, values: tuple[Any, ...], named: dict[str, Any]
) -> tuple[list[Tensor], dict[str, Any]]:
    """The inputs in order and as tensors, and the other keywords."""
    names, dtypes, _, sizes = parameters
    options = {k: x for k, x in named.items() if k in (*sizes, "stream") and k not in names}
    inputs = in_order(function, names, values, {k: x for k, x in named.items() if k not in options})
    return [_as_tensor(*each) for each in zip(inputs, names, dtypes)], options


def _as_tensor(value: Any, name: str, dtype: str) -> Tensor:
    """As in any call, only a Python number is given the `dtype`."""
    if isinstance(value, Tensor):
        return value
    is_float = isinstance(value, (float, torch.SymFloat))
    if isinstance(value, (int, torch.SymInt)) or (is_float and "float" in dtype):
        return torch.scalar_tensor(value, dtype=dtype_of(dtype), device="cpu")
    try:
        return torch.as_tensor(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is no array of {dtype}: {error}") from None
