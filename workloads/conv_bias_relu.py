"""Several stages, padding by a condition, and weights that the kernel may store as it likes."""

from tunecli import te, workload


@workload
def conv_bias_relu(size=56, ic=64, oc=64):
    X = te.placeholder((size, size, ic), name="X")
    W = te.placeholder((3, 3, ic, oc), name="W")
    bias = te.placeholder((oc,), name="bias")

    def padded(y, x, c):
        inside = te.all(y >= 1, y <= size, x >= 1, x <= size)
        return te.if_then_else(inside, X[y - 1, x - 1, c], 0.0)

    P = te.compute((size + 2, size + 2, ic), padded, name="P")
    ry, rx, rc = (te.reduce_axis((0, n), name) for n, name in ((3, "ry"), (3, "rx"), (ic, "rc")))
    Y = te.compute(
        (size, size, oc),
        lambda y, x, o: te.sum(P[y + ry, x + rx, rc] * W[ry, rx, rc, o], axis=[ry, rx, rc]),
        name="Y",
        attrs={"layout_free_placeholders": [W]},
    )
    out = te.compute(Y.shape, lambda y, x, o: te.max(Y[y, x, o] + bias[o], 0.0), name="out")
    return [X, W, bias, out]
