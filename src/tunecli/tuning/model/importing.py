"""From an open file and the user's data to a plan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tunecli.dag.size_inference import SizeInference
from tunecli.errors import ArgumentError, ModelError, NeedsValues, WorkloadError, warn
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.models.onnx.file import OnnxFile, open_model
from tunecli.models.plan import Plan
from tunecli.models.planning import plan_of
from tunecli.reference.values import Array
from tunecli.target.target import suggestion
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import Inputs, as_array, converted
from tunecli.validation.models.inputs import Arrays


@dataclass(frozen=True)
class ImportedModel:
    """`given` has the user's data for inputs, and the values that the model was imported with.
    `known` names those, and `sizes` has the sizes that the shapes of all tell."""

    file: OnnxFile
    plan: Plan
    given: Arrays
    sizes: Mapping[str, int]
    known: tuple[str, ...] = ()


def open_and_import(what: Any, options: TuneOptions) -> ImportedModel:
    """For a caller that compiles a file or a ModelProto once, whatever values it gets later."""
    file = open_model(what)

    try:
        model = import_model(file, options.inputs, options.narrow_type)
    except NeedsValues as error:
        raise ModelError(f"{error}; give them with --input NAME=FILE.npy") from None
    if model.known:
        names = ", ".join(map(repr, model.known))
        warn(f"{file.name} is right only for the given values of {names}, which decide its shapes")
    return model


def import_model(
    file: OnnxFile, inputs: Inputs | None = None, precision: DType | None = None
) -> ImportedModel:
    """Inputs whose values decide shapes must be among `inputs`."""
    from tunecli.models.onnx.importer import import_graph

    arrays = {name: as_array(source) for name, source in (inputs or {}).items()}
    known: dict[str, Array] = {}
    while True:
        try:
            plan = plan_of(import_graph(file, known), precision)
            return replace(with_data(file, plan, arrays), known=tuple(known))
        except NeedsValues as error:
            if not known.keys() < set(error.names) <= arrays.keys():
                raise
            known |= {name: arrays[name] for name in error.names}


def with_data(file: OnnxFile, plan: Plan, inputs: Inputs | None) -> ImportedModel:
    given, shapes = {}, {}
    for name, source in (inputs or {}).items():
        if name not in plan.inputs:
            others = suggestion(name, list(plan.inputs)) or f"; it has {', '.join(plan.inputs)}"
            raise WorkloadError(f"{plan.name} has no input named {name!r}{others}")
        tensor = Buffer.of(name, plan.inputs[name].lengths, plan.inputs[name].dtype)
        given[name] = converted(as_array(source), tensor)
        shapes[tensor] = given[name].shape
    try:
        (inference := SizeInference()).read(shapes)
    except ArgumentError as error:
        raise WorkloadError(f"the data does not fit {plan.name}: {error}") from None
    sizes = {size.name: value for size, value in inference.values.items()}
    return ImportedModel(file, plan, given, sizes)
