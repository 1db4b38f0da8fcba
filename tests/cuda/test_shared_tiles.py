"""Transposes through shared memory, and tiles of 16-bit floats."""

import random

import pytest

from gpu_traffic import traffic
from random_gpu_programs import random_transposes
from support import emulated_mismatch, gpu_binary, matmul
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu


def sketched(dag, choices=None, rng=None, arch=80):
    steps = steps_of(GpuSpace(dag, typical_gpu(arch)).derive(Chooser(choices, rng)).state)
    return gpu_binary(dag, steps, arch)


def transposed(shape, order, dtype="float32"):
    X = te.placeholder(shape, dtype, name="X")
    return dag_of([X, ops.transpose(X, order)])


def transposed_sum():
    A, B = te.placeholder((64, 96), name="A"), te.placeholder((96, 64), name="B")
    return dag_of([A, B, te.compute(A.shape, lambda i, j: A[i, j] + B[j, i])])


def assert_no_bank_conflicts(requests):
    for kind in ("shared load", "shared store"):
        assert {request.conflict for request in requests[kind]} == {1}


@pytest.mark.parametrize(
    "dag",
    [
        *(transposed((64, 256), (1, 0), dtype) for dtype in ("int8", "float16", "int32", "int64")),
        transposed((2, 64, 2, 56), (0, 2, 3, 1)),
        transposed((2, 3, 4, 224), (0, 2, 3, 1)),
        transposed((2, 2, 56, 64), (0, 3, 1, 2)),
        transposed_sum(),
    ],
)
def test_a_transpose_moves_whole_sectors_once_and_has_no_bank_conflict(dag):
    requests = traffic(dag, sketched(dag))
    for kind, tensors in (("global load", dag.inputs), ("global store", dag.outputs)):
        moved = sum(request.sector_bytes for request in requests[kind])
        assert moved == sum(tensor.bytes for tensor in tensors)
    assert_no_bank_conflicts(requests)


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64"])
def test_a_ragged_transpose_moves_consecutive_elements_in_each_warp(dtype):
    dag = transposed((45, 139), (1, 0), dtype)
    requests = traffic(dag, sketched(dag))
    for request in requests["global load"] + requests["global store"]:
        runs = 1 + sum(request.addresses[1:] != request.addresses[:-1] + request.width)
        assert runs <= max(32 * request.width // 128, 1)
    assert_no_bank_conflicts(requests)


def test_a_permutation_that_keeps_the_last_axis_needs_no_tile():
    assert sketched(transposed((4, 8, 64), (1, 0, 2))).launches[0].shared_bytes == 0


@pytest.mark.parametrize("seed", range(10))
def test_random_transposes(seed):
    rng = random.Random(seed)
    dag = random_transposes(rng)
    assert emulated_mismatch(sketched(dag, rng=rng), make_case(dag)) is None


TILED = {
    "C in matrix tiles": "no",
    "C parts": 1,
    "C tiled": "yes",
    "C shares A": "yes",
    "C shares B": "yes",
}
TILED |= {"C.local step of r": 8, "A.shared padding": 0, "B.shared padding": 0}


@pytest.mark.parametrize("doubled", ["yes", "no"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_tile_of_16_bit_floats_takes_half_the_memory(dtype, doubled):
    choices = TILED | {"C.local double buffered": doubled}
    wide = sketched(dag_of(matmul(37, 28, 40)), choices, arch=75)
    dag = dag_of(matmul(37, 28, 40, dtype))
    narrow = sketched(dag, choices, arch=75)
    assert 2 * narrow.launches[0].shared_bytes == wide.launches[0].shared_bytes > 0
    assert emulated_mismatch(narrow, make_case(dag)) is None


def test_a_tile_of_unrounded_16_bit_results_keeps_float32():
    X = te.placeholder((32, 32), "float16", name="X")
    D = te.compute(X.shape, lambda i, j: X[i, j] + 1000, name="D")
    dag = dag_of([X, te.compute(X.shape, lambda i, j: D[j, i] - 1000)])
    binary = gpu_binary(dag, [["SP", 2, 0, 32, [32], 1], ["AN", 2, 2, 6], ["CA", 1, 2, 0]])
    assert binary.launches[0].shared_bytes == 2 * X.bytes
    assert emulated_mismatch(binary, make_case(dag)) is None
