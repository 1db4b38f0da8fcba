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
from tunecli.integrations.pytorch.shapes import dtype_of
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
        return _call_operator(function, values, out, named, tensors)
    if is_tracked(function, tensors) and (out is None or _are_tensors(each_of(out))):
        if isinstance(function, SizedKernel):
            function = function.kernel_for(values, named)
        inputs, options = tensors, named
        if named or out is not None or len(tensors) < len(values):
            inputs, options = _arguments(function.name, _parameters(function), values, named)
        forward, backward = (partial(each, function, options) for each in (run, gradients))
        return _returned(Call.apply(Passes(function, forward, backward), *inputs), out)
    if out is None:
        return run(function, named, values)
    run_into(function, named, values, out)
    return out


def _call_operator(
    function: ArrayFunction,
    values: tuple[Any, ...],
    out: Any,
    named: dict[str, Any],
    tensors: Sequence[Tensor],
) -> Any:
    position = function.position_for(values, named) if isinstance(function, SizedKernel) else 0
    key, parameters = _traced(function.serial, position)
    inputs, options = _arguments(function.name, parameters, values, named)
    if options.get("stream") is not None:
        raise ArgumentError("a traced call runs on PyTorch's current stream, and takes no stream=")
    sizes = [options.get(name, -1) for name in parameters[3]] if options else []
    if not torch.compiler.is_dynamo_compiling() and torch._C._are_functorch_transforms_active():
        function = function_of(key)
        forward = partial(torch.ops.tunecli.call.default, key, sizes=sizes)
        passes = Passes(function, forward, partial(gradients, function, options))
        return _returned(TransformedCall.apply(passes, *inputs), out)
    if out is None or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
        return _returned(torch.ops.tunecli.call.default(key, inputs, sizes), out)
    if len(each_of(out)) != parameters[2] or not _are_tensors(each_of(out)):
        raise ArgumentError(f"out= needs one tensor for each output of {function.name}")
    torch.ops.tunecli.call_into.default(key, inputs, sizes, list(each_of(out)))
    return out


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
    return [_as_tensor(x, dtype) for x, dtype in zip(inputs, dtypes)], options


def _as_tensor(value: Any, dtype: str) -> Tensor:
    """As in any call, only a Python number is given the `dtype`."""
    if isinstance(value, Tensor):
        return value
    is_float = isinstance(value, (float, torch.SymFloat))
    if isinstance(value, (int, torch.SymInt)) or (is_float and "float" in dtype):
        return torch.scalar_tensor(value, dtype=dtype_of(dtype), device="cpu")
    return torch.as_tensor(value)


def _are_tensors(values: Sequence[Any]) -> bool:
    return all(isinstance(x, Tensor) for x in values)


def _returned(results: Sequence[Tensor], out: Any) -> Any:
    """PyTorch copies them into `out`, and so passes its gradients on."""
    if out is None:
        return one_or_all(results)
    if [(x.shape, x.dtype) for x in each_of(out)] != [(x.shape, x.dtype) for x in results]:
        forms = ", ".join(f"{x.dtype} of shape {list(x.shape)}" for x in results)
        raise ArgumentError(f"out= must be {forms}")
    for target, result in zip(each_of(out), results):
        target.copy_(result)
    return out
