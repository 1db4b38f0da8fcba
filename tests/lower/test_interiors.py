import pytest

from support import CPU, loop_ir, mismatch
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.search.cpu.space import CpuSpace


@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (2, (0, 2, 1, 0))])
def test_a_tile_in_the_interior_tests_for_no_edge(stride, padding):
    """A row is longer than any CPU's tile, whose edges would otherwise be known when compiling."""
    x, w = te.placeholder((1, 7, 130, 16), name="x"), te.placeholder((3, 3, 16, 1), name="w")
    dag = dag_of([x, w, ops.depthwise_conv2d(x, w, stride, padding, layout="NHWC")])
    chooser = Chooser({"DepthwiseConv2d rewritten": "as written"})
    steps = CpuSpace(dag, CPU).derive(chooser).candidate(chooser.made).steps
    updates = [line for line in str(loop_ir(dag, steps)).splitlines() if "* w[" in line]
    assert {"if_then_else" in line for line in updates} == {True, False}
    assert mismatch(dag, steps) is None
