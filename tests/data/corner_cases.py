"""Small workloads at the edges of the language and of the sketches, written as for TVM.

`case` gives each its numpy formula, which takes float64 or int64, and any special inputs.
"""

import numpy as np
from tvm import auto_scheduler, te, topi

FORMULAS, INPUTS = {}, {}


def case(formula, *inputs):
    def register(function):
        FORMULAS[function.__name__], INPUTS[function.__name__] = formula, inputs
        return auto_scheduler.register_workload(function)

    return register


def mapped(function, *dtypes, n=6):
    inputs = [te.placeholder((n,), dtype) for dtype in dtypes]
    return [*inputs, te.compute((n,), lambda i: function(*(x[i] for x in inputs)))]


def weighted(X, W, dtype="float32"):
    r = te.reduce_axis((0, X.shape[1]))
    return te.compute(
        (X.shape[0], W.shape[0]),
        lambda *at: te.sum(X[at[0], r].astype(dtype) * W[at[1], r].astype(dtype), axis=r),
        attrs={"layout_free_placeholders": [W]},
    )


def product(m, k, n, dtype="float32", wide="float32"):
    X, W = te.placeholder((m, k), dtype), te.placeholder((n, k), dtype)
    return [X, W, weighted(X, W, wide)]


def times_transposed(x, w):
    return x @ w.T


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@case(times_transposed)
def product_of_single_elements():
    return product(1, 1, 1)


@case(times_transposed)
def product_of_primes():
    return product(11, 13, 19)


@case(times_transposed, np.full((5, 32), -128), np.resize([-128, -128, 127], (9, 32)))
def product_of_extreme_bytes():
    return product(5, 32, 9, "int8", "int32")


@case(times_transposed)
def product_of_halves():
    return product(3, 40, 9, "float16", "float16")


@case(lambda x: x @ x.T)
def weight_on_both_sides():
    X = te.placeholder((9, 8))
    return [X, weighted(X, X)]


@case(lambda x, v, w: x @ v.T @ w.T)
def stages_and_axes_of_one_name():
    X, V, W = (te.placeholder(shape) for shape in [(8, 16), (24, 16), (16, 24)])
    return [X, V, W, weighted(weighted(X, V), W)]


@case(lambda x: (x.min(axis=0), x.sum(axis=1)), np.arange(1, 36).reshape(5, 7))
def two_outputs_with_fewer_terms_than_a_warp():
    X = te.placeholder((5, 7))
    return [X, topi.min(X, axis=0), topi.sum(X, axis=1)]


@case(lambda x, floor: np.maximum(x, floor).sum())
def from_a_scalar_to_a_scalar():
    X, floor, r = te.placeholder((9,)), te.placeholder(()), te.reduce_axis((0, 9))
    return [X, floor, te.compute((), lambda: te.sum(te.max(X[r], floor()), axis=r))]


@case(lambda x: x.argmin(axis=1), np.arange(3 * 37).reshape(3, 37) % 5)
def first_of_equal_minima():
    X = te.placeholder((3, 37))
    return [X, topi.argmin(X, axis=1)]


@case(lambda x: x[3:] - x[:-3])
def halves_at_an_odd_offset():
    X = te.placeholder((11,), "float16")
    return [X, te.compute((8,), lambda i: X[i + 3] - X[i])]


@case(lambda table, rows: table[rows].sum(axis=1))
def indices_from_data():
    table, rows, r = te.placeholder((7, 8)), te.placeholder((5, 3), "int32"), te.reduce_axis((0, 3))
    return [table, rows, te.compute((5, 8), lambda i, j: te.sum(table[rows[i, r], j], axis=r))]


@case(lambda x, w: (x.reshape(5, 3, 1, 2) * w.reshape(3, 4, 2)).sum(axis=3).reshape(5, 12))
def channels_in_groups():
    X, W, r = te.placeholder((5, 6)), te.placeholder((12, 2)), te.reduce_axis((0, 2))
    return [X, W, te.compute((5, 12), lambda i, j: te.sum(X[i, j // 4 * 2 + r] * W[j, r], axis=r))]


@case(lambda x: softmax(0.7 * x), np.arange(-9, 9).reshape(2, 9) * 1.2345e9)
def softmax_of_huge_scaled_values():
    X = te.placeholder((2, 9))
    return [X, topi.nn.softmax(X * 0.7)]


@case(lambda x: np.full((2, 8), 1 / 8), -np.ones((2, 8)))
def softmax_of_halves_that_are_all_masked():
    X = te.placeholder((2, 8), "float16")
    masked = te.compute(X.shape, lambda i, j: te.if_then_else(X[i, j] > 0, X[i, j], -1e8))
    return [X, topi.nn.softmax(masked)]


@case(lambda x, gain, bias: (x - 4096) / np.sqrt(1 + 1e-5), [[4095, 4097] * 8], [1] * 16, [0] * 16)
def variance_far_from_zero():
    X, gain, bias = (te.placeholder(shape) for shape in [(1, 16), (16,), (16,)])
    return [X, gain, bias, topi.nn.layer_norm(X, gain, bias, axis=(1,))]


@case(lambda x: x / 1e5, np.arange(1, 7) * 500)
def half_divided_by_a_number_beyond_its_range():
    return mapped(lambda x: (x / 1e5).astype("float16"), "float16")


@case(lambda x: x + np.where(x < 0, 0.3, 0.7))
def python_floats_that_meet_a_double_late():
    return mapped(lambda x: x + te.if_then_else(x < 0, 0.3, 0.7), "float64")


@case(lambda a, b: (a < b).astype("int64"), [-3, -1, 0, 1, 2, 100], [2] * 6)
def signed_against_unsigned():
    return mapped(lambda a, b: (a < b).astype("int32"), "int8", "uint32")


@case(lambda x: np.trunc(x / 4), [-9, -8, -1, 0, 5, 8])
def truncating_division():
    return mapped(lambda x: te.truncdiv(x, 4), "int32")


@case(np.mod, [3e9, -5.25, 5.25, 1, 0.5, 77777.7], [7, 2, -2, 0.3, 1, 3.14])
def remainder_of_floats():
    return mapped(lambda a, b: a % b, "float32", "float32")


@case(lambda x: np.sin(x) + np.cos(x), [0, -1, 100, 1571, 3000.5, -4000])
def large_angles():
    return mapped(lambda x: te.sin(x) + te.cos(x), "float32")


@case(lambda x: x[:, None] >> np.arange(0, 32, 8) & 255, [0xFEDCBA98, 0x80000001])
def unsigned_word_shifted_by_an_index():
    X = te.placeholder((2,), "uint32")
    return [X, te.compute((2, 4), lambda i, j: (X[i] >> 8 * j) & 255)]


@case(lambda x: np.trunc(x.mean(axis=(2, 3), keepdims=True)), [[[[-1, -2], [-3, -1]]]])
def mean_of_negative_integers():
    X = te.placeholder((1, 1, 2, 2), "int32")
    return [X, topi.nn.pool2d(X, (2, 2), (1, 1), (1, 1), (0, 0, 0, 0), "avg")]
