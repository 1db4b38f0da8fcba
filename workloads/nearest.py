"""A reducer of one's own, and two outputs: each point's nearest centre, and how far it is."""

from tunecli import te, workload


def closer(a, b):
    keep = te.any(a[1] < b[1], te.all(a[1] == b[1], a[0] < b[0]))
    return te.if_then_else(keep, a[0], b[0]), te.if_then_else(keep, a[1], b[1])


argmin = te.comm_reducer(closer, lambda index, value: (te.max_value(index), te.max_value(value)))


@workload
def nearest(points=2048, centres=256, depth=32):
    X = te.placeholder((points, depth), name="X")
    C = te.placeholder((centres, depth), name="C")
    d = te.reduce_axis((0, depth), name="d")
    D = te.compute((points, centres), lambda i, j: te.sum((X[i, d] - C[j, d]) ** 2, axis=d), "D")
    j = te.reduce_axis((0, centres), name="j")
    index, distance = te.compute((points,), lambda i: argmin((j, D[i, j]), axis=j), name="nearest")
    return [X, C, index, distance]
