"""The backward pass of a whole graph."""

from collections.abc import Sequence

from tunecli.autodiff.reverse import gradients
from tunecli.autodiff.shifts import is_cancelled, with_finite_shifts
from tunecli.autodiff.terms import copied, gradient_name, input_like
from tunecli.dag.graph import Copy, Dag
from tunecli.dag.operation import Placeholder
from tunecli.dag.serial import dag_from_json, dag_to_json
from tunecli.dag.tensor import Tensor
from tunecli.errors import GradientError


def float_inputs(dag: Dag) -> list[int]:
    """The positions of those that have gradients."""
    return [n for n, tensor in enumerate(dag.inputs) if tensor.dtype.is_float]


def backward_tensors(dag: Dag, wanted: Sequence[int]) -> list[Tensor]:
    """As a workload returns them: the inputs of `dag`, a gradient for each float output, and then
    the gradients of the inputs at the positions `wanted`. It computes again what it needs."""
    # A stored graph has one node for equal expressions, so equal graphs get equal backward passes.
    stored = dag_from_json(dag_to_json(dag.general))
    shifts = [op for op in stored.computes if is_cancelled(op, stored)]
    forward = _of_tensors(with_finite_shifts(stored, shifts))
    sources = [forward.inputs[n] for n in wanted]
    results = [tensor for tensor in forward.outputs if tensor.dtype.is_float]
    for tensor in (x for x in sources if not x.dtype.is_float):
        raise GradientError(f"{tensor.name} is {tensor.dtype}, and only floats have gradients")
    if not (sources and results):
        raise GradientError(f"there is no float {'output' if sources else 'input'}, so no gradient")
    seeds = {x: input_like(gradient_name(x), x) for x in results}
    arguments = [x for x in (*forward.inputs, *seeds.values()) if isinstance(x, Tensor)]
    varying = [op for op, old in zip(forward.computed, stored.computed) if old not in shifts]
    for source, gradient in zip(sources, gradients(varying, seeds, sources)):
        if gradient in arguments or gradient in forward.tensors:
            gradient = copied(gradient)
        gradient.name = gradient_name(source)
        arguments.append(gradient)
    return arguments


def _of_tensors(dag: Dag) -> Dag:
    """A copy whose tensors know their operations. None is layout-free, since weights that are
    trained change between calls."""
    tensors = {x: Tensor(x.name, x.lengths, x.dtype) for x in dag.tensors}
    copy = Copy(tensors, lambda length, _: length, {}, ()).dag(dag)
    for op in (*map(Placeholder, copy.inputs), *copy.computed):
        for tensor in op.outputs:
            assert isinstance(tensor, Tensor)
            tensor.op = op
    return copy
