"""Softmax, the norms and their like, in one kernel that reads each row once."""

import random
from dataclasses import replace

import numpy as np
import pytest

from gpu_traffic import traffic
from random_gpu_programs import disturbed, random_rows
from support import emulated_mismatch, gpu_binary, module, run_ptx
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Load, binary
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.stmt import Allocate, For, If, Store
from tunecli.lower.reciprocals import hoist_reciprocals
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu

GPU = typical_gpu(80)


def sketched(dag, choices=None, rng=None, gpu=GPU):
    return steps_of(GpuSpace(dag, gpu).derive(Chooser(choices, rng)).state)


def applied(operator, shape, dtype="float32"):
    X = te.placeholder(shape, dtype, name="X")
    return dag_of([X, operator(X)])


def scaled_to_unit_range(x):
    low, high = ops.min(x, 1, keepdims=True), ops.max(x, 1, keepdims=True)
    return (x - low) / (high - low)


def unshifted_softmax(x):
    exps = ops.exp(x)
    return exps / ops.sum(exps, 1, keepdims=True)


@pytest.mark.parametrize(
    ("operator", "length", "dtype"),
    [
        (ops.softmax, 1000, "float32"),
        (ops.softmax, 520, "float16"),
        (ops.log_softmax, 2056, "float32"),
        (ops.layer_norm, 768, "bfloat16"),
        (ops.rms_norm, 100, "float32"),
        (scaled_to_unit_range, 256, "float64"),
    ],
)
def test_a_row_is_read_once_in_vectors_and_stays_in_registers(operator, length, dtype):
    dag = applied(operator, (7, length), dtype)
    binary = gpu_binary(dag, sketched(dag))
    requests = traffic(dag, binary)
    for kind in ("global load", "global store"):
        assert sum(request.bytes for request in requests[kind]) == dag.inputs[0].bytes
        assert {request.width for request in requests[kind]} == {16}
    assert binary.launches[0].shared_bytes <= 64 and ".local" not in binary.ptx


def test_a_row_of_odd_length_is_read_once():
    dag = applied(ops.softmax, (5, 333))
    loads = traffic(dag, gpu_binary(dag, sketched(dag)))["global load"]
    assert sum(request.bytes for request in loads) == dag.inputs[0].bytes


def test_a_row_that_is_also_read_out_of_place_is_copied_to_shared_memory():
    dag = applied(lambda x: ops.layer_norm(x, one_pass=True), (3, 1024))
    requests = traffic(dag, gpu_binary(dag, sketched(dag)))
    for kind in ("global load", "shared store"):
        assert sum(request.bytes for request in requests[kind]) == dag.inputs[0].bytes


def test_softmax_takes_one_exp_and_two_products_an_element_and_one_reciprocal():
    dag = applied(ops.softmax, (4, 512))
    ptx = gpu_binary(dag, sketched(dag, {"T_softmax_norm row width": 32})).ptx
    assert ptx.count("ex2.approx") == 512 // 32 and ptx.count("mul.rn.f32") == 2 * 512 // 32
    assert ptx.count("rcp.rn") == 1 and "div." not in ptx


def test_a_row_is_divided_by_a_sum_whose_reciprocal_overflows():
    dag = applied(unshifted_softmax, (3, 256))
    x, result = np.full((3, 256), -96, "float32"), np.zeros((3, 256), "float32")
    binary = gpu_binary(dag, sketched(dag))
    run_ptx(binary, [x], [result])
    np.testing.assert_allclose(result, 1 / 256, 2 * np.finfo("float32").eps)
    assert "div." not in binary.ptx


@pytest.mark.parametrize(("threads", "is_hoisted"), [(3, True), (4, False)])
def test_a_sum_is_not_read_outside_the_guard_that_keeps_it_in_bounds(threads, is_hoisted):
    total, X = Buffer("total", (3,), DType.FLOAT32), Buffer("X", (3, 8), DType.FLOAT32)
    row, column = Index.of(Var("row", threads)), Var("column", 8)
    element = Load(X, (row, Index.of(column)))
    division = Store((element,), (binary("div", element, Load(total, (row,))),))
    nest = For(column, If(binary("lt", row - 3, ZERO), division))
    result = hoist_reciprocals(nest, {total: False}, lambda loops: True, Scope.LOCAL)
    assert isinstance(result, Allocate) == is_hoisted


def test_a_row_that_is_too_long_for_the_registers_is_not_cached():
    small, dag = replace(GPU, threads=64), applied(ops.softmax, (2, 8192))
    assert not any(step[0] == "CHR" for step in sketched(dag, gpu=small))
    assert any(step[0] == "CHR" for step in sketched(dag))


@pytest.mark.parametrize(
    ("index", "lengths", "held"),
    [(lambda j: j, [8, 2], 8), (lambda j: j, [8, 4], 64), (lambda j: 63 - j, [8, 2], 64)],
)
def test_a_stage_is_divided_among_threads_only_if_each_reads_its_own_part(index, lengths, held):
    X = te.placeholder((3, 64), name="X")
    D = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="D")
    dag = dag_of([X, te.compute(X.shape, lambda i, j: D[i, index(j)] + 1)])
    steps = [["SP", 2, 1, 64, [8, 2], 1], ["AN", 2, 0, 8], ["AN", 2, 2, 6], ["CA", 1, 2, 0]]
    built = module(dag, [*steps, ["SP", 1, 1, 64, lengths, 1], ["AN", 1, 2, 6]], target=GPU)
    assert [b.size for b in built.programs[0].functions[0].scratch(Scope.LOCAL)] == [held]
    assert emulated_mismatch(built.compiled(), make_case(dag)) is None


@pytest.mark.parametrize("seed", range(10))
def test_random_passes_over_rows(seed):
    rng = random.Random(seed)
    dag = random_rows(rng)
    steps = sketched(dag, rng=rng)
    steps = disturbed(rng, steps) if seed % 2 else steps
    assert emulated_mismatch(gpu_binary(dag, steps), make_case(dag)) is None
