"""Reads from a candidate's steps which arithmetic it uses, and so which tolerance it is held to."""

from collections.abc import Iterable

from tunecli.records.steps import RawStep, pragma_text
from tunecli.reference.arithmetic import Arithmetic
from tunecli.reference.winograd import WINOGRAD_EPSILONS

# The integer instructions are exact, so they are not listed.
_TENSOR_CORES = {f"tunecli.tensorize$mma.{name}": name for name in ("f16", "bf16", "tf32")}


def arithmetic_of(steps: Iterable[RawStep]) -> Arithmetic:
    texts = set(map(pragma_text, steps))
    return Arithmetic(
        frozenset(name for text, name in _TENSOR_CORES.items() if text in texts),
        any(text.startswith("tunecli.online_softmax") for text in texts),
        max((size for size in WINOGRAD_EPSILONS if f"tunecli.winograd${size}" in texts), default=0),
    )
