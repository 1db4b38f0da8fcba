"""A template: the schedule is written by hand, and the search fills in its numbers."""

from tunecli import get_config, te, template


@template(reference=lambda a, b: a @ b)
def tiled_matmul(m=512, k=512, n=512):
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")

    cfg = get_config()
    cfg.define_knob("rows", [4, 6, 2, 8])  # A tile need not divide.
    cfg.define_split("columns", n, "power2", num_outputs=3, filter=lambda x: 8 <= x.size[-1] <= 64)
    cfg.define_split("terms", k, filter=lambda x: x.size[-1] >= min(k, 64))
    cfg.define_knob("pack", [True, False])

    s = te.create_schedule(C.op)
    i, j = s[C].op.axis
    i_tiles, i_rows = s[C].split(i, cfg["rows"].val)
    j_blocks, j_tiles, j_lanes = cfg["columns"].apply(s, C, j)
    r_passes, r_terms = cfg["terms"].apply(s, C, r)
    s[C].reorder(j_blocks, r_passes, i_tiles, j_tiles, r_terms, i_rows, j_lanes)
    s[C].parallel(j_blocks)
    s[C].unroll(i_rows)
    s[C].vectorize(j_lanes)
    if cfg["pack"].val:
        panel = s.cache_read(B, "local", [C])
        s[panel].compute_at(s[C], r_passes)
        s[panel].vectorize(s[panel].op.axis[1])
        s[panel].pragma(s[panel].op.axis[0], "tunecli.pack")
    return s, [A, B, C]
