"""What a model takes and gives, and the checking of a call's arguments against that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunecli.dag.size_inference import SizeInference
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Var, length_at
from tunecli.models.plan import Plan
from tunecli.runtime.arrays import AnyArray, input_array
from tunecli.runtime.function import ShapeRules, in_order
from tunecli.runtime.kernel import parameter_of
from tunecli.runtime.streams import Stream


@dataclass(frozen=True)
class Shapes:
    """What follows from the shapes of a call's inputs."""

    sizes: tuple[int, ...]
    outputs: Sequence[tuple[int, ...]]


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

    def shape_rules(self) -> ShapeRules:
        return ShapeRules(self._inputs, self._outputs, self.sizes, self._requirements, {})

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
        sizes = inference.checked(self.name, self.sizes, self._requirements)
        alike = {tensor.lengths: tensor for tensor in self._outputs}
        found = {lengths: shape_at(tensor, values) for lengths, tensor in alike.items()}
        outputs = [found[tensor.lengths] for tensor in self._outputs]
        return Shapes(sizes, outputs)


def shape_at(tensor: Buffer, values: Mapping[Var, int]) -> tuple[int, ...]:
    return tuple([max(length_at(length, values), 0) for length in tensor.lengths])
