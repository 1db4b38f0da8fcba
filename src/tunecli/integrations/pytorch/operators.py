"""The operators that stand for kernels and models in PyTorch's graphs.

All functions share them, and are named by an argument. So nothing is registered for a kernel, and
a graph from a cache or a file needs no operator that only its tracing would have made.

`sizes` has each of the function's sizes that was given by keyword, and -1 for any other.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunecli.integrations.pytorch.autograd import Call, Passes, gradients
from tunecli.integrations.pytorch.direct import is_intercepted, is_tracked, run, run_into
from tunecli.integrations.pytorch.keys import function_of
from tunecli.integrations.pytorch.shapes import dtype_of, output_shapes
from tunecli.runtime.function import ArrayFunction, each_of, one_or_all

_LIBRARY = torch.library.Library("tunecli", "DEF")


def _define(name: str, signature: str, implementation: Any, shape_function: Any) -> None:
    _LIBRARY.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tunecli::{name}", shape_function, lib=_LIBRARY)


def _keywords(function: ArrayFunction, sizes: Sequence[int]) -> dict[str, Any]:
    if not sizes:
        return {}
    given = zip(function.shape_rules().sizes, sizes)
    return {size.name: x for size, x in given if type(x) is not int or x != -1}


def _call(key: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    function = function_of(key)
    return list(each_of(run(function, _keywords(function, sizes), inputs)))


def _call_shapes(key: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    function = function_of(key)
    shapes = output_shapes(function, inputs, _keywords(function, sizes))
    like = next((x for x in inputs if not x.is_cpu), inputs[0])
    dtypes = (dtype_of(each.dtype) for each in function.shape_rules().outputs)
    return [like.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes)]


def _call_tracked(key: str, inputs: list[Tensor], sizes: list[int]) -> Any:
    """`register_autograd` would drop the tangents of forward mode without an error."""
    function = function_of(key)
    if is_tracked(function, inputs):
        forward, backward = (
            partial(each, key, sizes) for each in (_call_below_autograd, _backward)
        )
        return list(Call.apply(Passes(function, forward, backward), *inputs))
    if is_intercepted(inputs):
        return _call_below_autograd(key, sizes, inputs)
    return _call(key, inputs, sizes)


def _call_below_autograd(key: str, sizes: list[int], inputs: Sequence[Tensor]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return torch.ops.tunecli.call.default(key, inputs, sizes)


def _call_batched(
    batch: Any, dimensions: Any, key: str, inputs: list[Tensor], sizes: list[int]
) -> tuple[list[Tensor], list[int]]:
    """For `vmap`, it makes one call for each item."""
    results = []
    for n in range(batch.batch_size):
        item = [x if at is None else x.select(at, n) for x, at in zip(inputs, dimensions[1])]
        results.append(torch.ops.tunecli.call.default(key, item, sizes))
    return [torch.stack(each) for each in zip(*results)], [0] * len(results[0])


def _backward(key: str, sizes: list[int], wanted: list[int], tensors: list[Tensor]) -> Any:
    """As an operator, a backward pass is derived when it first runs, not when it is traced. So a
    compiled program that never runs it needs none. For a higher derivative it must be tracked."""
    if torch.is_grad_enabled():
        return _call_backward(key, tensors, sizes, wanted)
    return torch.ops.tunecli.call_backward.default(key, tensors, sizes, wanted)


def _call_backward(key: str, tensors: list[Tensor], sizes: list[int], wanted: list[int]) -> Any:
    function = function_of(key)
    return gradients(function, _keywords(function, sizes), wanted, tensors)


def _call_backward_shapes(
    key: str, tensors: list[Tensor], sizes: list[int], wanted: list[int]
) -> list[Tensor]:
    return [tensors[n].new_empty(tensors[n].shape) for n in wanted]


def _call_into(key: str, inputs: list[Tensor], sizes: list[int], out: list[Tensor]) -> None:
    function = function_of(key)
    run_into(function, _keywords(function, sizes), inputs, one_or_all(out))


def _call_into_shapes(key: str, inputs: list[Tensor], sizes: list[int], out: list[Tensor]) -> None:
    function = function_of(key)
    output_shapes(function, inputs, _keywords(function, sizes), out)


_define("call", "(str key, Tensor[] inputs, SymInt[] sizes) -> Tensor[]", _call, _call_shapes)
_LIBRARY.impl("call", _call_tracked, "Autograd")
torch.library.register_vmap("tunecli::call", _call_batched, lib=_LIBRARY)
_define(
    "call_backward",
    "(str key, Tensor[] tensors, SymInt[] sizes, int[] wanted) -> Tensor[]",
    _call_backward,
    _call_backward_shapes,
)
_define(
    "call_into",
    "(str key, Tensor[] inputs, SymInt[] sizes, Tensor(a!)[] out) -> ()",
    _call_into,
    _call_into_shapes,
)
