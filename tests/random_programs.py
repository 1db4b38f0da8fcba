"""Seeded generators of compute graphs and of legal steps on them."""

from math import prod

from tunecli import te
from tunecli.dag.operation import Compute
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.ir.index import length_at
from tunecli.records.steps import replay
from tunecli.schedule.bounds import infer_bounds

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 20, 35)
DTYPES = ("float32",) * 5 + ("float64", "float16", "bfloat16", "int32", "int8", "uint16", "int64")
# Functions that overflow, jump, cancel or have poles, which is where a tolerance goes wrong.
HARSH = (
    *(te.tanh, te.sin, te.cos, te.tan, te.atan, te.asinh, te.expm1, te.floor, te.sign),
    lambda x: (x.astype("float32") * 30000).astype("float16").astype(x.dtype) / 30000,
    lambda x: x.astype("bfloat16").astype(x.dtype),
    lambda x: te.if_then_else(x > 0, x, x * 0.01),
    lambda x: te.if_then_else(x > 0.3, x + 1, -x),
    lambda x: (x * 4).astype("int32").astype(x.dtype) / 4,
    lambda x: te.max(x, 0),
    lambda x: x % 0.7,
    lambda x: x // 0.3,
    lambda x: (x + 100) - 100.25,
    lambda x: te.log1p(te.abs(x)),
    lambda x: te.atan2(x, x * x - 1),
    lambda x: te.hypot(x, 0.5),
    lambda x: x * te.rsqrt(x * x + 1e-8),
)


def random_dag(rng, most_stages=4, functions=None, dtype=None):
    """`functions` are applied to float values, in place of a few mild ones."""
    dtype = dtype or rng.choice(DTYPES)
    inputs, tensors = [], []

    def new_input(shape, of=dtype):
        inputs.append(te.placeholder(shape, of, name="X"))
        return inputs[-1]

    def random_shape():
        return [rng.choice(EXTENTS) for _ in range(rng.choice((0, 1, 2, 2, 2, 3)))]

    def index(axes, size):
        """An index inside range(size), and the condition under which it is, if any."""
        if not axes:
            return rng.randrange(size), None
        (a, n), (b, m) = rng.choice(axes), rng.choice(axes)
        exact = [axis for axis, extent in axes if extent == size]
        if exact and rng.random() < 0.6:
            return rng.choice(exact), None
        if rng.random() < 0.08:
            return new_input((n,), "int32")[a], None
        value, low, high = rng.choice(
            [
                (a, 0, n - 1),
                (a + b, 0, n + m - 2),
                (2 * a + b - 1, -1, 2 * n + m - 4),
                (size - 1 - a, size - n, size - 1),
                (a // 3, 0, (n - 1) // 3),
                ((a + 2) % size, 0, size - 1),
                (a * b % size, 0, size - 1),
                (te.min(a + 1, size - 1), 0, size - 1),
                (a - 2, -2, n - 3),
            ]
        )
        return value, None if low >= 0 and high < size else te.all(value >= 0, value < size)

    def read(tensor, axes):
        at = [index(axes, size) for size in tensor.shape]
        value = tensor(*(i for i, _ in at)).astype(dtype)
        conditions = [condition for _, condition in at if condition is not None]
        return te.if_then_else(te.all(*conditions), value, 1).astype(dtype) if conditions else value

    def expression(axes):
        own = [extent for _, extent in rng.sample(axes, rng.randint(0, len(axes)))]
        value = read(tensors[-1] if tensors else new_input(own), axes)
        for _ in range(rng.randint(0, 2)):
            own = [extent for _, extent in rng.sample(axes, rng.randint(0, min(3, len(axes))))]
            other = read(
                rng.choice(tensors) if tensors and rng.random() < 0.5 else new_input(own), axes
            )
            value = rng.choice(
                [value + other, value * other, value * other, value - other, te.max(value, other)]
            )
        if "float" in dtype and rng.random() < (0.5 if functions else 0.2):
            value = rng.choice(functions or [te.tanh, te.abs, te.sigmoid])(value)
        return value

    argmax = te.comm_reducer(_keep_greater, lambda i, v: (te.max_value(i), te.min_value(v)))
    for _ in range(rng.randint(1, most_stages)):
        shape = list(tensors[-1].shape) if tensors and rng.random() < 0.5 else random_shape()
        sizes = [rng.choice(EXTENTS) for _ in range(rng.choice((0, 0, 1, 1, 2)))]
        reduced = [te.reduce_axis((0, size), name="r") for size in sizes]

        def body(*at, shape=shape, sizes=sizes, reduced=reduced):
            axes = list(zip([*at, *reduced], shape + sizes))
            value = expression(axes)
            if not reduced:
                return value
            if rng.random() < 0.15:
                return argmax((reduced[0].var, value), axis=reduced)
            where = reduced[0] <= rng.choice(axes)[0] + 1 if rng.random() < 0.2 else None
            return rng.choice([te.sum, te.sum, te.max, te.min])(value, axis=reduced, where=where)

        made = te.compute(shape, body, attrs={"layout_free_placeholders": inputs})
        tensors += made if isinstance(made, tuple) else [made]
    extra = [tensor for tensor in tensors[:-1] if rng.random() < 0.15]
    return dag_of([*inputs, *extra, tensors[-1]])


def random_dot_product(rng):
    """A product of narrow operands, each in one of the forms that an intrinsic may have to take."""
    m, n, k = rng.choice(EXTENTS), rng.choice((*EXTENTS, 24, 48)), rng.choice((2, 4, 12, 18, 32))
    r, is_float = te.reduce_axis((0, k), name="r"), rng.random() < 0.2

    def operand(name, rows):
        dtype = "bfloat16" if is_float else rng.choice(("int8", "uint8", "uint8", "int16"))
        X = te.placeholder((rows, k), dtype, name=name)

        def read(i, at=r):
            return X[i, at].astype("float32" if is_float else "int32")

        forms = [read, read, lambda i: te.if_then_else(r + i < k, read(i), 0)]
        forms += [lambda i: read(i) - 128, lambda i: read(i) * 3, lambda i: read(i, k - 1 - r)]
        if not is_float:
            forms += [lambda i: (read(i, r // 2) >> (r % 2 * 4) & 15) - 8, lambda i: read(i) * 300]
        return X, rng.choice(forms)

    (A, a), (B, b) = operand("A", m), operand("B", n)
    attrs = {"layout_free_placeholders": [B] if rng.random() < 0.5 else []}
    return dag_of([A, B, te.compute((m, n), lambda i, j: te.sum(a(i) * b(j), r), attrs=attrs)])


def _keep_greater(a, b):
    keep = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
    return te.if_then_else(keep, a[0], b[0]), te.if_then_else(keep, a[1], b[1])


def random_steps(rng, dag, count, gpu=False, first=()):
    steps = list(first)
    for _ in range(count):
        step = _propose(rng, replay(dag, steps), steps, gpu)
        try:
            infer_bounds(replay(dag, [*steps, step]))
        except ScheduleError:
            continue
        steps.append(step)
    return steps


def _propose(rng, state, steps, gpu):
    s = rng.choice([n for n, x in enumerate(state.stages) if isinstance(x.op, Compute)])
    stage = state.stages[s]
    count = len(stage.loops)
    loop = rng.randrange(max(count, 1))
    lengths = [rng.choice((1, 2, 3, 4, 6, 8, 16)) for _ in range(rng.randint(1, 3))]
    splits = [n for n, step in enumerate(steps) if step[0] == "SP"] or [0]
    readers = [x for x, op in state.programs().items() if set(stage.op.outputs) & set(op.inputs)]
    at = rng.choice(readers[0].nest() or [None]) if readers else None
    source = rng.randrange(len(state.stages))
    direct = [
        n
        for n, x in enumerate(state.stages)
        if set(state.stages[source].op.outputs) & set(x.op.inputs)
    ]
    weighted = [
        (5, ["SP", s, loop, 0, lengths, int(rng.random() < 0.8)]),
        (1, ["FSP", s, loop, rng.choice(splits), rng.randint(1, 2)]),
        (1, ["FFSP", s, loop, [rng.choice(splits)], 0, rng.randint(0, 1)]),
        (2, ["FU", s, list(range(loop, min(count, loop + rng.randint(1, 3))))]),
        (3, ["RE", s, rng.sample(range(count), count)]),
        (3, ["AN", s, loop, rng.choice((1, 2, 3, 3, 6))]),
        (4, ["AN", s, count - 1, 2]),
        (1, ["PR", s, 0, f"auto_unroll_max_step${rng.choice((0, 16, 64))}"]),
        (2, ["PR", s, 0, "tunecli.pack"]),
        (1, ["PR", s, 0, rng.choice(("tunecli.prefetch", "tunecli.widen"))]),
        (1, ["PR", s, 0, "tunecli.prefetch_panels"]),
        (1, ["PR", s, 0, "tunecli.stream" if state.is_output(stage) else "tunecli.precompute"]),
        (3, ["PR", s, count - 1, "tunecli.lanes"]),
        (1, ["PR", s, count - 1, "tunecli.tensorize$pmaddwd"]),
        (1, ["SA", s, loop, rng.choice((2, 8)), rng.randint(0, 3)]),
        (1, ["CI", s]),
        (0.3, ["CR", s]),
        (1.5, ["CHR", source, "local", direct[: rng.randint(1, 2)]]),
        (0.7, ["CHW", s, "local"]),
        (1.5, ["RF", s, loop, rng.randint(0, len(stage.op.axes))]),
    ]
    if gpu:
        weighted += [
            (9, ["AN", s, loop, rng.choice((4, 5, 5, 6, 6, 6, 6, 7, 8, 10))]),
            (2, ["CHR", source, "shared", direct[: rng.randint(1, 2)]]),
            (3, ["PR", s, 0, "tunecli.double_buffer"]),
        ]
    if at:
        weighted.append((6, ["CA", s, state.stages.index(at.stage), at.stage.loops.index(at.loop)]))
    return rng.choices([step for _, step in weighted], [weight for weight, _ in weighted])[0]


def iterations(dag, steps, values=()):
    bounds, sizes = infer_bounds(replay(dag, steps)), dict(zip(dag.sizes, values))
    nests = ([bounds[at.stage].counters[at.loop] for at in stage.nest()] for stage in bounds)
    return sum(prod(length_at(counter.length, sizes) for counter in nest) for nest in nests)
