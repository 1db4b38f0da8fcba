"""The workloads of the logs beside this file. Editing a definition would make it another task."""

from tunecli import get_config, te, template, workload


@workload
def linear_relu(m=12, k=32, n=24):
    X, W = te.placeholder((m, k), name="X"), te.placeholder((n, k), name="W")
    r = te.reduce_axis((0, k), name="r")
    Y = te.compute(
        (m, n),
        lambda i, j: te.sum(X[i, r] * W[j, r], axis=r),
        name="Y",
        attrs={"layout_free_placeholders": [W]},
    )
    return [X, W, te.compute((m, n), lambda i, j: te.max(Y[i, j], 0), name="Z")]


@workload
def byte_product(m=24, k=64, n=48):
    X, W = te.placeholder((m, k), "int8", name="X"), te.placeholder((k, n), "int8", name="W")
    r = te.reduce_axis((0, k), name="r")

    def element(i, j):
        return te.sum(X[i, r].astype("int32") * W[r, j].astype("int32"), axis=r)

    return [X, W, te.compute((m, n), element, name="Y")]


@workload
def unit_rows(m=520, n=512):
    X = te.placeholder((m, n), name="X")
    r = te.reduce_axis((0, n), name="r")
    E = te.compute((m, n), lambda i, j: te.exp(X[i, j]), name="E")
    S = te.compute((m,), lambda i: te.sum(E[i, r], axis=r), name="S")
    return [X, te.compute((m, n), lambda i, j: E[i, j] / S[i], name="Y")]


@workload
def product(m=64, k=64, n=64):
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    return [A, B, te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")]


@template(reference=lambda x: (x * x).sum(axis=1))
def sums_of_squares(m=12, n=32):
    """Groups of 5 leave two columns out, so that value of the knob is a wrong answer."""
    cfg = get_config()
    cfg.define_knob("group", [8, 4, 5])
    group = cfg["group"].val
    X = te.placeholder((m, n), name="X")
    g, v = te.reduce_axis((0, n // group), name="g"), te.reduce_axis((0, group), name="v")
    P = te.compute(
        (m, group),
        lambda i, j: te.sum(X[i, g * group + j] * X[i, g * group + j], axis=g),
        name="P",
    )
    Y = te.compute((m,), lambda i: te.sum(P[i, v], axis=v), name="Y")

    s = te.create_schedule(Y.op)
    cfg.define_split("rows", m, "candidate", candidate=[[-1, 5], [-1, 2]])
    outer, _ = cfg["rows"].apply(s, Y, Y.op.axis[0])
    s[P].compute_at(s[Y], outer)
    s[P].vectorize(P.op.axis[1])
    return s, [X, Y]
