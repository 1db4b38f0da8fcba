"""Every row that computes a sum: that the search finds it, and that it computes what it says."""

import random

import pytest

from random_programs import random_dot_product
from support import CPU, loop_ir, mismatch, module
from tunecli import te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.intrinsics.match import matches, unrounded_tensors
from tunecli.intrinsics.table import INTRINSICS
from tunecli.records.record import Layout
from tunecli.records.steps import steps_of
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

ROWS = [row for row in INTRINSICS.values() if row.computes and not row.is_warp_wide]
FORMS = [(row, *form) for row in ROWS for form in row.functions]
EVERY_FEATURE = frozenset(feature for _, _, needed in FORMS for feature in needed.split())


def product(first, second, total="int32", n=32, a=lambda x, r: x, b=lambda x, r: x):
    X, W = te.placeholder((4, 16), first, name="X"), te.placeholder((n, 16), second, name="W")
    r = te.reduce_axis((0, 16), name="r")

    def term(i, j):
        return te.sum(a(X[i, r].astype(total), r) * b(W[j, r].astype(total), r), r)

    return dag_of(
        [X, W, te.compute((4, n), term, name="Y", attrs={"layout_free_placeholders": [W]})]
    )


def product_for(row, n=32):
    dtypes = (x.dtype.value for x in row.computes.inputs + row.computes.outputs)
    return product(*dtypes, n=n, a=lambda x, r: x & row.greatest if row.greatest else x)


def tensorized(row):
    if row.is_block:
        steps = [["SP", 2, 2, 16, [8], 1], ["SP", 2, 1, 32, [2], 1], ["SP", 2, 0, 4, [2], 1]]
        steps += [["RE", 2, [0, 2, 4, 1, 3, 5]], ["FU", 2, [3, 4]], ["AN", 2, 3, 2]]
        return [*steps, ["PR", 2, 4, f"tunecli.tensorize${row.name}"]]
    steps = [["SP", 2, 2, 16, [row.terms], 1], ["RE", 2, [0, 2, 1, 3]], ["AN", 2, 2, 2]]
    return [*steps, ["PR", 2, 3, f"tunecli.tensorize${row.name}"]]


def cpu_with(row, features):
    family = "x86_64" if ".x86." in next(iter(row.functions.values())) else "aarch64"
    attributes = ",".join(f"+{feature}" for feature in features.split())
    return cpu_for(
        parse_target(f"llvm -mtriple={family}-linux-gnu -mcpu=generic -mattr={attributes}")
    )


def fitting(dag):
    found = matches(dag.computes[-1], EVERY_FEATURE, unrounded_tensors(dag.computes))
    return {match.intrinsic.name for match in found if not match.intrinsic.is_block}


@pytest.mark.parametrize(("row", "lanes", "features"), FORMS, ids=lambda x: getattr(x, "name", x))
def test_each_form_of_a_row_becomes_its_instruction(row, lanes, features):
    built = module(
        product_for(row, lanes), tensorized(row), Layout.PREPACKED, cpu_with(row, features)
    )
    assert row.functions[lanes, features] in built.text
    assert f"{row.name}\t" in built.assembly()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_sketch_finds_each_row(row):
    dag, cpu = (
        product_for(row),
        cpu_with(row, list(row.functions)[-1][1] + " dotprod" * row.is_block),
    )
    schedule = CpuSpace(dag, cpu).derive(
        Chooser({"Y vector axis": "j", "Y in blocks": "yes" if row.is_block else "no"})
    )
    steps = steps_of(schedule.state)
    assert f"tunecli.tensorize${row.name}" in [step[-1] for step in steps]
    assert f"{row.name}\t" in module(dag, steps, schedule.layout, cpu).assembly()


@pytest.mark.parametrize("n", [32, 13])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_step_for_any_row_is_right_on_this_cpu(row, n):
    """It runs the instruction where this CPU has it, and plain arithmetic where it does not."""
    dag = product_for(row, n)
    assert mismatch(dag, tensorized(row), Layout.PREPACKED) is None
    if row.is_available(CPU.extensions):
        assert f"{row.name}(" in loop_ir(dag, tensorized(row))


@pytest.mark.parametrize(
    ("first", "a", "rows"),
    [
        ("uint8", lambda x, r: x, {"pmaddwd", "vpdpbusd", "usdot"}),
        ("int8", lambda x, r: x, {"pmaddwd", "sdot"}),
        ("uint8", lambda x, r: x - 128, {"pmaddwd", "sdot"}),
        ("uint8", lambda x, r: x - 127, {"pmaddwd"}),
        (
            "uint8",
            lambda x, r: x >> (r % 2 * 4) & 15,
            {"pmaddwd", "pmaddubsw", "vpdpbusd", "usdot", "sdot"},
        ),
        ("int16", lambda x, r: x - 1, set()),
        ("uint16", lambda x, r: x, set()),
        ("int32", lambda x, r: x.astype("int8").astype("int32"), {"pmaddwd", "sdot"}),
    ],
)
def test_a_row_fits_by_the_range_of_each_operand(first, a, rows):
    assert fitting(product(first, "int8", a=a)) == rows


def test_no_row_fits_a_sum_of_another_type():
    assert not fitting(product("int8", "int8", total="int64"))
    assert not fitting(product("int8", "int8", total="float32"))


def test_a_zero_point_is_computed_with_the_instruction():
    dag, cpu = product("uint8", "int8", a=lambda x, r: x - 128), cpu_with(ROWS[0], "avx2")
    schedule = CpuSpace(dag, cpu).derive(Chooser())
    assert "vpmaddwd" in module(dag, steps_of(schedule.state), schedule.layout, cpu).assembly()


def test_a_short_integer_loop_gets_a_row_without_a_step():
    """That is how records of format 1 from before the step ask for it."""
    row = INTRINSICS["pmaddwd"]
    steps = [*tensorized(row)[:-1], ["AN", 2, 3, 1]]
    assert "vpmaddwd" in module(product_for(row), steps, target=cpu_with(row, "avx2")).assembly()


@pytest.mark.parametrize("seed", range(16))
def test_random_narrow_products(seed):
    rng = random.Random(seed)
    dag = random_dot_product(rng)
    schedule = CpuSpace(dag, CPU).derive(Chooser({}, rng))
    assert mismatch(dag, steps_of(schedule.state), schedule.layout) is None
