"""Transposes in registers, and streaming stores."""

import random
import re

import numpy as np
import pytest

import tunecli
from random_rewritable import random_permutation
from support import CPU, mismatch, module, run
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.steps import steps_of
from tunecli.runtime.arrays import aligned_zeros
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

X86 = "llvm -mtriple=x86_64-linux-gnu"
HASWELL = cpu_for(parse_target(f"{X86} -mcpu=haswell"))
STREAM = ["PR", 1, 0, "tunecli.stream"]


def transposed(rows, columns, dtype="float32"):
    X = te.placeholder((rows, columns), dtype, name="X")
    return dag_of([X, ops.transpose(X)])


def tiled(vector_axis, lanes, rows):
    lengths = (lanes, rows) if vector_axis == 0 else (rows, lanes)
    steps = [["SP", 1, 1, 0, [lengths[1]], 1], ["SP", 1, 0, 0, [lengths[0]], 1]]
    order = [0, 2, 3, 1] if vector_axis == 0 else [0, 2, 1, 3]
    return [*steps, ["RE", 1, order], ["AN", 1, 2, 1], ["AN", 1, 3, 2]]


@pytest.mark.parametrize("vector_axis", [0, 1], ids=["stores", "loads"])
@pytest.mark.parametrize(
    ("dtype", "lanes", "rows"),
    [("float32", 8, rows) for rows in (2, 3, 6, 8, 16)]
    + [("float32", 6, 4), ("float32", 16, 16), ("float64", 4, 4), ("float16", 8, 8)]
    + [("uint8", 32, 16), ("int16", 16, 5), ("bool", 16, 16)],
)
def test_a_tile_is_transposed_exactly(vector_axis, dtype, lanes, rows):
    for shape in ((48, 64), (37, 19), (rows, 40), (40, rows)):
        assert mismatch(transposed(*shape, dtype), tiled(vector_axis, lanes, rows)) is None


@pytest.mark.parametrize("vector_axis", [0, 1], ids=["stores", "loads"])
@pytest.mark.parametrize(("model", "lanes"), [("haswell", 8), ("skylake-avx512", 16)])
def test_a_square_tile_moves_whole_vectors_with_few_shuffles(vector_axis, model, lanes):
    cpu = cpu_for(parse_target(f"{X86} -mcpu={model}"))
    built = module(transposed(64, 64), tiled(vector_axis, lanes, lanes), target=cpu)
    accesses = re.findall(r"(?:load|store) (<\d+ x float>|float)", built.text)
    assert accesses == [f"<{lanes} x float>"] * 2 * lanes
    assert built.text.count("shufflevector") == lanes * (lanes.bit_length() - 1)


@pytest.mark.parametrize(
    ("dtype", "loads"), [("int16", {"<24 x i16>"}), ("uint8", {"<24 x i8>", "<16 x i8>"})]
)
def test_interleaved_channels_are_read_in_contiguous_vectors(dtype, loads):
    X = te.placeholder((64, 3), dtype, name="X")
    gray = te.compute((64,), lambda x: X[x, 0] * 0.3 + X[x, 1] * 0.6 + X[x, 2] * 0.1)
    dag, steps = dag_of([X, gray]), [["SP", 1, 0, 64, [8], 1], ["AN", 1, 1, 2]]
    assert set(re.findall(r"load (<\d+ x i(?:8|16)>|i8|i16)", module(dag, steps).text)) == loads
    assert mismatch(dag, steps) is None


def test_sums_that_are_merged_into_memory_twice_are_not_joined():
    X, k = te.placeholder((2, 64, 80), name="X"), te.reduce_axis((0, 2), "k")
    dag = dag_of([X, te.compute((80, 64), lambda j, i: te.sum(X[k, i, j], k))])
    steps = [["SP", 1, 1, 64, [2], 1], ["FU", 1, [2, 3]], ["RE", 1, [1, 2, 0]]]
    steps += [["SP", 1, 2, 80, [8], 1], ["RE", 1, [0, 2, 1, 3]], ["AN", 1, 2, 1], ["AN", 1, 3, 2]]
    assert mismatch(dag, steps) is None


@pytest.mark.parametrize("seed", range(12))
def test_the_sketch_on_random_permutations(seed):
    dag = random_permutation(rng := random.Random(seed))
    assert mismatch(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser({}, rng)).state)) is None


def test_aligned_vectors_are_streamed_and_then_fenced():
    steps = [*tiled(0, 8, 16), ["AN", 1, 0, 3], STREAM]
    assembly = module(transposed(64, 64), steps, target=HASWELL).assembly()
    assert assembly.count("vmovntps") == 16 and "sfence" in assembly
    # Of rows that are 61 elements long, only every fourth starts at a multiple of 16 bytes.
    text = module(transposed(61, 64), steps, target=HASWELL).text
    assert 0 < text.count("!nontemporal") <= text.count("store <") / 8


@pytest.mark.parametrize("offset", [0, 4, 16, 32])
def test_a_streaming_kernel_takes_an_output_of_any_alignment(offset):
    x = np.random.default_rng(0).standard_normal((64, 64), "float32")
    out = aligned_zeros([x.nbytes + offset])[offset:].view("float32").reshape(x.shape)
    run(transposed(64, 64), [*tiled(0, 8, 16), STREAM], [x], outputs=[out])
    np.testing.assert_array_equal(out, x.T)


@pytest.mark.usefixtures("reused_workers")
def test_a_large_result_starts_a_cache_line_so_that_it_can_be_streamed():
    def doubled():
        X = te.placeholder((1 << 18,), name="X")
        return [X, X * 2]

    kernel, x = tunecli.tune(doubled, trials=0), np.ones(1 << 18, "float32")
    results = [kernel(x) for _ in range(4)]
    assert all(y.ctypes.data % 64 == 0 and (y == 2).all() for y in results)
