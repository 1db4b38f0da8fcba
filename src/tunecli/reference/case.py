"""A test case for a definition: realistic inputs, and the outputs that they must give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from time import monotonic

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Primitive
from tunecli.dag.primitives.scan import Scan
from tunecli.dag.ragged import mean_lengths
from tunecli.ir.buffer import Buffer
from tunecli.reference.arithmetic import PLAIN, Arithmetic
from tunecli.reference.compare import Accuracy, Expected
from tunecli.reference.evaluate import Effort, Evaluation
from tunecli.reference.inputs import NEAR_ONE, NONE_GIVEN, Given, random_inputs, signs
from tunecli.reference.power import Power
from tunecli.reference.repeats import needs_repeats, with_repeated_indices
from tunecli.reference.rounding import SUM_EPSILONS
from tunecli.reference.tensor_cores import TensorCoreUse, tensor_core_uses
from tunecli.reference.values import Array

_SPREADS = (None, NEAR_ONE, (0.01, 0.1), (2.0, 8.0), (-1.5, -0.5))
_FEW_RESULTS = 16
_UNEVENNESS = 4  # The longest of ragged rows, as a multiple of their mean.
# Through this many stages a fault may fade before it reaches an output.
_LONG_PATH = 12
_UNLIMITED = Effort()


@dataclass(frozen=True)
class Case:
    """`power` is that of the output whose check is the weakest. The tolerances are for kernels
    that use `arithmetic`."""

    inputs: list[Array]
    expected: list[Expected]
    names: list[str]  # Of the inputs.
    power: Power
    arithmetic: Arithmetic = PLAIN
    sizes: tuple[int, ...] = ()  # That its graph was fixed at.

    @staticmethod
    def on(
        dag: Dag,
        inputs: Sequence[Array],
        effort: Effort = _UNLIMITED,
        seed: int = 0,
        rounds_temporaries: bool = False,
        arithmetic: Arithmetic = PLAIN,
    ) -> Case:
        """`seed` chooses the sample, if the outputs are sampled."""
        evaluation = Evaluation(dag, inputs, effort, seed, rounds_temporaries, arithmetic)
        regions, results = evaluation.outputs()
        expected = [Expected(t, regions[t], result) for t, result in zip(dag.outputs, results)]
        powers = [Power.of(t.name, result, t.size) for t, result in zip(dag.outputs, results)]
        # No data would give more power over a constant, such as the gradient of an unused input.
        constants = {x.name for op in dag.computes if not op.inputs for x in op.outputs}
        power = replace(
            min(
                [x for x in powers if x.name not in constants] or powers,
                key=lambda power: power.rank,
            ),
            compared=sum(each.compared for each in powers),
            elements=sum(each.elements for each in powers),
        )
        if not power.weakness and (first := _furthest_from_outputs(dag)):
            faulty = evaluation.with_fault(regions, first)
            if all(x.admits(values).all() for x, values in zip(expected, faulty)):
                power = replace(power, hidden=first.name)
        names = [tensor.name for tensor in dag.inputs]
        return Case(list(inputs), expected, names, power, arithmetic, dag.values)

    @property
    def where(self) -> str:
        """To end the description of a fault with."""
        return f", at the sizes {list(self.sizes)}" if self.sizes else ""

    @property
    def bytes(self) -> int:
        """About what it takes to hold the case, and the arrays that a kernel runs on."""
        inputs = sum(array.nbytes for array in self.inputs)
        return 2 * inputs + sum(2 * x.bytes + 3 * x.value.nbytes for x in self.expected)

    def mismatch(self, outputs: Sequence[Array]) -> str | None:
        faults = (expected.mismatch(actual) for expected, actual in zip(self.expected, outputs))
        return next(filter(None, faults), None)

    def accuracy(self, outputs: Sequence[Array]) -> Accuracy:
        each = (expected.accuracy(actual) for expected, actual in zip(self.expected, outputs))
        return replace(max(each, key=lambda accuracy: accuracy.share), power=self.power)


def make_case(
    dag: Dag,
    seed: int = 0,
    effort: Effort = _UNLIMITED,
    given: Given = NONE_GIVEN,
    arithmetic: Arithmetic = PLAIN,
) -> Case:
    """Floats have a mean of zero, so that every term counts. Where that gives a check without
    power, as the NaNs of a logarithm do, other ranges are tried while there is time."""
    cases, end = [], monotonic() + 2 * effort.seconds
    for spread in _SPREADS:
        inputs = random_inputs(dag, seed, spread, given)
        cases.append(Case.on(dag, inputs, effort, seed, arithmetic=arithmetic))
        best = max(cases, key=lambda case: (not case.power.weakness, case.power.finite))
        is_good = not best.power.weakness and best.power.finite > 0.99
        is_late = len(cases) > 1 and monotonic() > end
        if is_good or is_late or all(t.name in given for t in dag.inputs):
            break
    return best


def make_cases(
    dag: Dag,
    seed: int = 0,
    effort: Effort = _UNLIMITED,
    given: Given = NONE_GIVEN,
    arithmetic: Arithmetic = PLAIN,
) -> list[Case]:
    """A realistic case. If that could miss a lost term, also one of +-1, whose sums are exact."""
    realistic = make_case(dag, seed, effort, given, arithmetic)
    return [realistic, *exact_cases(dag, seed, effort, given, arithmetic)]


def exact_cases(
    dag: Dag, seed: int, effort: Effort, given: Given, arithmetic: Arithmetic
) -> list[Case]:
    """The case of +-1, if one is needed and its results are finite."""
    uses = tensor_core_uses(dag, arithmetic).items()
    scans = any(map(_could_hide_an_element, dag.primitives))
    if not (needs_repeats(dag) or scans or any(_could_hide_a_term(*each) for each in uses)):
        return []
    inputs = with_repeated_indices(dag, signs(dag, seed, given), given)
    exact = Case.on(dag, inputs, effort, seed, arithmetic=arithmetic)
    return [exact] if exact.power.finite > 0.5 else []


def _furthest_from_outputs(dag: Dag) -> Buffer | None:
    """The float temporary with the longest path to any output, if that path is long."""
    steps = dict.fromkeys(dag.outputs, 0)
    for op in reversed(dag.computed):
        following = min(steps.get(tensor, len(dag.computed)) for tensor in op.outputs) + 1
        for tensor in op.inputs:
            steps[tensor] = min(steps.get(tensor, following), following)
    floats = (t for op in dag.computes for t in op.outputs if t.dtype.is_float and t in steps)
    first = max(floats, key=steps.__getitem__, default=None)
    return first if first and steps[first] >= _LONG_PATH else None


def _could_hide_an_element(op: Primitive) -> bool:
    """A running product of random data soon comes to 0, and 16 bits are too few for a long sum."""
    return isinstance(op, Scan) and (op.mode == "mul" or op.output.dtype.is_half)


def _could_hide_a_term(op: Compute, tensor_cores: TensorCoreUse) -> bool:
    """Whether a lost term could pass: in a long sum, or by being near 0 in all of few results."""
    if not op.reducer or op.reducer.op != "add":
        return False
    result = op.outputs[0]
    terms, dtype = min(op.terms, _UNEVENNESS * prod(mean_lengths(op).values())), result.dtype
    if not dtype.is_float:
        return result.size < _FEW_RESULTS
    adding = SUM_EPSILONS * terms**1.5 * float(dtype.arithmetic.precision.eps)
    adding += terms**0.5 * tensor_cores.relative_error(op.terms)
    tolerance_in_terms = adding + terms**0.5 * float(dtype.precision.eps)
    return bool(tolerance_in_terms > (0.05 if result.size >= _FEW_RESULTS else 1e-4))
