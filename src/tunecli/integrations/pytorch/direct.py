"""Runs a kernel or a model on the memory of tensors, with no part for PyTorch's dispatcher.

Every call on tensors ends here, so this has plain loops, which are faster than comprehensions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, bfloat16, get_num_threads
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.overrides import has_torch_function

from tunecli.errors import GradientError
from tunecli.runtime.arrays import Array, array_of_tensor, tensor_of_array
from tunecli.runtime.cpu.threads import CALLERS_THREADS
from tunecli.runtime.function import ArrayFunction, each_of, one_or_all

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_intercepted(tensors: Sequence[Tensor]) -> bool:
    """Whether a subclass, a mode, a transform or a tracer has to see a call on these."""
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
            return True
    return bool(
        has_torch_function(tensors)
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def has_tangents(values: Sequence[Any]) -> bool:
    """Whether any is a dual tensor of forward mode."""
    return forward_ad._current_level >= 0 and any(
        isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in values
    )


def is_tracked(function: ArrayFunction, tensors: Sequence[Tensor]) -> bool:
    """Whether a call on these has to be recorded for a backward pass. A tangent is refused."""
    if has_tangents(tensors):
        raise GradientError(f"{function.name} has no forward-mode derivative")
    for tensor in tensors:
        if tensor.requires_grad:
            return bool(torch.is_grad_enabled())
    return False


def run(function: ArrayFunction, named: dict[str, Any], values: Sequence[Any]) -> Sequence[Tensor]:
    """The outputs, from no more threads than PyTorch may use."""
    token = CALLERS_THREADS.set(get_num_threads())
    try:
        if named or (arrays := _views(values)) is None:
            return each_of(function.call_untracked(tuple(values), None, dict(named)))
        result = function(*arrays)
    finally:
        CALLERS_THREADS.reset(token)
    if type(result) is tuple:
        return [tensor_of_array(torch, array) for array in result]
    return [tensor_of_array(torch, result)]


def run_into(
    function: ArrayFunction, named: dict[str, Any], values: Sequence[Any], out: Any
) -> None:
    """The same with `out=`. Autograd learns of the write from the tensors' versions."""
    outs, token = each_of(out), CALLERS_THREADS.set(get_num_threads())
    try:
        if named or (arrays := _views((*values, *outs))) is None:
            function.call_untracked(tuple(values), out, dict(named))
        else:
            function(*arrays[: len(values)], out=one_or_all(arrays[len(values) :]))
    finally:
        CALLERS_THREADS.reset(token)
    torch.autograd.graph.increment_version([x for x in outs if isinstance(x, Tensor)])


def _views(values: Sequence[Any]) -> list[Array] | None:
    """None unless all are tensors that numpy can view. The general path words any error."""
    arrays = []
    try:
        for value in values:
            if not value.is_cpu:
                return None
            is_common = value.dtype is not bfloat16
            arrays.append(value.numpy() if is_common else array_of_tensor(torch, value))
    except (AttributeError, RuntimeError, TypeError):
        return None
    return arrays
