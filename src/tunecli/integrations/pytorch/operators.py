"""The operators that stand for kernels and models in PyTorch's graphs.

All functions share them, and are named by a key. So nothing is registered for each kernel, and a
graph from a cache or a file needs no operator that only its tracing would have made.

If any of a function's sizes was given by keyword, `sizes` has them all, with -1 for the others.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunecli.integrations.pytorch.autograd import Call, Passes, gradients
from tunecli.integrations.pytorch.direct import is_intercepted, is_tracked, run, run_into
from tunecli.integrations.pytorch.keys import function_of
from tunecli.integrations.pytorch.shapes import checked_sizes, dtype_of, output_shapes
from tunecli.runtime.function import ArrayFunction, one_or_all

_LIBRARY = torch.library.Library("tunecli", "DEF")
_Sizes = Sequence[int]


def _define(
    name: str, signature: str, implementation: Callable[..., Any], shapes: Callable[..., Any]
) -> None:
    _LIBRARY.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tunecli::{name}", shapes, lib=_LIBRARY)


def _keywords(function: ArrayFunction, sizes: _Sizes) -> dict[str, Any]:
    given = zip(function.shape_rules().sizes, sizes) if sizes else ()
    return {size.name: x for size, x in given if type(x) is not int or x != -1}


def _call(key: str, inputs: list[Tensor], sizes: _Sizes) -> Sequence[Tensor]:
    function = function_of(key)
    return run(function, _keywords(function, sizes), inputs)


def _call_shapes(key: str, inputs: list[Tensor], sizes: _Sizes) -> list[Tensor]:
    function = function_of(key)
    shapes = output_shapes(function, inputs, _keywords(function, sizes))
    like = next((x for x in inputs if not x.is_cpu), inputs[0])
    dtypes = (dtype_of(each.dtype) for each in function.shape_rules().outputs)
    return [like.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes)]


def _call_with_autograd(key: str, inputs: list[Tensor], sizes: _Sizes) -> Any:
    """`register_autograd` would drop the tangents of forward mode without an error."""
    function = function_of(key)
    if is_tracked(function, inputs):
        forward, backward = partial(_below_autograd, key, sizes), partial(_backward, key, sizes)
        return Call.apply(Passes(function, forward, backward), *inputs)
    if sizes or is_intercepted(inputs):
        return _below_autograd(key, sizes, inputs)
    return run(function, {}, inputs)  # This saves a second pass through the dispatcher.


def _below_autograd(key: str, sizes: _Sizes, inputs: Sequence[Tensor]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.tunecli.call.default(key, inputs, sizes)


def _call_batched(
    batch: Any, dimensions: Any, key: str, inputs: list[Tensor], sizes: _Sizes
) -> tuple[list[Tensor], list[int]]:
    """For `vmap`, it makes one call for each item."""
    if not batch.batch_size:
        item = [
            x if at is None else x.new_empty(x.shape[:at] + x.shape[at + 1 :])
            for x, at in zip(inputs, dimensions[1])
        ]
        empty = [y.new_empty((0, *y.shape)) for y in _call_shapes(key, item, sizes)]
        return empty, [0] * len(empty)
    results = []
    for n in range(batch.batch_size):
        item = [x if at is None else x.select(at, n) for x, at in zip(inputs, dimensions[1])]
        results.append(torch.ops.tunecli.call.default(key, item, sizes))
    return [torch.stack(each) for each in zip(*results)], [0] * len(results[0])


def _backward(key: str, sizes: _Sizes, wanted: list[int], tensors: list[Tensor]) -> Any:
    """As an operator, a backward pass is derived when it first runs, not when it is traced. So a
    compiled program that never runs it needs none. For a higher derivative it must be tracked."""
    if torch.is_grad_enabled():
        return _call_backward(key, tensors, wanted, sizes)
    return torch.ops.tunecli.call_backward.default(key, tensors, wanted, sizes)


def _call_backward(key: str, tensors: list[Tensor], wanted: list[int], sizes: _Sizes) -> Any:
    function = function_of(key)
    return gradients(function, _keywords(function, sizes), wanted, tensors)


def _backward_shapes(key: str, tensors: list[Tensor], wanted: list[int], sizes: _Sizes) -> Any:
    return [tensors[n].new_empty(tensors[n].shape) for n in wanted]


def _call_into(key: str, inputs: list[Tensor], out: list[Tensor], sizes: _Sizes) -> None:
    function = function_of(key)
    run_into(function, _keywords(function, sizes), inputs, one_or_all(out))


def _check_into(key: str, inputs: list[Tensor], out: list[Tensor], sizes: _Sizes) -> None:
    function = function_of(key)
    checked_sizes(function, inputs, _keywords(function, sizes), out)


def _into_with_autograd(key: str, inputs: list[Tensor], out: list[Tensor], sizes: _Sizes) -> None:
    """Where gradients are needed, PyTorch copies the results, and so passes those on."""
    function, tensors = function_of(key), [*inputs, *out]
    if not is_tracked(function, tensors):
        with torch._C._AutoDispatchBelowAutograd():
            torch.ops.tunecli.call_into.default(key, inputs, out, sizes)
        return
    sizes = checked_sizes(function, inputs, _keywords(function, sizes), out)
    for target, result in zip(out, torch.ops.tunecli.call.default(key, inputs, sizes)):
        # In a loop, the history of the overwritten values would grow without end.
        if target.grad_fn and target._base is None and not is_intercepted(tensors):
            target.detach_()
        target.copy_(result)


_define("call", "(str key, Tensor[] inputs, SymInt[] sizes) -> Tensor[]", _call, _call_shapes)
_LIBRARY.impl("call", _call_with_autograd, "Autograd")
torch.library.register_vmap("tunecli::call", _call_batched, lib=_LIBRARY)
_define(
    "call_backward",
    "(str key, Tensor[] tensors, int[] wanted, SymInt[] sizes) -> Tensor[]",
    _call_backward,
    _backward_shapes,
)
_define(
    "call_into",
    "(str key, Tensor[] inputs, Tensor(a!)[] out, SymInt[] sizes) -> ()",
    _call_into,
    _check_into,
)
_LIBRARY.impl("call_into", _into_with_autograd, "Autograd")
