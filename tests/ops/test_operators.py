"""Each operator, compiled under the search's first choice, against a plain numpy formula."""

import math
from itertools import product

import numpy as np
import pytest

from support import CPU, mismatch, run
from tunecli import WorkloadError, ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.frontend.topi_names import NN, TOPI
from tunecli.frontend.topi_utils import UTILS
from tunecli.ir.dtype import DType
from tunecli.records.steps import steps_of
from tunecli.reference.case import Case
from tunecli.search.cpu.space import CpuSpace


def check(operator, formula, *shapes, positive=False):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.5 if positive else -2, 2, s).astype("float32") for s in shapes]
    inputs = [te.placeholder(shape) for shape in shapes]
    dag = dag_of([*inputs, operator(*inputs)])
    schedule = CpuSpace(dag, CPU).derive(Chooser())
    (result,) = run(dag, steps_of(schedule.state), arrays, schedule.layout)
    expected = formula(*(array.astype("float64") for array in arrays))
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=2e-5)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def windows(x, sizes, stride, pads, dilation, fill=0.0):
    """Of (N, C, ...): an array of (N, C, positions..., offsets...)."""
    rank = len(sizes)
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size in sizes]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, 2 + rank))
    return view[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]


def convolved(x, w, stride=1, pad=0, dilation=1, groups=1):
    rank = x.ndim - 2
    at, offsets = "xyz"[:rank], "rst"[:rank]
    view = windows(x, w.shape[2:], stride, [(pad, pad)] * rank, dilation)
    parts = zip(np.split(view, groups, 1), np.split(w, groups))
    return np.concatenate([np.einsum(f"nc{at}{offsets},oc{offsets}->no{at}", *p) for p in parts], 1)


erf = np.vectorize(math.erf)
SIMPLE = {
    "dense": (ops.dense, lambda x, w, b: x @ w.T + b, (5, 7), (9, 7), (9,)),
    "dense of a batch": (ops.dense, lambda x, w: x @ w.T, (2, 5, 7), (9, 7)),
    "matmul": (ops.matmul, np.matmul, (3, 1, 5, 7), (2, 7, 4)),
    "matmul, transposed": (
        lambda a, b: ops.matmul(a, b, True, True),
        lambda a, b: a.T @ b.T,
        (7, 5),
        (4, 7),
    ),
    "batch_matmul": (ops.batch_matmul, lambda a, b: a @ b.swapaxes(1, 2), (3, 5, 7), (1, 4, 7)),
    "attention": (
        ops.attention,
        lambda q, k, v: softmax(q @ k.swapaxes(1, 2) / 2) @ v,
        (2, 5, 4),
        (2, 9, 4),
        (2, 9, 3),
    ),
    "causal attention": (
        lambda q, k, v: ops.attention(q, k, v, 1.0, causal=True),
        lambda q, k, v: softmax(np.where(np.tri(6), q @ k.T, -np.inf)) @ v,
        *[(6, 4)] * 3,
    ),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: softmax(x, 1), (3, 10, 4)),
    "log_softmax": (ops.log_softmax, lambda x: np.log(softmax(x)), (3, 33)),
    "layer_norm": (
        ops.layer_norm,
        lambda x, g, b: normalised(x, -1) * g + b,
        (3, 20),
        (20,),
        (20,),
    ),
    "topi's layer_norm": (
        lambda x: NN["layer_norm"](x, None, None, [1, 2]),
        lambda x: normalised(x, (1, 2)),
        (3, 4, 5),
    ),
    "rms_norm": (
        ops.rms_norm,
        lambda x, g: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * g,
        (3, 20),
        (20,),
    ),
    "operators": (
        lambda a, b: (1 - a) * b / 2 + -a,
        lambda a, b: (1 - a) * b / 2 - a,
        (3, 1, 5),
        (4, 1),
    ),
    "where": (
        lambda a, b: ops.where(ops.relu(a), a, b),
        lambda a, b: np.where(a > 0, a, b),
        (3, 5),
        (5,),
    ),
    "relu": (ops.relu, lambda x: np.maximum(x, 0), (11,)),
    "leaky_relu": (lambda x: ops.leaky_relu(x, 0.1), lambda x: np.maximum(x, 0.1 * x), (11,)),
    "gelu": (ops.gelu, lambda x: x * (1 + erf(x / 2**0.5)) / 2, (11,)),
    "silu": (ops.silu, lambda x: x / (1 + np.exp(-x)), (11,)),
    "sigmoid": (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (11,)),
    "erf": (ops.erf, erf, (11,)),
    "rsqrt": (lambda x: ops.rsqrt(x * x), lambda x: 1 / abs(x), (11,)),
    "clip": (lambda x: ops.clip(x, -1, 0.5), lambda x: x.clip(-1, 0.5), (11,)),
    "cast": (lambda x: ops.cast(x, "int8"), np.trunc, (11,)),
    "transpose": (
        lambda x: ops.transpose(x, (1, -1, 0)),
        lambda x: x.transpose(1, 2, 0),
        (2, 3, 4),
    ),
    "reshape": (lambda x: ops.reshape(x, (4, -1)), lambda x: x.reshape(4, -1), (2, 3, 6)),
    "flatten": (NN["flatten"], lambda x: x.reshape(2, -1), (2, 3, 6)),
    "expand_dims": (lambda x: ops.expand_dims(x, -1), lambda x: x[..., None], (2, 3)),
    "squeeze": (ops.squeeze, np.squeeze, (2, 1, 3)),
    "broadcast_to": (
        lambda x: ops.broadcast_to(x, (2, 3, 4)),
        lambda x: x + np.zeros((2, 3, 4)),
        (3, 1),
    ),
    "concatenate": (
        lambda *x: ops.concatenate(x, 1),
        lambda *x: np.hstack(x),
        (2, 3),
        (2, 1),
        (2, 9),
    ),
    "pad": (
        lambda x: ops.pad(x, (1, 0), (0, 2), 7),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=7),
        (2, 3),
    ),
    "dilate": (lambda x: ops.dilate(x, 2), lambda x: np.kron(x, [1, 0])[:-1], (5,)),
    "global_pool": (ops.global_pool, lambda x: x.mean((2, 3), keepdims=True), (2, 3, 4, 5)),
    "depthwise": (
        lambda x, w: NN["depthwise_conv2d_nchw"](x, w, 2, "SAME", 1),
        lambda x, w: convolved(x, w.reshape(6, 1, 3, 3), 2, 1, 1, 3),
        (1, 3, 7, 7),
        (3, 2, 3, 3),
    ),
    "depthwise, NHWC": (
        lambda x, w: ops.depthwise_conv2d(x, w, layout="NHWC"),
        lambda x, w: convolved(
            x.transpose(0, 3, 1, 2), w.transpose(2, 3, 0, 1), groups=9
        ).transpose(0, 2, 3, 1),
        (1, 6, 7, 9),
        (3, 2, 9, 1),
    ),
}


@pytest.mark.parametrize("name", SIMPLE)
def test_operator(name):
    check(*SIMPLE[name])


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power"]
)
def test_broadcasting_arithmetic(name):
    check(TOPI[name], getattr(np, name), (3, 1, 5), (4, 1), positive=True)


@pytest.mark.parametrize("name", ["abs", "exp", "log", "negative", "sqrt", "tanh", "floor", "ceil"])
def test_function_of_each_element(name):
    check(TOPI[name], getattr(np, name), (3, 5), positive=True)


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), (-1, False)])
@pytest.mark.parametrize("name", ["sum", "max", "min", "prod", "mean", "argmax", "argmin"])
def test_reduction(name, axis, keepdims):
    ours, numpys = (getattr(module, name) for module in (ops, np))
    check(
        lambda x: ours(x, axis, keepdims), lambda x: numpys(x, axis, keepdims=keepdims), (2, 3, 5)
    )


def test_argmax_settles_ties_and_nan_as_numpy_does():
    x = np.array([[1, 3, 3], [1, np.nan, np.nan], [-np.inf] * 3], "float32")
    X = te.placeholder(x.shape)
    np.testing.assert_array_equal(run(dag_of([X, ops.argmax(X, 1)]), [], [x])[0], x.argmax(1))


@pytest.mark.parametrize("options", [(1, 0, 1, 1), (2, 1, 1, 1), (1, 2, 2, 2)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolution_in_both_layouts(rank, options):
    x, w = (2, 4, *(6, 7, 5)[:rank]), (6, 4 // options[3], *(3, 2, 3)[:rank])
    function, letters = (ops.conv1d, ops.conv2d, ops.conv3d)[rank - 1], "DHW"[3 - rank :]
    check(lambda x, w: function(x, w, *options), lambda x, w: convolved(x, w, *options), x, w)
    check(
        lambda x, w: NN["conv"](x, w, *options, f"N{letters}C", "float32"),
        lambda x, w: np.moveaxis(
            convolved(np.moveaxis(x, -1, 1), np.moveaxis(w, (-1, -2), (0, 1)), *options), 1, -1
        ),
        (x[0], *x[2:], x[1]),
        (*w[2:], w[1], w[0]),
    )


@pytest.mark.parametrize(("stride", "pad", "extra"), [(1, 0, 0), (2, 1, 1), (3, 3, 0)])
def test_transposed_convolution(stride, pad, extra):
    def scattered(x, w):
        height, width = ((n - 1) * stride + 3 + extra for n in x.shape[2:])
        full = np.zeros((1, w.shape[1], height, width))
        for i, j in product(*map(range, x.shape[2:])):
            patch = full[0, :, i * stride : i * stride + 3, j * stride : j * stride + 3]
            patch += np.einsum("c,cors->ors", x[0, :, i, j], w)
        return full[..., pad : height - pad, pad : width - pad]

    transposed = NN["conv2d_transpose_nchw"]
    check(
        lambda x, w: transposed(x, w, stride, pad, "float32", extra),
        scattered,
        (1, 2, 4, 5),
        (2, 3, 3, 3),
    )


@pytest.mark.parametrize(("ceil", "include"), list(product([False, True], repeat=2)))
def test_pooling(ceil, include):
    def pooled(x, reduce, fill):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        return reduce(windows(padded, (3, 3), 2, [(0, int(ceil))] * 2, 1, np.nan), (4, 5))

    for kind, reduce in (("max", np.nanmax), ("avg", np.nanmean)):
        fill = 0 if include and kind == "avg" else np.nan
        check(
            lambda x, kind=kind: NN["pool2d"](
                x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind, ceil, "NCHW", include
            ),
            lambda x, reduce=reduce, fill=fill: pooled(x, reduce, fill),
            (1, 2, 8, 7),
        )


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: ops.matmul(x, te.placeholder((4, 4))), "sums would have 5 and 4 terms"),
        (lambda x: ops.conv2d(x, te.placeholder((4, 2, 3, 3))), "do not make 1 groups"),
        (lambda x: ops.conv2d(x, te.placeholder((4, 3, 7, 7))), "does not fit"),
        (lambda x: ops.max_pool(x, 2, layout="NWC"), "does not describe"),
        (lambda x: ops.reshape(x, (7, -1)), "cannot take the shape"),
        (lambda x: ops.sum(x, 4), "does not name distinct axes"),
        (lambda x: x + te.placeholder((4,)), "do not broadcast"),
    ],
)
def test_a_mistake_is_named(call, reason):
    with pytest.raises(WorkloadError, match=reason):
        call(te.placeholder((1, 3, 5, 5)))


def channels(vector):
    return vector[:, None, None]


def adaptive(x, size, reduce):
    for axis, count in zip((2, 3), size):
        n = x.shape[axis]
        parts = (range(i * n // count, -(-(i + 1) * n // count)) for i in range(count))
        x = np.stack([reduce(x.take(part, axis), axis) for part in parts], axis)
    return x


def local_response(x):
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    return x / (2 + 0.5 / 3 * (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:])) ** 0.75


IMAGE, MARGINS = (2, 4, 6, 7), ((0, 0, 2, 1), (0, 0, 0, 3))
MATRIX = np.arange(12, dtype="float32").reshape(3, 4) ** 2
TVMS = {
    "softplus": (lambda x: NN["softplus"](x, 2.0), lambda x: np.logaddexp(0, 2 * x) / 2, (9,)),
    "prelu": (NN["prelu"], lambda x, s: np.where(x > 0, x, x * channels(s)), IMAGE, (4,)),
    "scale_shift": (NN["scale_shift_nhwc"], lambda x, a, b: x * a + b, IMAGE, (7,), (7,)),
    "batch_norm": (
        lambda x, g, b, m: NN["batch_norm"](x, g, b, m, g * g)[0],
        lambda x, g, b, m: (x - channels(m)) * channels(g / np.sqrt(g * g + 1e-5)) + channels(b),
        *(IMAGE, (4,), (4,), (4,)),
    ),
    "batch_norm in training": (
        lambda x, g: NN["batch_norm"](x, g, g, g, g, training=True)[0],
        lambda x, g: (normalised(x, (0, 2, 3)) + 1) * channels(g),
        *(IMAGE, (4,)),
    ),
    "instance_norm": (
        lambda x, g: (
            NN["instance_norm"](x, g, None, [2, 3], 1e-5) + NN["instance_norm"](x, g, g, 1, [2, 3])
        ),
        lambda x, g: (2 * normalised(x, (2, 3)) + 1) * channels(g),
        *(IMAGE, (4,)),
    ),
    "group_norm": (
        lambda x, g: NN["group_norm"](x, g, None, 2, 1, [2, 3]),
        lambda x, g: normalised(x.reshape(2, 2, -1), 2).reshape(IMAGE) * channels(g),
        *(IMAGE, (4,)),
    ),
    "lrn": (lambda x: NN["lrn"](x, 3, alpha=0.5), local_response, IMAGE),
    **{
        f"adaptive {kind} {size}": (
            lambda x, kind=kind, size=size: NN["adaptive_pool"](x, size, kind),
            lambda x, size=size, reduce=reduce: adaptive(x, size, reduce),
            IMAGE,
        )
        for kind, reduce in (("max", np.max), ("avg", np.mean))
        for size in ((3, 1), (4, 5))
    },
    **{
        name: (
            lambda x, name=name: NN[name](x, *MARGINS),
            lambda x, mode=mode: np.pad(x, list(zip(*MARGINS)), mode),
            IMAGE,
        )
        for name, mode in zip(
            ("mirror_pad", "reflect_pad", "replicate_pad", "circular_pad"),
            ("symmetric", "reflect", "edge", "wrap"),
        )
    },
    "mirror_pad on one side": (
        lambda x: NN["mirror_pad"](x, 1, 0),
        lambda x: np.pad(x, (1, 0), "symmetric"),
        (4,),
    ),
    "mirror_pad by a numpy integer": (
        lambda x: NN["mirror_pad"](x, 1, np.int64(2)),
        lambda x: np.pad(x, (1, 2), "symmetric"),
        (4,),
    ),
    "depth_to_space": (
        lambda x: NN["depth_to_space"](x, 2),
        lambda x: x.reshape(1, 2, 2, 2, 3, 5).transpose(0, 3, 4, 1, 5, 2).reshape(1, 2, 6, 10),
        (1, 8, 3, 5),
    ),
    "pixel_shuffle": (
        lambda x: NN["pixel_shuffle"](x, 2),
        lambda x: x.reshape(1, 2, 2, 2, 3, 5).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 6, 10),
        (1, 8, 3, 5),
    ),
    "space_to_depth": (
        lambda x: NN["depth_to_space"](NN["space_to_depth"](x, 2, "NHWC"), 2, "NHWC"),
        lambda x: x,
        (1, 4, 6, 3),
    ),
    "grouped transposed convolution": (
        lambda x, w: NN["group_conv2d_transpose_nchw"](x, w, 1, 0, "float32", (0, 0), 2),
        lambda x, w: convolved(
            x,
            np.concatenate([g.swapaxes(0, 1) for g in np.split(w, 2)])[..., ::-1, ::-1],
            1,
            2,
            1,
            2,
        ),
        *(IMAGE, (4, 3, 3, 3)),
    ),
    "strided_slice": (
        lambda x: TOPI["strided_slice"](x, [1, -1], [9, 0], [2, -2]),
        lambda x: x[1:9:2, -1:0:-2],
        (6, 7),
    ),
    "take": (
        lambda x: TOPI["take"](x, UTILS["const_vector"](np.int32([2, -1, 9])), 1, mode="wrap"),
        lambda x: x.take([2, -1, 9], 1, mode="wrap"),
        (3, 5, 2),
    ),
    "const_matrix": (lambda x: x + UTILS["const_matrix"](MATRIX), lambda x: x + MATRIX, (3, 4)),
    "conditions": (
        lambda x: TOPI["any"](TOPI["logical_and"](TOPI["greater"](x, 1), TOPI["less"](x, 1.5)), 1),
        lambda x: ((x > 1) & (x < 1.5)).any(1),
        (9, 4),
    ),
    "mod": (TOPI["mod"], np.fmod, (9,), (9,)),
    "log_add_exp": (TOPI["log_add_exp"], np.logaddexp, (9,), (9,)),
}


@pytest.mark.parametrize("name", TVMS)
def test_operator_of_tvms(name):
    check(*TVMS[name])


def result_of(operator, *arrays):
    inputs = [te.placeholder(a.shape, a.dtype.name) for a in arrays]
    dag = dag_of([*inputs, operator(*inputs)])
    steps = steps_of(CpuSpace(dag, CPU).derive(Chooser()).state)
    assert mismatch(dag, steps, case=Case.on(dag, arrays)) is None
    return run(dag, steps, arrays)[0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8", "int16", "uint32"])
def test_a_mean_of_many_values_neither_overflows_nor_wraps(dtype):
    x = np.full((1, 2, 256, 256), 100, DType.named(dtype).value)
    np.testing.assert_array_equal(result_of(ops.global_pool, x).astype(float), x[..., :1, :1])
    np.testing.assert_array_equal(result_of(ops.mean, x).astype(float), 100)


def test_an_average_of_integers_rounds_towards_zero():
    x = np.int8([[[-128, -127, 127, 126, -1, 0, 1, 0]]])
    assert result_of(lambda t: ops.avg_pool(t, 2), x).tolist() == [[[-127, 126, 0, 0]]]


@pytest.mark.parametrize("outlier", [0, 3e5])
def test_a_norm_in_one_pass_keeps_its_digits_on_rows_with_a_large_mean(outlier):
    x = np.random.default_rng(0).normal(3000, 1, (4, 2048)).astype("float32")
    x[:, 0] += outlier
    result = result_of(lambda t: NN["layer_norm"](t, None, None, [1]), x)
    np.testing.assert_allclose(result, normalised(x.astype(float), 1), rtol=2e-5, atol=2e-6)


def test_a_norm_in_one_pass_has_the_stages_that_tvms_records_name():
    X, G = te.placeholder((4, 8), name="X"), te.placeholder((8,), name="G")
    dag = dag_of([X, G, NN["layer_norm"](X, G, G, [1])])
    stages = [(op.name, len(op.outputs)) for op in dag.operations]
    assert stages == [("X", 1), ("X_red_temp", 2), ("G", 1), ("T_layer_norm", 1)]


def test_every_reader_of_a_product_sees_the_same_value():
    x = (np.random.default_rng(0).standard_normal((8, 64)) * 1e10).astype("float32")
    one_hot = x == x.max(1, keepdims=True)
    np.testing.assert_array_equal(result_of(lambda t: ops.softmax(t * 1.4285), x), one_hot)
    keys = np.eye(64, dtype="float32")
    np.testing.assert_array_equal(
        result_of(lambda *t: ops.attention(*t, 1.4285), x, keys, keys), one_hot
    )


def test_python_floats_are_not_rounded_to_sixteen_bits():
    x = np.float16([[0, 0, 700]])
    np.testing.assert_array_equal(result_of(lambda t: t / 70000, x), np.float16([[0, 0, 0.01]]))
    assert result_of(lambda t: t * ops.rsqrt(t * t + 1e-12), x).tolist() == [[0, 0, 1]]
    masked = result_of(lambda t: ops.softmax(ops.where(t * 0, t, -1e9)), x)
    np.testing.assert_array_equal(masked, np.float16([[1 / 3] * 3]))


def test_a_product_of_two_types_has_the_wider():
    a, b = np.int8([[1, 2]]), np.float32([[0.5], [0.25]])
    assert result_of(ops.matmul, a, b).tolist() == [[1.0]]
