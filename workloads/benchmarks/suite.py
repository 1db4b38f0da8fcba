"""The workloads that the benchmarks set against libraries and compilers."""

from tunecli import ops, te, workload


def _weighted(shape, weights, term, terms, name="Y"):
    """The sum of `term(*indices, *terms)`. The kernel may keep `weights` in any order."""
    axes = [te.reduce_axis((0, extent), name) for name, extent in terms.items()]
    attrs = {"layout_free_placeholders": weights}
    return te.compute(shape, lambda *at: te.sum(term(*at, *axes), axis=axes), name, attrs=attrs)


@workload
def matmul(m=1024, k=1024, n=1024):
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [A, B, _weighted((m, n), [], lambda i, j, r: A[i, r] * B[r, j], {"r": k}, "C")]


@workload
def matmul_prime(size=509):
    return matmul(size, size, size)


@workload
def matmul_small(m=48, k=64, n=80):
    return matmul(m, k, n)


@workload
def dense(m=1, k=512, n=1000):
    X, W = te.placeholder((m, k), name="X"), te.placeholder((n, k), name="W")
    return [X, W, _weighted((m, n), [W], lambda i, j, r: X[i, r] * W[j, r], {"r": k})]


@workload
def dense_gelu(m=128, k=768, n=3072):
    X, W, Y = dense(m, k, n)
    bias = te.placeholder((n,), name="bias")
    return [X, W, bias, ops.gelu(Y + bias)]


@workload
def conv1x1(n=32, ic=64, oc=128, size=32):
    X, W = te.placeholder((n, ic, size, size), name="X"), te.placeholder((oc, ic), name="W")
    shape = (n, oc, size, size)
    return [X, W, _weighted(shape, [W], lambda b, o, y, x, c: X[b, c, y, x] * W[o, c], {"c": ic})]


@workload
def conv3x3_nhwc(size=56, ic=64, oc=64):
    X, W = te.placeholder((1, size, size, ic), name="X"), te.placeholder((3, 3, ic, oc), name="W")
    bias, P = te.placeholder((oc,), name="bias"), ops.pad(X, (0, 1, 1, 0))

    def term(b, y, x, o, dy, dx, c):
        return P[b, y + dy, x + dx, c] * W[dy, dx, c, o]

    Y = _weighted((1, size, size, oc), [W], term, {"dy": 3, "dx": 3, "c": ic})
    return [X, W, bias, ops.relu(Y + bias)]


@workload
def conv7x7_nchw(size=224, ic=3, oc=64):
    X, W = te.placeholder((1, ic, size, size), name="X"), te.placeholder((oc, ic, 7, 7), name="W")
    P, half = ops.pad(X, (0, 0, 3, 3)), (size + 1) // 2

    def term(b, o, y, x, c, dy, dx):
        return P[b, c, 2 * y + dy, 2 * x + dx] * W[o, c, dy, dx]

    return [X, W, _weighted((1, oc, half, half), [W], term, {"c": ic, "dy": 7, "dx": 7})]


@workload
def depthwise_nhwc(size=56, channels=144):
    X = te.placeholder((1, size, size, channels), name="X")
    W, P = te.placeholder((3, 3, channels), name="W"), ops.pad(X, (0, 1, 1, 0))

    def term(b, y, x, c, dy, dx):
        return P[b, y + dy, x + dx, c] * W[dy, dx, c]

    return [X, W, _weighted(X.shape, [], term, {"dy": 3, "dx": 3})]


@workload
def softmax(m=1024, n=1024):
    X = te.placeholder((m, n), name="X")
    return [X, ops.softmax(X)]


@workload
def layer_norm(m=512, n=768):
    X = te.placeholder((m, n), name="X")
    gain, bias = te.placeholder((n,), name="gain"), te.placeholder((n,), name="bias")
    return [X, gain, bias, ops.layer_norm(X, gain, bias)]


@workload
def attention(heads=12, n=256, depth=64):
    Q, K, V = (te.placeholder((heads, n, depth), name=name) for name in "QKV")
    return [Q, K, V, ops.attention(Q, K, V)]


@workload
def frobenius(m=2048, n=2048):
    X = te.placeholder((m, n), name="X")
    squares = _weighted((), [], lambda i, j: X[i, j] * X[i, j], {"i": m, "j": n}, "squares")
    return [X, te.compute((), lambda: te.sqrt(squares()), name="norm")]


@workload
def blur(h=1536, w=2560):
    X = te.placeholder((h + 2, w + 2), name="X")
    third = 1 / 3
    T = te.compute((h + 2, w), lambda y, x: (X[y, x] + X[y, x + 1] + X[y, x + 2]) * third, "T")
    return [X, te.compute((h, w), lambda y, x: (T[y, x] + T[y + 1, x] + T[y + 2, x]) * third, "Y")]


@workload
def l1_distance(m=512, n=512, depth=256):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((n, depth), name="B")
    return [A, B, _weighted((m, n), [], lambda i, j, r: te.abs(A[i, r] - B[j, r]), {"r": depth})]


@workload
def dense_int8(m=512, k=1024, n=1024):
    X, W = te.placeholder((m, k), "uint8", name="X"), te.placeholder((n, k), "int8", name="W")

    def term(i, j, r):
        return X[i, r].astype("int32") * W[j, r].astype("int32")

    return [X, W, _weighted((m, n), [W], term, {"r": k})]
