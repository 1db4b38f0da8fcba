"""What has no backward pass raises an error that names the workload and the stage."""

import pytest

import tunecli
from tunecli import ops, te
from tunecli.errors import GradientError


def scatter_that_multiplies():
    X, U, at = te.placeholder((4,)), te.placeholder((6,)), te.placeholder((6,), "int32")
    return [X, U, at, ops.scatter(X, at, U, mode="mul")]


def ranges(ends):
    def segments():
        X, at = te.placeholder((9,), name="X"), te.placeholder((8,), "int32", name="at")

        def element(i):
            k = te.reduce_axis(ends(at, i), name="k")
            return te.sum(X[k], axis=k)

        return [X, at, te.compute((4,), element, name="Y")]

    return segments


def recurrence(earlier):
    def steps():
        X, state, at = (te.placeholder((5, 3), x) for x in ("float32", "float32", "int32"))
        update = te.compute(X.shape, lambda t, j: earlier(state, at, t, j) * X[t, j], name="step")
        return [X, at, te.scan(X[:1], update, state, name="H")]

    return steps


def typed(of_input, of_output):
    def converted():
        X = te.placeholder((4,), of_input, name="X")
        return [X, X.astype(of_output)]

    return converted


FROM_DATA = "segments: Y has no gradient: the range of k comes from data"


@pytest.mark.parametrize(
    ("workload", "wrt", "message"),
    [
        (scatter_that_multiplies, None, "multiplies: scatter has no gradient"),
        (ranges(lambda at, i: (at[2 * i], at[2 * i + 1])), None, FROM_DATA),
        (ranges(lambda at, i: (at[i], at[i + 2])), None, FROM_DATA),
        (ranges(lambda at, i: (at[i // 2], at[i // 2 + 1])), None, FROM_DATA),
        (recurrence(lambda h, at, t, j: h[0, j]), None, "H has no gradient: step reads a state"),
        (recurrence(lambda h, at, t, j: h[t - 1, at[t, j]]), None, "H has no gradient: .* scatter"),
        (typed("int32", "float32"), None, "converted: there is no float input"),
        (typed("float32", "int32"), None, "converted: there is no float output"),
        (typed("int32", "float32"), "X", "X is int32, and only floats have gradients"),
        (typed("float32", "float64"), "W", "no input named 'W'; the inputs are X"),
        (typed("float32", "float64"), [], "wrt= names no input"),
        ("model.onnx", None, "a model has no backward pass"),
    ],
)
def test_refusal(workload, wrt, message):
    with pytest.raises(GradientError, match=message):
        tunecli.backward(workload, wrt).define()
