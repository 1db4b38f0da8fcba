from math import inf

import numpy as np
import pytest

from matrix_schedules import A100, attention, checked, emulated, gpu, steps_for
from support import module
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.ir.index import Index, Var
from tunecli.matrix.kernel import matrix_kernels
from tunecli.matrix.mask import Mask
from tunecli.records.steps import replay
from tunecli.search.cuda.space import GpuSpace

TILES = (32, 16, 16, 16, 16, 3, 1)
MASKS = {
    "causal": lambda i, j: j <= i,
    "strictly causal": lambda i, j: j < i,
    "window": lambda i, j: te.all(j <= i, j > i - 20),
    "ahead": lambda i, j: j >= 2 * i,
    "strided": lambda i, j: (i + j) % 3 == 0,
}


def masked(mask=None, queries=70, keys=90, dtype="float16", with_bias=False):
    q = te.placeholder((queries, 16), dtype, name="Q")
    k, v = (te.placeholder((keys, 16), dtype, name=name) for name in "KV")
    bias = te.placeholder((queries, keys), name="bias")
    scores = ops.matmul(q, k, transpose_b=True, out_dtype="float32") * 0.25
    scores = scores + bias if with_bias else scores
    seen = scores
    if mask:
        seen = te.compute(
            scores.shape, lambda i, j: te.if_then_else(mask(i, j), scores[i, j], -inf)
        )
    mixed = ops.matmul(ops.softmax(seen).astype(dtype), v)
    return dag_of([q, k, v, *[bias] * with_bias, mixed])


def is_one_kernel(dag, binary):
    return len(binary.launches) == 1 and len(binary.buffer_bytes) == len(dag.inputs) + 1


def test_the_scores_of_the_usual_size_never_reach_global_memory():
    dag = attention(32, 512, 64)
    binary = module(dag, steps_for(dag), target=A100).compiled()
    assert is_one_kernel(dag, binary) and binary.ptx.count(".entry") == 1
    assert "mma.sync" in binary.ptx and ".local" not in binary.ptx and "st.shared" not in binary.ptx


@pytest.mark.parametrize(
    ("dtype", "options", "has_mma"),
    [
        ("float16", "-arch=sm_80", True),
        ("bfloat16", "-arch=sm_90", True),
        ("float32", "-arch=sm_80 -tf32", True),
        ("float32", "-arch=sm_80", False),
        ("float16", "-arch=sm_75", False),
    ],
)
def test_ragged_causal_attention_is_one_kernel_in_each_type(dtype, options, has_mma):
    dag = attention(2, 45, 20, dtype, causal=True)
    binary = checked(dag, (32, 32, 16, 16, 32, 2, 1), gpu(options))
    assert is_one_kernel(dag, binary) and ("mma.sync" in binary.ptx) == has_mma


@pytest.mark.parametrize("name", MASKS)
def test_masks_of_indices_give_the_plain_result(name):
    dag = masked(MASKS[name])
    assert is_one_kernel(dag, checked(dag, TILES))


@pytest.mark.parametrize("name", list(MASKS)[:-1])
def test_a_block_takes_just_the_steps_that_have_a_visible_score(name):
    dag = masked(MASKS[name], queries=64, keys=96)
    state = replay(dag, steps_for(dag, TILES))
    (kernel,) = matrix_kernels(state, state.programs(), A100).values()
    i, j = np.ogrid[:64, :96]
    visible = (j <= i) & (j > i - 20) if name == "window" else MASKS[name](i, j)
    tile = Var("tile", 2)
    bounds = Mask(kernel.form, kernel.tiles, {}, Index.of(tile) * 32).steps()
    for n, steps in enumerate(visible.reshape(2, 32, 6, 16).any((1, 3))):
        taken = range(*(bound.substitute({tile: Index.of(n)}).offset for bound in bounds))
        assert list(taken) == list(np.flatnonzero(steps))


def test_hidden_steps_are_not_even_read():
    dag = masked(MASKS["causal"], queries=32, keys=64)
    inputs = [np.ones(tensor.shape, "float16") for tensor in dag.inputs]
    inputs[2][32:] = np.nan
    assert (emulated(dag, checked(dag, TILES), inputs)[0] == 1).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_infinite_and_huge_scores_give_what_the_plain_form_gives(dtype):
    dag = masked(queries=16, keys=50, dtype=dtype, with_bias=True)
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=tensor.shape).astype(dtype) for tensor in dag.inputs[:3])
    bias = np.zeros((16, 50), "float32")
    bias[0, :35], bias[1], bias[2, 20:], bias[3, :49] = -inf, -inf, -inf, -inf
    bias[4, 40], bias[5, 3], bias[6, :35], bias[7] = inf, np.nan, -1e30, np.finfo("float32").min
    bias[8] = np.arange(50) * 30
    with np.errstate(invalid="ignore"):
        scores = q.astype("float32") @ k.T.astype("float32") * np.float32(0.25) + bias
        weights = np.exp(scores - scores.max(1, keepdims=True))
        expected = weights / weights.sum(1, keepdims=True) @ v.astype("float32")
    (result,) = emulated(dag, checked(dag, TILES), [q, k, v, bias])
    assert list(np.flatnonzero(np.isnan(expected).all(1))) == [1, 4, 5]
    np.testing.assert_allclose(result, expected, atol=3e-3 if dtype == "float16" else 1e-5)


def test_keys_that_several_heads_share_are_found_too():
    q = te.placeholder((4, 20, 16), "float16", name="Q")
    k, v = (te.placeholder((2, 24, 16), "float16", name=name) for name in "KV")
    shared = (te.compute((4, 24, 16), lambda h, j, d, x=x: x[h // 2, j, d]) for x in (k, v))
    dag = dag_of([q, k, v, ops.attention(q, *shared)])
    assert is_one_kernel(dag, checked(dag))


def test_scores_that_are_an_output_are_not_fused():
    q, k, v = (te.placeholder((16, 16), "float16", name=name) for name in "QKV")
    scores = ops.matmul(q, k, transpose_b=True)
    dag = dag_of([q, k, v, scores, ops.matmul(ops.softmax(scores), v)])
    assert len(checked(dag).launches) > 1 and "online" not in str(steps_for(dag))


def test_without_rewrites_the_products_are_kernels_of_their_own():
    dag = attention(2, 32, 16)
    steps = GpuSpace(dag, A100, rewrites=False).derive(Chooser()).candidate({}).steps
    assert "online" not in str(steps) and str(steps).count("mma.f16") == 2
