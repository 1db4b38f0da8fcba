"""One loaded kernel takes every size."""

import copy

import numpy as np
import pytest

import fuzz
from support import CPU
from tunecli import ArgumentError, ops, te
from tunecli.backends.cpu import CpuDevice
from tunecli.backends.cuda import CudaDevice
from tunecli.choices import Chooser
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.runtime.variable import VariableKernel, Version
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.host import this_host
from tunecli.target.target import Target, parse_target

HERE = CpuDevice(Target("llvm"), CPU, this_host())
EMULATED = CudaDevice.of(Target("cuda"), None, False)
RNG = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore:there is no GPU")


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


def kernel_for(tensors, *points, device=HERE, choices=None):
    """With the sketch's own preferences at each point."""
    dag, versions = dag_of(tensors), []
    for fixed in (fixed_at(dag, point) for point in points):
        candidate = device.space(fixed).derive(Chooser(choices)).candidate({})
        versions.append(Version(fixed, device.executable(fixed, candidate)))
    return VariableKernel("kernel", versions)


def dense():
    X, W = te.placeholder((te.var("n"), 40), name="X"), te.placeholder((48, 40), name="W")
    return [X, W, ops.dense(X, W)]


@pytest.fixture(scope="module")
def layer():
    return kernel_for(dense(), {"n": 1}, {"n": 16}, {"n": 128})


def test_a_product_is_right_at_every_size_bound_or_not(layer):
    w = normal(48, 40)
    bound = copy.deepcopy(layer.bind(W=w))
    for n in (*range(34), 97, 128, 333, 1500):
        x = normal(n, 40)
        for result in (layer(x, w), layer(W=w, X=x), bound(x), bound(x, out=normal(n, 48))):
            np.testing.assert_allclose(result, x @ w.T, atol=1e-4)


def test_a_variable_dimension_shows_as_its_name(layer):
    assert [each.shape for each in layer.inputs] == [("n", 40), (48, 40)]
    assert repr(layer.bind(W=normal(48, 40))).startswith("<kernel kernel(X: float32[n, 40]) -> ")


def test_a_call_at_a_new_size_compiles_nothing(layer, monkeypatch):
    w = normal(48, 40)
    bound = layer.bind(W=w)
    monkeypatch.setattr("tunecli.runtime.cpu.direct.cached_object_code", None)
    monkeypatch.setattr("tunecli.codegen.llvm.object_code", None)
    assert bound(normal(77, 40)).shape == layer(normal(77, 40), w).shape == (77, 48)


def means():
    n, m = te.var("n"), te.var("m", limit=1000)
    X, B = te.placeholder((n, m), name="X"), te.placeholder((n + 2,), name="B")
    k = te.reduce_axis((0, m), name="k")
    total = te.compute((n,), lambda i: te.sum(X[i, k], axis=k), name="total")
    flat = te.compute((n * m,), lambda i: X[i // m, i % m] + B[i // m + 2], name="flat")
    return [X, B, total, te.compute((n,), lambda i: total[i] / m + B[i], name="mean"), flat]


@pytest.mark.parametrize("device", [HERE, EMULATED], ids=["llvm", "cuda"])
def test_sizes_stand_in_arithmetic_and_may_be_zero(device):
    kernel = kernel_for(means(), {"n": 8, "m": 8}, device=device)
    for n, m in ((0, 0), (0, 3), (3, 0), (1, 1), (8, 8), (5, 67), (70, 3)):
        x, b = normal(n, m), normal(n + 2)
        total, mean, flat = kernel(x, b, out=(normal(n), normal(n), normal(n * m)))
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(mean, x.sum(1) / m + b[:n], atol=1e-5)
        np.testing.assert_allclose(total, x.sum(1), atol=1e-4)
        np.testing.assert_array_equal(flat, (x + b[2:, None]).ravel())


@pytest.mark.parametrize(
    ("shapes", "named", "words"),
    [
        ([(3, 4), (6,)], {}, r"n is 3 by dimension 0 of X, so dimension 0 of B must be n \+ 2 = 5"),
        ([(3, 1001), (5,)], {}, "m = 1001: m is not from 0 to its limit of 1000"),
        ([(3,), (5,)], {}, r"X must have the shape \[n, m\], not \[3\]"),
        ([(3, 4), (5,)], {"m": 5}, "m is 5 by its keyword, but 4 by dimension 1 of X"),
        ([(3, 4), (5,)], {"out": [np.zeros(4, "f")] * 3}, "but 4 by dimension 0 of total"),
        ([(3, 4)], {}, "needs the input B"),
    ],
)
def test_sizes_that_disagree_or_pass_a_limit_are_named(shapes, named, words, checked):
    with pytest.raises(ArgumentError, match=words):
        checked(*(normal(*shape) for shape in shapes), **named)


@pytest.fixture(scope="module")
def checked():
    return kernel_for(means(), {"n": 1, "m": 1})


def test_a_wrong_type_is_refused_at_a_size_that_was_seen_before(layer):
    layer(normal(5, 40), normal(48, 40))
    with pytest.raises(ArgumentError, match="X must be float32"):
        layer(np.zeros((5, 40)), normal(48, 40))


def test_a_size_that_no_input_tells_comes_from_a_keyword_or_the_output():
    n, m = te.var("n"), te.var("m")
    X = te.placeholder((n,), name="X")
    kernel = kernel_for([X, te.compute((m,), lambda i: X[i] * 2, name="Y")], {"n": 9, "m": 5})
    x = normal(6)
    np.testing.assert_array_equal(kernel(x, m=4), 2 * x[:4])
    np.testing.assert_array_equal(kernel(x, out=normal(3)), 2 * x[:3])
    with pytest.raises(ArgumentError, match="do not tell m; add m="):
        kernel(x)
    with pytest.raises(ArgumentError, match="n = 6, m = 7: Y would read X at m - 1"):
        kernel(x, m=7)


def test_an_index_from_data_is_clamped_to_the_size_of_the_call():
    T, at = te.placeholder((te.var("v"), 8), name="T"), te.placeholder((te.var("n"),), "int64")
    rows = te.compute((at.shape[0], 8), lambda i, j: T[at[i], j])
    kernel, table = kernel_for([T, at, rows], {"v": 50, "n": 4}), normal(3, 8)
    np.testing.assert_array_equal(kernel(table, np.array([-9, 1, 40])), table)
    assert kernel(normal(0, 8), np.zeros(0, "int64")).shape == (0, 8)
    with pytest.raises(ArgumentError, match="would read T in dimension 0, whose length is v"):
        kernel(normal(0, 8), np.zeros(2, "int64"))


def test_a_read_that_a_condition_fails_to_guard_touches_no_memory():
    X, Y = te.placeholder((te.var("n"),), name="X"), te.placeholder((te.var("m"),), name="Y")
    Z = te.compute(X.shape, lambda i: te.if_then_else(i < 4, Y[i], X[i]))
    memory = np.full(8, 7, "float32")
    result = kernel_for([X, Y, Z], {"n": 8, "m": 8})(np.ones(5, "float32"), memory[:2])
    assert result.tolist() == [7, 7, 0, 0, 1]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_takes_any_length(causal):
    Q, K, V = (te.placeholder((2, te.var("n"), 16), name=name) for name in "QKV")
    tensors = [Q, K, V, ops.attention(Q, K, V, causal=causal)]
    chooser = Chooser()
    HERE.space(fixed_at(dag_of(tensors), {"n": 512})).derive(chooser)
    online = {name: "yes" for name in chooser.domains if name.endswith(" online")}
    assert online or not causal
    kernel = kernel_for(tensors, {"n": 512}, choices=online)
    for n in (0, 1, 2, 17, 129, 511, 700):
        q, k, v = normal(3, 2, n, 16)
        weights = np.exp(q @ k.transpose(0, 2, 1) / 4) * (np.tri(n) if causal else 1)
        expected = weights / weights.sum(-1, keepdims=True) @ v
        np.testing.assert_allclose(kernel(q, k, v), expected, atol=2e-5)


def test_winograd_takes_any_batch():
    X, W = te.placeholder((te.var("b"), 8, 8, 32), name="X"), te.placeholder((3, 3, 32, 32))
    tensors = [X, W, ops.conv2d(X, W, padding=1, layout="NHWC")]
    dag = fixed_at(dag_of(tensors), {"b": 1})
    (rewritten, *_) = HERE.space(dag).required_choices()
    assert "3)" in str(rewritten)
    kernel, w = kernel_for(tensors, {"b": 1}, choices=rewritten), normal(3, 3, 32, 32)
    for batch in (0, 1, 5):
        x = normal(batch, 8, 8, 32)
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        expected = sum(
            padded[:, i : i + 8, j : j + 8] @ w[i, j] for i in range(3) for j in range(3)
        )
        np.testing.assert_allclose(kernel(x, w), expected, atol=2e-3)


@pytest.mark.parametrize("padding", [0, 1])
def test_winograd_takes_any_image(padding):
    X, W = (
        te.placeholder((2, te.var("h"), te.var("w"), 32), name="X"),
        te.placeholder((3, 3, 32, 32)),
    )
    tensors, sizes = [X, W, ops.conv2d(X, W, padding=padding, layout="NHWC")], {"h": 10, "w": 10}
    rewritten = HERE.space(fixed_at(dag_of(tensors), sizes)).required_choices()[-padding]
    assert "3)" in str(rewritten)
    kernel, w = kernel_for(tensors, sizes, choices=rewritten), normal(3, 3, 32, 32)
    for height, width in ((10, 10), (3, 23), (1, 4), (13, 3)):
        x = normal(2, height, width, 32)
        padded = np.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)))
        rows, columns = (max(n - 2, 0) for n in padded.shape[1:3])
        taps = ((i, j) for i in range(3) for j in range(3))
        expected = sum(padded[:, i : i + rows, j : j + columns] @ w[i, j] for i, j in taps)
        np.testing.assert_allclose(kernel(x, w), expected, atol=2e-3)


@pytest.mark.parametrize("seed", [*range(16), 48, 164, 1281])
def test_random_graphs_and_schedules_are_right_at_several_sizes(seed):
    fuzz.check_sizes(seed)


def test_a_wrong_output_names_the_size_at_one_that_was_seen_before(layer):
    layer(normal(3, 40), normal(48, 40))
    with pytest.raises(ArgumentError, match="n is 3 by dimension 0 of X, but 4 by dimension 0 of"):
        layer(normal(3, 40), normal(48, 40), out=normal(4, 48))


def test_a_quotient_shows_without_outer_brackets():
    X = te.placeholder((te.var("n"),), name="X")
    assert kernel_for([X, X[::2]], {"n": 8}).outputs[0].shape == ("(n + 1) // 2",)


def test_a_ragged_vector_reads_a_common_factor_once():
    """A gather in its place makes the tile many times slower."""
    B = te.placeholder((8, te.var("n")), name="B")
    U = te.placeholder((te.var("k"), 8), name="U")
    fixed = fixed_at(dag_of([U, B, ops.matmul(U, B)]), {"k": 4, "n": 32})
    code = HERE.listing(fixed, HERE.space(fixed).derive(Chooser()).candidate({}), "llvm")
    assert "masked.load" in code
    assert "masked.gather" not in code


def test_a_strided_read_under_a_mask_is_right_and_needs_no_gather():
    X = te.placeholder((te.var("n"),), name="X")
    kernel = kernel_for(tensors := [X, X[1::3]], {"n": 192})
    for x in map(normal, (0, 1, 2, 47, 50, 200)):
        np.testing.assert_array_equal(kernel(x), x[1::3])
    if "avx2" in CPU.extensions:
        fixed = fixed_at(dag_of(tensors), {"n": 192})
        code = HERE.listing(fixed, HERE.space(fixed).derive(Chooser()).candidate({}), "llvm")
        assert "masked.load" in code
        assert "masked.gather" not in code


@pytest.mark.parametrize(("model", "least"), [("haswell", 24), ("skylake-avx512", 64)])
def test_a_tile_suits_other_sizes_than_the_one_it_is_tuned_for(model, least):
    X, W = te.placeholder((te.var("n"), 64), name="X"), te.placeholder((1280, 64), name="W")
    cpu, chooser = cpu_for(parse_target(f"llvm -mtriple=x86_64-linux-gnu -mcpu={model}")), Chooser()
    CpuSpace(fixed_at(dag_of([X, W, ops.dense(X, W)]), {"n": 32}), cpu).derive(chooser)
    assert "i" not in chooser.domains.get("T_matmul_NT vector axis", ())
    assert min(int(tile.split("x")[-1]) for tile in chooser.domains["T_matmul_NT tile"]) == least
