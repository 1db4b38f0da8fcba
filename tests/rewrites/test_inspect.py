"""`inspect` names each rewrite, explains its step, and prints the stages that it makes."""

import pytest

import tunecli
from commands import cli, cli_json
from tunecli.frontend.loader import load_workloads
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.reader import LogReader
from tunecli.reference.case import make_case

pytestmark = pytest.mark.usefixtures("reused_workers")

WORKLOADS = """
from tunecli import ops, te, workload

@workload
def winograd():
    X, W = te.placeholder((1, 8, 8, 64), name="X"), te.placeholder((3, 3, 64, 64), name="W")
    return [X, W, ops.conv2d(X, W, padding=1, layout="NHWC")]

@workload
def contraction_order():
    A, B, v = (te.placeholder((96, n), name=name) for n, name in zip((96, 96, 1), "ABv"))
    return [A, B, v, ops.matmul(ops.matmul(A, B), v)]

@workload
def narrow_bounds():
    L, B, k = *(te.placeholder((128, 128), name=name) for name in "LB"), te.reduce_axis((0, 128))
    C = te.compute(B.shape, lambda i, j: te.sum(te.if_then_else(k <= i, L[i, k], 0) * B[k, j], k))
    return [L, B, C]
"""


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("winograd", "by Winograd's F("),
        ("contraction_order", "summing each part first"),
        ("narrow_bounds", "that a mask hides"),
    ],
)
def test_a_rewrite_is_named_explained_and_printed(tmp_path, name, sentence):
    (file := tmp_path / "rewritable.py").write_text(WORKLOADS)
    tunecli.tune(f"{file}:{name}", trials=0, threads=1, log=(log := tmp_path / "log.json"))
    assert cli_json("inspect", log, "--best")["shown"][0]["rewrites"] == [name]
    assert sentence in cli("inspect", log, "--best").stdout
    (printed := tmp_path / "printed.py").write_text(
        cli("inspect", log, "--best", "--show", "python").stdout
    )
    (record,), (workload,) = LogReader(log), load_workloads(f"{file}:{name}")
    case = make_case(workload.define().dag, arithmetic=arithmetic_of(record.candidate.steps))
    assert case.mismatch([tunecli.tune(printed, trials=0, threads=1)(*case.inputs)]) is None
