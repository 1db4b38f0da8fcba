"""Gives a call its place in PyTorch's backward pass, which runs the derived backward kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from tunecli.errors import GradientError
from tunecli.runtime.function import ArrayFunction, each_of
from tunecli.runtime.kernel import Kernel, bound_gradient_message


@dataclass(slots=True)
class Passes:
    """`forward` takes the inputs. `backward` takes the positions of those that need a gradient,
    and the inputs followed by the gradients of the float outputs. `function` is kept for both."""

    function: ArrayFunction
    forward: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    backward: Callable[[list[int], list[Tensor]], Sequence[Tensor]]


class Call(torch.autograd.Function):  # type: ignore[misc]
    """It gives a tuple of outputs."""

    @staticmethod
    def forward(context: Any, passes: Passes, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.passes = passes
        context.save_for_backward(*inputs)
        return tuple(passes.forward(inputs))

    @staticmethod
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[1:]
        wanted = [n for n, is_needed in enumerate(needed) if is_needed]
        floats = [x for x in given if x is not None and x.is_floating_point()]
        found = dict(
            zip(wanted, context.passes.backward(wanted, [*context.saved_tensors, *floats]))
        )
        return None, *map(found.get, range(len(needed)))

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> NoReturn:
        raise GradientError(f"{context.passes.function.name} has no forward-mode derivative")


class TransformedCall(Call):
    """The form that `torch.func` needs, which takes several times as long to apply."""

    generate_vmap_rule = True

    @staticmethod
    def forward(passes: Passes, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(passes.forward(inputs))

    @staticmethod
    def setup_context(context: Any, arguments: Sequence[Any], outputs: object) -> None:
        context.passes, *inputs = arguments
        context.save_for_backward(*inputs)


def gradients(
    function: ArrayFunction, options: Mapping[str, Any], wanted: list[int], tensors: list[Tensor]
) -> list[Tensor]:
    """`options` has the sizes that were given by keyword. The backward kernel is called like any
    other, so it has derivatives of its own."""
    from tunecli.api.gradients import backward_kernel

    if not isinstance(function, Kernel):
        raise GradientError(
            f"{function.name} is a whole model, which has no backward pass; detach its inputs, "
            "or call it under torch.no_grad()"
        )
    if function.bound_with_gradient:
        raise GradientError(bound_gradient_message(function.name, function.bound_with_gradient[0]))
    kernel = backward_kernel(function, wanted)
    sizes = {name: x for name, x in options.items() if name in getattr(kernel, "sizes", ())}
    results = each_of(kernel(*tensors, **sizes))
    # A CUDA kernel may have had some of its inputs from main memory.
    return [x.to(tensors[n].device) for n, x in zip(wanted, results)]
