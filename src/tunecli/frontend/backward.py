"""The backward pass of a workload, as one more workload."""

import json
from collections.abc import Sequence
from functools import wraps
from typing import Any

from tunecli.autodiff.backward import backward_tensors, float_inputs
from tunecli.dag.graph import Dag
from tunecli.dag.tensor import Tensor, dag_of
from tunecli.errors import GradientError
from tunecli.frontend.workload import Definition, Workload
from tunecli.records.record import Task
from tunecli.records.selection import backward_name


def backward_workload(forward: Workload, names: Sequence[str] | None) -> Workload:
    """It gives the gradients of the inputs with these names, or else of all float inputs."""

    @wraps(forward.function)
    def function(*args: Any, **kwargs: Any) -> list[Tensor]:
        return _derived(forward.name, forward.define(args, kwargs).dag, names)

    return Workload(function, backward_name(forward.name), sizes=forward.sizes)


def _derived(name: str, dag: Dag, names: Sequence[str] | None) -> list[Tensor]:
    try:
        return backward_tensors(dag, _positions(dag, names))
    except GradientError as error:
        raise GradientError(f"in the workload {name}: {error}") from None


def _positions(dag: Dag, names: Sequence[str] | None) -> list[int]:
    if names is None:
        return float_inputs(dag)
    if not names:
        raise GradientError("wrt= names no input; leave it out for all gradients")
    known = [tensor.name for tensor in dag.inputs]
    for name in (name for name in names if name not in known):
        raise GradientError(f"there is no input named {name!r}; the inputs are {', '.join(known)}")
    return list(map(known.index, names))


def backward_definition(forward: Definition, names: Sequence[str] | None = None) -> Definition:
    """What `backward_workload` defines at the same arguments."""
    name, arguments = Task(forward.key, "").call
    key = json.dumps([backward_name(name), *arguments], ensure_ascii=False)
    return Definition(key, dag_of(_derived(name, forward.dag, names)), weight=forward.weight)
