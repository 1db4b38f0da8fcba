"""Compares a compiled model with what its file's nodes give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tunecli.errors import CheckError, warn
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.plan import Plan
from tunecli.reference.values import Array
from tunecli.validation.models.expected import Expected


@dataclass(frozen=True)
class ModelCheck:
    """`error` is the largest difference in an output, over that output's largest magnitude. If the
    check means nothing, `unchecked` says why."""

    error: float | None
    unchecked: str = ""


def check_model(
    file: OnnxFile, plan: Plan, model: Callable[..., Array], expected: Sequence[Expected]
) -> ModelCheck:
    """`model` is the compiled `Model`, and `expected` is from `references`. A mismatch is a
    CheckError, and a check that means nothing is a warning."""
    errors = []
    for case in expected:
        if case.fault:
            warn(f"{plan.name} is not checked as a whole: {case.fault}")
            return ModelCheck(None, case.fault)
        results = model(*case.inputs.values())
        for name, actual in zip(plan.outputs, results if isinstance(results, tuple) else [results]):
            wanted = np.asarray(case.outputs[name], np.float64)
            errors.append(np.abs(actual - wanted).max() / np.abs(wanted).max())
            if errors[-1] > 1e-3:
                raise CheckError(f"the output {name!r} of {plan.name} is wrong")
    return ModelCheck(float(max(errors)))
