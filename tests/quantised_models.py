"""Small quantised models, one for each form. Each takes `x`, and gives floats in `y`."""

import ml_dtypes
import numpy as np
from onnx_texts import parsed

from tunecli.models.onnx.file import open_model
from tunecli.validation.models.evaluator import Evaluator


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape, around=0.01):
    return np.random.default_rng(shape).uniform(around / 2, around * 2, shape).astype("float32")


def model(shape, nodes, **weights):
    """`s` and `z` quantise `x`, and `t` and `u` a result. `q` is `x` in bytes, and `d` is that in
    floats. A result in bytes is called `r`."""
    ends = "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)", ""
    if " r = " in f" {nodes}":
        ends = ends[0], "y = DequantizeLinear(r, t, u)"
    usual = {"s": np.float32(0.021), "z": np.uint8(117), "t": np.float32(0.13), "u": np.uint8(99)}
    text = f"net (float{shape} x) => (y) {{ {ends[0]}  {nodes}  {ends[1]} }}"
    found = parsed(text.replace("  ", "\n").replace("ms.", "com.microsoft."), 21, **usual | weights)
    found.ir_version = 10
    return found


def _n_bits(extra="", bits=4, depth=64, level=0, **weights):
    count = -(-depth // 32)
    settings = f"K = {depth}, N = 24, bits = {bits}, block_size = 32, accuracy_level = {level}"
    return model(
        f"[rows, {depth}]",
        f"y = ms.MatMulNBits<{settings}>(x, w, ws{extra})",
        w=codes("uint8", 24, count, 4 * bits),
        ws=scales(24 * count),
        **weights,
    )


def _gathered(data, extra="", **weights):
    return model(
        "[rows, 5]",
        f"i = ArgMax<axis = 1>(x)  y = ms.GatherBlockQuantized<block_size = 16>(w, i, ws{extra})",
        w=data,
        ws=scales(5, 3),
        **weights,
    )


def _convolution(settings, weights, **others):
    return model(
        "[1, 8, 6, 7]",
        f"f = DequantizeLinear<axis = 0>(w, ws, wz)  c = Conv<{settings}>(d, f, b)  "
        "r = QuantizeLinear(c, t, u)",
        **{"w": weights, "ws": scales(8), "wz": np.zeros(8, "int8"), "b": (8,)} | others,
    )


_SIGNED = {"z": np.int8(-9), "u": np.int8(5)}
_DYNAMIC = "a, sa, za = DynamicQuantizeLinear(x)  "
_SCALED = "  f = Cast<to = 1>(p)  both = Mul(sa, ws)  y = Mul(f, both)"
_MATRIX = {"w": codes("int8", 32, 24), "ws": scales(24), "wz": codes("int8", 24) // 8}
_IMAGE = "[1, 4, 5, 6]"

PRODUCTS = {
    "dynamic": lambda: model(
        "[2, rows, 32]",
        f"{_DYNAMIC}p = MatMulInteger(a, w, za, wz){_SCALED}",
        **_MATRIX | {"ws": scales(), "wz": np.int8(0)},
    ),
    "dynamic with unsigned weights": lambda: model(
        "[rows, 32]",
        f"{_DYNAMIC}p = MatMulInteger(a, w, za, wz){_SCALED}",
        **_MATRIX | {"w": codes("uint8", 32, 24), "wz": codes("uint8", 24)},
    ),
    "dynamic convolution": lambda: model(
        _IMAGE,
        f"{_DYNAMIC}p = ConvInteger<pads = [1, 0, 2, 1]>(a, w, za, wz){_SCALED}",
        w=codes("uint8", 6, 4, 3, 3),
        ws=scales(),
        wz=np.uint8(120),
    ),
    "DynamicQuantizeMatMul": lambda: model(
        "[rows, 32]", "y = ms.DynamicQuantizeMatMul(x, w, ws, wz, b)", **_MATRIX, b=(24,)
    ),
    "MatMulIntegerToFloat": lambda: model(
        "[rows, 32]", "y = ms.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)", **_MATRIX, b=(24,)
    ),
    "QLinearMatMul": lambda: model(
        "[rows, 32]", "r = QLinearMatMul(q, s, z, w, ws, wz, t, u)", **_MATRIX, **_SIGNED
    ),
    "QGemm": lambda: model(
        "[rows, 24]",
        "r = ms.QGemm<transB = 1, alpha = 0.5>(q, s, z, w, ws, wz, b, t, u)",
        **_MATRIX | {"ws": scales(32), "wz": np.zeros(32, "int8")},
        b=codes("int16", 32).astype("int32"),
    ),
    "QAttention": lambda: model(
        "[2, rows, 32]",
        'y = ms.QAttention<num_heads = 2>(q, w, b, s, ws, "", z, wz)',
        **_MATRIX | {"ws": scales(24, around=0.002)},
        b=(24,),
    ),
    "QLinearConv": lambda: model(
        "[1, 3, 5, 6]",
        "r = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, t, u, b)",
        w=codes("int8", 6, 3, 3, 3),
        ws=scales(6),
        wz=np.zeros(6, "int8"),
        b=codes("int16", 6).astype("int32"),
    ),
    "padded convolution": lambda: _convolution(
        "pads = [1, 1, 1, 1], strides = [2, 1]", codes("int8", 8, 8, 3, 3), **_SIGNED
    ),
    "grouped convolution": lambda: _convolution(
        "group = 2", codes("int8", 8, 4, 1, 2), wz=codes("int8", 8) // 8
    ),
    "depthwise convolution": lambda: _convolution(
        "group = 8, pads = [1, 1, 1, 1]", codes("int8", 8, 1, 3, 3), **_SIGNED
    ),
    "transposed convolution": lambda: model(
        _IMAGE,
        "f = DequantizeLinear(w, ws, wz)  y = ConvTranspose<strides = [2, 2]>(d, f)",
        w=codes("int8", 4, 5, 3, 3),
        ws=scales(5),
        wz=codes("int8", 5) // 8,
    ),
    "moved weights": lambda: model(
        "[rows, 24]",
        "f = DequantizeLinear(w, ws, wz)  g = Transpose(f)  y = MatMul(d, g)",
        **_MATRIX | {"ws": scales(), "wz": np.int8(3)},
    ),
    "two activations": lambda: model(
        "[2, rows, 16]", "e = Transpose<perm = [0, 2, 1]>(d)  y = MatMul(d, e)"
    ),
    "four bits in bytes": lambda: _n_bits(level=4),
    "four bits in bytes with zeros": lambda: _n_bits(
        ', wz, "", b', depth=80, level=4, wz=codes("uint8", 24 * 2), b=(24,)
    ),
    "eight bits in bytes": lambda: _n_bits(bits=8, level=4),
}

WEIGHTS_ONLY = {
    "four bits": _n_bits,
    "four bits with float zeros": lambda: _n_bits(", wz", wz=scales(48, around=4)),
    "two bits": lambda: _n_bits(bits=2),
    "blocks": lambda: model(
        "[rows, 64]",
        "f = DequantizeLinear<axis = 0, block_size = 32>(w, ws)  y = MatMul(x, f)",
        w=codes(ml_dtypes.int4, 64, 24),
        ws=scales(2, 24),
    ),
    "ragged blocks": lambda: model(
        "[rows, 41]",
        "f = DequantizeLinear<axis = 0, block_size = 16>(w, ws, wz)  y = MatMul(x, f)",
        w=codes(ml_dtypes.uint4, 41, 24),
        ws=scales(3, 24),
        wz=codes(ml_dtypes.uint4, 3, 24),
    ),
    "bytes": lambda: model(
        "[rows, 32]", "f = DequantizeLinear(w, ws, wz)  y = MatMul(x, f)", **_MATRIX
    ),
    "table of bytes": lambda: _gathered(codes("uint8", 5, 24), ", wz", wz=codes("uint8", 5, 2)),
    "table of four bits": lambda: _gathered(codes(ml_dtypes.int4, 5, 48)),
}

OTHERS = {
    "four-bit activations": lambda: model(
        "[rows, 8]",
        "r = QuantizeLinear(x, t, u)",
        u=np.array(-2, ml_dtypes.int4),
    ),
    "pooling": lambda: model(
        _IMAGE,
        "p = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 1, 0]>(d)  g = Flatten(p)  "
        "r = QuantizeLinear(g, t, u)",
        t=np.float32(0.021),
        u=np.uint8(117),
    ),
    "QEmbedLayerNormalization": lambda: model(
        "[2, rows, 5]",
        "a = ArgMax<axis = 2, keepdims = 0>(x)  i = Cast<to = 6>(a)  y, n = "
        'ms.QEmbedLayerNormalization(i, "", w, p, "", g, g, "", s, t, "", t, s, z, u, "", u, z)',
        w=codes("uint8", 5, 8),
        p=codes("uint8", 9, 8),
        g=codes("uint8", 8),
    ),
    "QLinearAdd": lambda: model(
        _IMAGE, "r = ms.QLinearAdd(q, s, z, w, ws, z, t, u)", w=codes("uint8", 6), ws=scales()
    ),
    "QLinearMul": lambda: model(_IMAGE, "r = ms.QLinearMul(q, s, z, q, s, z, t, u)", **_SIGNED),
    "QLinearWhere": lambda: model(
        _IMAGE, "c = Less(x, s)  r = ms.QLinearWhere(c, q, s, z, q, t, u, t, u)"
    ),
    "QLinearConcat": lambda: model(
        _IMAGE, "r = ms.QLinearConcat<axis = 1>(t, u, q, s, z, q, t, u)"
    ),
} | {
    name.partition("<")[0]: lambda name=name: model(
        _IMAGE, f"r = ms.{name}(q, s, z, t, u)", t=np.float32(0.00571)
    )
    for name in (
        "QLinearSigmoid",
        "QLinearLeakyRelu<alpha = 0.2>",
        "QLinearSoftmax<axis = 2, opset = 12>",
        "QLinearAveragePool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>",
        "QLinearGlobalAveragePool<channels_last = 1>",
    )
}

ALL = PRODUCTS | WEIGHTS_ONLY | OTHERS


def inputs_of(proto, rows=5):
    dimensions = proto.graph.input[0].type.tensor_type.shape.dim
    shape = [each.dim_value or rows for each in dimensions]
    return {"x": np.random.default_rng(1).standard_normal(shape, np.float32)}


def assert_like_the_file(proto, result):
    expected = Evaluator(open_model(proto)).run(inputs_of(proto), ["y"])["y"]
    np.testing.assert_allclose(result, expected, 0, 1e-5 * np.abs(expected).max(), strict=True)
