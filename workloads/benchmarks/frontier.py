"""Harder workloads for the benchmarks: few bits, long attention, data movement and physics."""

from tunecli import ops, te, workload


@workload
def dense_bf16(m=256, k=1024, n=2048):
    X = te.placeholder((m, k), "bfloat16", name="X")
    W = te.placeholder((n, k), "bfloat16", name="W")
    return [X, W, ops.dense(X, W)]


@workload
def gemv_int4(k=4096, n=4096, group=32):
    """A byte has an even weight in its low half and the next in its high half. Each stands for 8
    less than its value, times the scale of its group."""
    X, codes = te.placeholder((1, k), name="X"), te.placeholder((n, k // 2), "uint8", name="codes")
    scales, r = te.placeholder((n, k // group), name="scales"), te.reduce_axis((0, k), "r")

    def element(i, j):
        code = codes[j, r // 2].astype("int32") >> 4 * (r % 2) & 0xF
        return te.sum(X[i, r] * ((code - 8).astype("float32") * scales[j, r // group]), axis=r)

    weights = {"layout_free_placeholders": [codes, scales]}
    return [X, codes, scales, te.compute((1, n), element, "Y", attrs=weights)]


@workload
def causal_attention(heads=4, n=2048, depth=64):
    Q, K, V = (te.placeholder((heads, n, depth), name=name) for name in "QKV")
    return [Q, K, V, ops.attention(Q, K, V, causal=True)]


@workload
def decode_attention(heads=32, shared_heads=8, length=2048, depth=128):
    """One new token. Several heads of queries share each head of keys and values."""
    Q = te.placeholder((heads, 1, depth), name="Q")
    K, V = (te.placeholder((shared_heads, length, depth), name=name) for name in "KV")
    keys, values = (
        te.compute(
            (heads, length, depth),
            lambda h, j, d, cache=cache: cache[h // (heads // shared_heads), j, d],
            f"{cache.name}_repeated",
        )
        for cache in (K, V)
    )
    return [Q, K, V, ops.attention(Q, keys, values)]


@workload
def conv3x3_nchw(channels=128, size=28):
    X = te.placeholder((1, channels, size, size), name="X")
    W = te.placeholder((channels, channels, 3, 3), name="W")
    return [X, W, ops.conv2d(X, W, padding=1)]


@workload
def transpose(m=1024, n=1024):
    X = te.placeholder((m, n), name="X")
    return [X, te.compute((n, m), lambda j, i: X[i, j], "Y")]


@workload
def to_planes(height=720, width=1280):
    """A picture of RGB bytes becomes three planes of floats from -1 to 1."""
    X = te.placeholder((height, width, 3), "uint8", name="X")

    def element(channel, y, x):
        return X[y, x, channel].astype("float32") * (2 / 255) - 1

    return [X, te.compute((3, height, width), element, "Y")]


@workload
def tiny_products(batch=4096, size=6):
    A, B = (te.placeholder((batch, size, size), name=name) for name in "AB")
    return [A, B, ops.matmul(A, B)]


@workload
def three_operands(size=256):
    """A product of three matrices, written as one sum over two axes."""
    A, B, C = (te.placeholder((size, size), name=name) for name in "ABC")
    k, m = (te.reduce_axis((0, size), name) for name in "km")
    D = te.compute(A.shape, lambda i, j: te.sum(A[i, k] * B[k, m] * C[m, j], axis=[k, m]), "D")
    return [A, B, C, D]


@workload
def gravity(bodies=2048, softening=0.01):
    """The acceleration of each body towards all the others."""
    place, mass = te.placeholder((bodies, 3), name="place"), te.placeholder((bodies,), name="mass")
    other = te.reduce_axis((0, bodies), "other")

    def acceleration(body, axis):
        x, y, z = (place[other, n] - place[body, n] for n in range(3))
        nearness = te.rsqrt(x * x + y * y + z * z + softening)
        offset = place[other, axis] - place[body, axis]
        return te.sum(mass[other] * offset * nearness * nearness * nearness, axis=other)

    return [place, mass, te.compute((bodies, 3), acceleration, "pull")]
