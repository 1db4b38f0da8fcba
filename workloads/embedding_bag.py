"""Indices that come from data, and mixed types: sums of chosen rows of an int8 table."""

from tunecli import te, workload


@workload(reference=lambda table, rows, scale: table[rows].sum(axis=1) * scale)
def embedding_bag(bags=512, length=20, entries=10_000, width=128):
    table = te.placeholder((entries, width), "int8", name="table")
    rows = te.placeholder((bags, length), "int32", name="rows")
    scale = te.placeholder((), name="scale")
    k = te.reduce_axis((0, length), name="k")
    total = te.compute(
        (bags, width), lambda b, j: te.sum(table[rows[b, k], j].astype("int32"), axis=k), "total"
    )
    return [table, rows, scale, te.compute(total.shape, lambda b, j: total[b, j] * scale, "out")]
