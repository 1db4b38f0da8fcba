"""What a model takes and gives, and the checking of a call's arguments against that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunecli.dag.size_inference import SizeInference
from tunecli.dag.sizes import format_sizes
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Var, length_at
from tunecli.models.plan import Plan
from tunecli.runtime.arrays import AnyArray, input_array
from tunecli.runtime.kernel import parameter_of
from tunecli.runtime.streams import Stream


@dataclass(frozen=True)
class Shapes:
    """What follows from the shapes of a call's inputs."""

    sizes: tuple[int, ...]
    outputs: Sequence[tuple[int, ...]]


def in_order(
    model: str, names: Sequence[str], values: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """A call's arguments, in the order of the `names` of the inputs."""
    rest = names[len(values) :]
    if len(values) + len(named) == len(names) and all(name in named for name in rest):
        return [*values, *map(named.__getitem__, rest)]
    listed = ", ".join(names)
    if len(values) > len(names):
        raise ArgumentError(f"{model} takes the inputs ({listed}), not {len(values)}")
    for name in named:
        if name not in names:
            raise ArgumentError(f"{model} has no input {name!r}; it has {listed or 'none'}")
        if name not in rest:
            raise ArgumentError(f"{model} was given {name} both by position and by name")
    missing = ", ".join(name for name in rest if name not in named)
    raise ArgumentError(f"{model} needs the input {missing} as well")


class ModelSignature:
    def __init__(self, plan: Plan) -> None:
        self.name, self.sizes, self._requirements = plan.name, plan.sizes, plan.requirements
        self._inputs, self._outputs = (
            [Buffer.of(name, tensor.lengths, tensor.dtype) for name, tensor in side.items()]
            for side in (plan.inputs, plan.outputs)
        )
        self.inputs = tuple(map(parameter_of, self._inputs))
        self.outputs = tuple(map(parameter_of, self._outputs))
        self.names = tuple(plan.inputs)

    def in_order(self, values: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        return in_order(self.name, self.names, values, named)

    def arrays(self, values: Sequence[Any], stream: Stream) -> list[AnyArray]:
        arrays = []
        for parameter, value in zip(self.inputs, values):
            arrays.append(input_array(value, parameter.name, parameter.dtype, stream))
            parameter.check(arrays[-1])
        return arrays

    def shapes(self, arrays: Sequence[AnyArray]) -> Shapes:
        """A decoder has new sizes in each call, and many arrays of one shape. Those count once."""
        distinct: dict[object, tuple[Buffer, tuple[int, ...]]] = {}
        for tensor, array in zip(self._inputs, arrays):
            distinct.setdefault((tensor.lengths, array.shape), (tensor, array.shape))
        inference = SizeInference()
        inference.read(dict(distinct.values()))
        values = inference.values
        if missing := [size.name for size in self.sizes if size not in values]:
            raise ArgumentError(f"the inputs of {self.name} do not tell {', '.join(missing)}")
        self._require(values)
        alike = {tensor.lengths: tensor for tensor in self._outputs}
        found = {lengths: shape_at(tensor, values) for lengths, tensor in alike.items()}
        outputs = [found[tensor.lengths] for tensor in self._outputs]
        return Shapes(tuple(values[size] for size in self.sizes), outputs)

    def _require(self, values: Mapping[Var, int]) -> None:
        for requirement in self._requirements:
            if not requirement.holds(values):
                sizes = format_sizes({size.name: values[size] for size in self.sizes})
                raise ArgumentError(f"{self.name} cannot run with {sizes}: {requirement.text}")


def shape_at(tensor: Buffer, values: Mapping[Var, int]) -> tuple[int, ...]:
    return tuple([max(length_at(length, values), 0) for length in tensor.lengths])
