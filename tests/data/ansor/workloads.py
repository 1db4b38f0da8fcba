"""Workloads in the form that TVM takes, for the records beside this file."""

from tvm import auto_scheduler, te


@auto_scheduler.register_workload
def product(m, k, n):
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    return [A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")]


@auto_scheduler.register_workload
def layer(m, k, n):
    X, W = te.placeholder((m, k), name="X"), te.placeholder((n, k), name="W")
    bias, r = te.placeholder((n,), name="bias"), te.reduce_axis((0, k), name="r")
    Y = te.compute(
        (m, n),
        lambda i, j: te.sum(X[i, r] * W[j, r], axis=r),
        name="Y",
        attrs={"layout_free_placeholders": [W]},
    )
    return [X, W, bias, te.compute((m, n), lambda i, j: te.max(Y[i, j] + bias[j], 0), name="Z")]


@auto_scheduler.register_workload
def row_norms(m, n):
    X, r = te.placeholder((m, n), name="X"), te.reduce_axis((0, n), name="r")
    S = te.compute((m,), lambda i: te.sum(X[i, r] * X[i, r], axis=r), name="S")
    return [X, te.compute((m,), lambda i: te.sqrt(S[i]), name="N")]


@auto_scheduler.register_workload
def filtered(m, n):
    X, taps = te.placeholder((m, n), name="X"), te.placeholder((3,), name="taps")
    P = te.compute(
        (m, n + 2), lambda i, j: te.if_then_else(te.all(j >= 1, j <= n), X[i, j - 1], 0), name="P"
    )
    r = te.reduce_axis((0, 3), name="r")
    Y = te.compute((m, n), lambda i, j: te.sum(P[i, j + r] * taps[r], axis=r), name="Y")
    return [X, taps, Y]
