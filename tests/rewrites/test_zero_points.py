"""Zero points that leave an integer product, so that it fits an instruction on bytes."""

import pytest

from support import mismatch, module
from tunecli import te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.steps import replay, rewrites_of, steps_of
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

VNNI = cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"))


def product(first, second, x_zero=0, has_zero_points=False):
    X, W = te.placeholder((12, 32), first, name="X"), te.placeholder((48, 32), second, name="W")
    zeros, r = te.placeholder((48,), second, name="zeros"), te.reduce_axis((0, 32), "r")

    def element(i, j):
        x, w = X[i, r].astype("int32"), W[j, r].astype("int32")
        return te.sum((x - x_zero) * (w - zeros[j].astype("int32") if has_zero_points else w), r)

    Y = te.compute((12, 48), element, "Y", attrs={"layout_free_placeholders": [W]})
    return dag_of([X, W, zeros, Y])


@pytest.mark.parametrize(
    "dag",
    [
        product("uint8", "int8", x_zero=128),
        product("int8", "int8"),
        product("uint8", "uint8"),
        product("uint8", "uint8", has_zero_points=True),
        product("uint8", "int8", 128, has_zero_points=True),
    ],
)
def test_bytes_of_any_signs_reach_vnni_and_stay_exact(dag):
    schedule = CpuSpace(dag, VNNI).derive(Chooser({"Y.products vector axis": "j"}))
    steps = steps_of(schedule.state)
    assert rewrites_of(steps) == ["zero_point"]
    assert "\tvpdpbusd\t" in module(dag, steps, schedule.layout, VNNI).assembly()
    assert mismatch(dag, steps, schedule.layout) is None


def test_it_is_not_offered_where_the_best_instruction_fits_already():
    assert not CpuSpace(product("uint8", "int8"), VNNI).required_choices()


def test_a_factor_that_is_wider_than_a_byte_is_refused():
    dag = product("int8", "int16")
    with pytest.raises(ScheduleError, match="with such a factor"):
        replay(dag, [["PR", len(dag.operations) - 1, 0, "tunecli.zero_point$1$uint8"]])
