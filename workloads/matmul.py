"""The smallest useful workload: inputs, an axis to sum over, and one formula."""

from tunecli import te, workload


@workload(reference=lambda a, b: a @ b)
def matmul(m=1024, k=1024, n=1024):
    A = te.placeholder((m, k), name="A")
    B = te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    return [A, B, C]
