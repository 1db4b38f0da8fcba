"""A test case for a definition: realistic inputs, and the outputs that they must give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.reference.bounded import Array
from tunecli.reference.compare import Accuracy, Expected
from tunecli.reference.evaluate import evaluate
from tunecli.reference.inputs import NONE_GIVEN, Given, random_inputs, signs
from tunecli.reference.rounding import SUM_EPSILONS

_SPREADS = (None, (0.5, 1.5), (0.01, 0.1), (2.0, 8.0), (-1.5, -0.5))
_FEW_RESULTS = 16


@dataclass(frozen=True)
class Case:
    inputs: list[Array]
    expected: list[Expected]
    names: list[str]  # Of the inputs.

    @staticmethod
    def on(
        dag: Dag, inputs: Sequence[Array], between_blocks: Callable[[], None] = lambda: None
    ) -> Case:
        results = evaluate(dag, inputs, between_blocks)
        expected = list(map(Expected, dag.outputs, results))
        return Case(list(inputs), expected, [tensor.name for tensor in dag.inputs])

    @property
    def informative_share(self) -> float:
        return min(expected.informative_share for expected in self.expected)

    @property
    def bytes(self) -> int:
        """About what it takes to hold the case, and the arrays that a kernel runs on."""
        inputs = sum(array.nbytes for array in self.inputs)
        return 2 * inputs + 5 * sum(expected.value.nbytes for expected in self.expected)

    def mismatch(self, outputs: Sequence[Array]) -> str | None:
        faults = (expected.mismatch(actual) for expected, actual in zip(self.expected, outputs))
        return next(filter(None, faults), None)

    def accuracy(self, outputs: Sequence[Array]) -> Accuracy:
        each = (expected.accuracy(actual) for expected, actual in zip(self.expected, outputs))
        return max(each, key=lambda accuracy: accuracy.share)


def make_case(
    dag: Dag,
    seed: int = 0,
    between_blocks: Callable[[], None] = lambda: None,
    given: Given = NONE_GIVEN,
) -> Case:
    """Floats have a mean of zero, so that every term counts. Where that gives NaNs or infinities,
    as a logarithm does, which would check nothing, other ranges are tried."""
    best = None
    for spread in _SPREADS:
        case = Case.on(dag, random_inputs(dag, seed, spread, given), between_blocks)
        best = max(best or case, case, key=lambda each: each.informative_share)
        if best.informative_share > 0.99 or all(t.name in given for t in dag.inputs):
            break
    assert best is not None
    return best


def make_cases(
    dag: Dag,
    seed: int = 0,
    between_blocks: Callable[[], None] = lambda: None,
    given: Given = NONE_GIVEN,
) -> list[Case]:
    """A realistic case; and one of +-1, in which sums are exact, if a term could hide in that."""
    cases = [make_case(dag, seed, between_blocks, given)]
    if any(map(_could_hide_a_term, dag.computes)):
        exact = Case.on(dag, signs(dag, seed, given), between_blocks)
        cases += [exact] * (exact.informative_share > 0.5)
    return cases


def _could_hide_a_term(op: Compute) -> bool:
    """Under the tolerance of a long sum, or by being near 0 in each of a few results."""
    if not op.reducer or op.reducer.op != "add":
        return False
    result = op.outputs[0]
    terms, dtype = op.points // result.size, result.dtype
    if not dtype.is_float:
        return result.size < _FEW_RESULTS
    adding = SUM_EPSILONS * terms**1.5 * float(dtype.arithmetic.precision.eps)
    tolerance_in_terms = adding + terms**0.5 * float(dtype.precision.eps)
    return bool(tolerance_in_terms > (0.05 if result.size >= _FEW_RESULTS else 1e-4))
