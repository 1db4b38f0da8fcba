"""Compares a compiled model with what the nodes of its file give.

Outputs that are close pass at once. Otherwise each kernel is checked on its own inputs, which
finds the first node that differs. If there is none, the model may just amplify rounding errors,
and that is measured before it passes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunecli.dag.sizes import format_sizes
from tunecli.errors import CheckError, warn
from tunecli.ir.dtype import DType
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.plan import Plan
from tunecli.reference.values import Array
from tunecli.runtime.model.model import Model
from tunecli.validation.models.difference import TOLERANCES, Difference, Tolerance, difference
from tunecli.validation.models.expected import ModelCase
from tunecli.validation.models.inputs import Arrays

_REMEDY = "give realistic data with --input NAME=FILE.npy"


@dataclass(frozen=True)
class ModelCheck:
    """`error` is the largest difference in an output, over that output's largest magnitude, at any
    of the `sizes`. If the check means nothing, `unchecked` says why.

    A model `is_sensitive` if its outputs are beyond the `tolerance` for a reason that was shown to
    be rounding: each kernel is right, and small errors change the evaluator's outputs as much.
    With the `precision` that the user chose, the error is what that causes.
    """

    error: float | None
    tolerance: float | None
    sizes: tuple[Mapping[str, int], ...] = ()
    unchecked: str = ""
    is_sensitive: bool = False
    precision: DType | None = None


def check_model(
    file: OnnxFile, plan: Plan, model: Model, expected: Sequence[ModelCase]
) -> ModelCheck:
    """`expected` is from `references`. A mismatch is a CheckError, and a check that means nothing
    is a warning."""
    tolerance = TOLERANCES[_narrowest_float(plan)]
    cases = [case for case in expected if not case.fault]
    found = [x for case in cases for x in _differences(file, plan, model, case, tolerance)]
    unchecked = next((case.fault for case in expected if case.fault), "")
    if not unchecked and not any(map(_has_power, (x for c in cases for x in c.outputs.values()))):
        unchecked = f"on this data all its outputs are zero, NaN, infinite or empty; {_REMEDY}"
    if unchecked:
        warn(f"{plan.name} is not checked as a whole: {unchecked}")
    return ModelCheck(
        None if unchecked else max(each.largest for each in found),
        tolerance.limit,
        tuple(case.sizes for case in cases if case.sizes),
        unchecked,
        not all(each.is_within(tolerance.limit) for each in found),
        plan.precision,
    )


def _differences(
    file: OnnxFile, plan: Plan, model: Model, case: ModelCase, tolerance: Tolerance
) -> list[Difference]:
    """Of each output. Raises if rounding does not explain them."""
    results = model(*(case.inputs[name] for name in plan.inputs))
    outputs = dict(zip(plan.outputs, results if isinstance(results, tuple) else [results]))
    found = {name: difference(x, case.outputs[name]) for name, x in outputs.items()}
    # Labels and flags can be right while the numbers behind them are not.
    shows_errors = any(x.is_float and _has_power(case.outputs[name]) for name, x in found.items())
    is_close = shows_errors and all(each.is_within(tolerance.close) for each in found.values())
    if not is_close and (fault := _fault(file, plan, model, case, outputs, found, tolerance)):
        where = f" with {format_sizes(case.sizes)}" if case.sizes else ""
        raise CheckError(f"{plan.name} gives a wrong result{where}: {fault}")
    return list(found.values())


def _fault(
    file: OnnxFile,
    plan: Plan,
    model: Model,
    case: ModelCase,
    outputs: Arrays,
    found: Mapping[str, Difference],
    tolerance: Tolerance,
) -> str:
    # These load onnx's evaluator, which a model that is close never needs in this process.
    from tunecli.validation.models.blame import blame
    from tunecli.validation.models.conditioning import unexplained
    from tunecli.validation.models.evaluator import EvaluationError, Evaluator
    from tunecli.validation.models.kernels import first_mismatch

    evaluator = Evaluator(file)
    far = {name: each for name, each in found.items() if not each.is_within(tolerance.limit)}
    try:
        mismatch = first_mismatch(
            evaluator, plan, model.executable, case.inputs, outputs, tolerance
        )
        if mismatch:
            return blame(file, evaluator, mismatch, case.sizes, tolerance)
        far = unexplained(evaluator, case.inputs, case.outputs, far, tolerance)
        reason = "No one kernel is far off, but rounding does not explain that much"
    except EvaluationError as error:
        reason = f"The node is not known, since {error}"
    return next((f"its output {name!r} {x.text}. {reason}" for name, x in far.items()), "")


def _has_power(expected: Array) -> bool:
    """Whether a model that wrote zeros or NaN would fail on it."""
    return bool(np.any((expected != 0) & np.isfinite(expected)))


def _narrowest_float(plan: Plan) -> DType:
    """Of those that the model computes in."""
    computed = (t for layer in plan.layers for op in layer.dag.computed for t in op.outputs)
    used = {tensor.dtype for tensor in (*plan.inputs.values(), *computed)}
    return next((dtype for dtype in reversed(TOLERANCES) if dtype in used), DType.FLOAT32)
