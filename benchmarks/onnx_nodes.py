"""Runs onnx's own node tests through `tunecli.compile`, and counts how they end.

    python benchmarks/onnx_nodes.py [PATTERN] [--every N] [--reasons]

A case passes, or is refused with a TunecliError. A wrong result or any other exception is a fault,
and makes the exit status 1.
"""

import argparse
import re
import sys
import warnings
from collections import Counter

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import tunecli


def as_array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def difference(actual, expected, case):
    """What is wrong with an output, if anything. The tolerances are those of onnx's own runner."""
    if not isinstance(expected, np.ndarray):
        return f"a tensor in place of a {type(expected).__name__}"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} in place of {expected.dtype}{expected.shape}"
    if expected.dtype.kind in "biu":
        is_right = actual == expected
    else:
        relative = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = (x.astype("float64") for x in (actual, expected))
        is_right = np.isclose(*wide, relative, case.atol, equal_nan=True)
    if is_right.all():
        return None
    pairs = f"{actual[~is_right][:3]} in place of {expected[~is_right][:3]}"
    return f"{np.count_nonzero(~is_right)} of {expected.size} elements differ: {pairs}"


def outcome(case, compile_model):
    """One of passed, refused, wrong and raised, with the reason."""
    try:
        model = compile_model(case.model)
        for inputs, outputs in case.data_sets:
            results = model(*map(as_array, inputs))
            results = results if isinstance(results, tuple) else (results,)
            for actual, expected in zip(results, outputs, strict=True):
                if reason := difference(actual, as_array(expected), case):
                    return "wrong", reason
    except tunecli.TunecliError as error:
        return "refused", str(error)
    except Exception as error:
        return "raised", repr(error)
    return "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only cases with such a name")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth case")
    parser.add_argument("--reasons", action="store_true", help="say why each case is refused")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = [x for x in load_model_tests(kind="node") if re.search(options.pattern, x.name)]
    counts = Counter(passed=0, refused=0, wrong=0, raised=0)
    for case in cases[:: options.every]:
        kind, reason = outcome(case, tunecli.compile)
        counts[kind] += 1
        if kind in ("wrong", "raised") or (kind == "refused" and options.reasons):
            print(f"{kind:8} {case.name}: {' '.join(reason.split())}", flush=True)
    print(f"{counts.total()} cases:", ", ".join(f"{n} {kind}" for kind, n in counts.items()))
    return bool(counts["wrong"] or counts["raised"])


if __name__ == "__main__":
    sys.exit(main())
