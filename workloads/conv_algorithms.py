"""A knob that changes the definition. It returns no schedule, so the search finds one for each."""

import numpy as np

from tunecli import get_config, ops, te, template


def expected(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1)
    )
    return np.einsum("yxcrs,rsco->yxo", windows, w, optimize=True)


@template(reference=expected)
def conv3x3(size=28, channels=128, filters=128):
    X = te.placeholder((size, size, channels), name="X")
    W = te.placeholder((3, 3, channels, filters), name="W")
    cfg = get_config()
    cfg.define_knob("algorithm", ["direct", "winograd"])
    return [X, W, (direct if cfg["algorithm"].val == "direct" else winograd)(X, W)]


def direct(X, W):
    P, shape = ops.pad(X, (1, 1, 0)), (*X.shape[:2], W.shape[3])
    r, s, c = (te.reduce_axis((0, extent), name) for extent, name in zip(W.shape, "rsc"))
    return te.compute(
        shape, lambda y, x, o: te.sum(P[y + r, x + s, c] * W[r, s, c, o], axis=[r, s, c]), name="Y"
    )


def winograd(X, W):
    """F(2x2, 3x3): each 2x2 tile of the result takes 16 products where the direct sum takes 36."""
    (size, _, channels), filters = X.shape, W.shape[3]
    tiles = (size + 1) // 2
    P = ops.pad(X, (1, 1, 0), (1 + size % 2, 1 + size % 2, 0))

    def data(n, d):
        return _nth(n, d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3))

    def weight(n, g):
        return _nth(n, g(0), (g(0) + g(2) + g(1)) * 0.5, (g(0) + g(2) - g(1)) * 0.5, g(2))

    def result(n, m):
        return _nth(n, m(0) + m(1) + m(2), m(1) - m(2) - m(3))

    # Each transform goes down the rows first, and then along the columns.
    rows = te.compute(
        (4, tiles, 2 * tiles + 2, channels),
        lambda a, y, x, c: data(a, lambda n: P[2 * y + n, x, c]),
        "rows",
    )
    V = te.compute(
        (4, 4, tiles * tiles, channels),
        lambda a, b, t, c: data(b, lambda n: rows[a, t // tiles, t % tiles * 2 + n, c]),
        "V",
    )
    G = te.compute(
        (4, 3, channels, filters), lambda a, s, c, o: weight(a, lambda n: W[n, s, c, o]), "G"
    )
    U = te.compute(
        (4, 4, channels, filters), lambda a, b, c, o: weight(b, lambda n: G[a, n, c, o]), "U"
    )
    c = te.reduce_axis((0, channels), "c")
    M = te.compute(
        (4, 4, tiles * tiles, filters),
        lambda a, b, t, o: te.sum(V[a, b, t, c] * U[a, b, c, o], c),
        "M",
    )
    halved = te.compute(
        (2, 4, tiles * tiles, filters),
        lambda a, b, t, o: result(a, lambda n: M[n, b, t, o]),
        "halved",
    )
    return te.compute(
        (size, size, filters),
        lambda y, x, o: result(x % 2, lambda n: halved[y % 2, n, y // 2 * tiles + x // 2, o]),
        "Y",
    )


def _nth(n, first, *others):
    return te.if_then_else(n == 0, first, _nth(n - 1, *others)) if others else first
