"""What a model should give. It is plain data, so another process can compute it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from tunecli.dag.size_search import allowed_near
from tunecli.ir.index import Var
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.plan import Plan
from tunecli.validation.models.inputs import COUNTS, INDICES, ZEROS, Arrays, model_inputs

# Where sizes vary, a model is also checked at small odd ones: the first of these that it takes.
_OTHER_SIZES = (3, 13, 33, 65)


@dataclass(frozen=True)
class ModelCase:
    """The outputs of the file's nodes for the `inputs`, or the `fault` that the evaluator met."""

    inputs: Arrays
    outputs: Arrays = field(default_factory=dict)
    fault: str = ""
    sizes: Mapping[str, int] = field(default_factory=dict)


def reference(file: OnnxFile, inputs: Arrays, sizes: Mapping[str, int] | None = None) -> ModelCase:
    from tunecli.validation.models.evaluator import EvaluationError, Evaluator

    evaluator = Evaluator(file)
    try:
        return ModelCase(inputs, evaluator.run(inputs, evaluator.outputs), sizes=sizes or {})
    except EvaluationError as error:
        return ModelCase(inputs, fault=str(error), sizes=sizes or {})


def references(
    file: OnnxFile,
    plan: Plan,
    sizes: Sequence[Mapping[str, int]],
    given: Arrays | None = None,
    seed: int = 0,
) -> list[ModelCase]:
    """At each set of `sizes`, and at one other. `given` has the user's data, and the values that
    the model was imported with."""

    def at(point: Mapping[str, int], integers: tuple[int, int]) -> ModelCase:
        return reference(file, model_inputs(file, plan, point, given, seed, integers), point)

    sizes = sizes or [{}]
    has_integers = any(tensor.dtype.is_integer for tensor in plan.inputs.values())
    for integers in (COUNTS, INDICES, ZEROS) if has_integers else (COUNTS,):
        found = [at(point, integers) for point in sizes]
        if not any(each.fault for each in found):
            others = (at(point, integers) for point in _other_sizes(plan, sizes))
            return [*found, *islice((each for each in others if not each.fault), 1)]
    return found


def _other_sizes(plan: Plan, tuned: Sequence[Mapping[str, int]]) -> Iterator[dict[str, int]]:
    """The sizes differ from each other, so that one cannot be taken for another unnoticed."""
    largest = {size: max(each.get(size.name, 1) for each in tuned) for size in plan.sizes}
    ordered = sorted(largest, key=largest.__getitem__)
    for start in _OTHER_SIZES:
        values: dict[Var, int] = {
            size: min(start + 2 * n if largest[size] >= start else 3 + 2 * n, size.limit)
            for n, size in enumerate(ordered)
        }
        values = allowed_near(values, plan.sizes, plan.requirements)
        named = {size.name: values[size] for size in plan.sizes}
        if named and named not in tuned and all(x.holds(values) for x in plan.requirements):
            yield named
