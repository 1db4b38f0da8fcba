"""A sample of onnx's own node tests. `benchmarks/onnx_nodes.py` runs them all."""

import random
import runpy
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest
from onnx.backend.test.case import node

import tunecli

outcome = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "onnx_nodes.py"))["outcome"]

SUPPORTED = [
    *("Col2Im", "Conv", "DeformConv", "EyeLike", "GatherND", "GridSample", "LogSoftmax"),
    *("MaxUnpool", "MelWeightMatrix", "Mod", "OneHot", "Pad", "ReverseSequence", "RNN"),
    *("ScatterND", "Slice", "STFT", "TensorScatter", "TopK"),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*not checked as a whole")


@cache
def cases_of(operator):
    """onnx builds an operator's cases when their module is imported, and all take 20 s."""
    import_module(f"{node.__name__}.{operator.lower()}")
    with mock.patch.object(node, "import_recursive"):
        built = node.collect_testcases(None)
    return [x for x in built if [each.op_type for each in x.model.graph.node] == [operator]]


@pytest.mark.parametrize("operator", SUPPORTED)
def test_a_case_passes(operator):
    case = random.Random(operator).choice(cases_of(operator))
    assert outcome(case, tunecli.compile) == ("passed", ""), case.name


@pytest.mark.parametrize("operator", ["NonZero", "Unique"])
def test_a_shape_from_data_is_refused_by_the_name_of_its_node(operator):
    for case in cases_of(operator):
        kind, reason = outcome(case, tunecli.compile)
        assert kind == "refused" and operator in reason
