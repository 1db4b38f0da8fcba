"""Seeded generators of graphs that the CPU's rewrites and transposes apply to, and of rewrites."""

import json
from functools import reduce
from operator import mul

from random_programs import EXTENTS
from tunecli import ops, te
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.steps import replay
from tunecli.rewrites.contraction import contraction_of

FLOATS = ("float32",) * 4 + ("float64", "float16", "bfloat16")


def random_convolution(rng):
    rank, dtype = rng.choice((1, 2, 2, 2, 3)), rng.choice(FLOATS)
    groups, channels, filters = rng.choice((1, 1, 1, 2)), *rng.choices((1, 3, 8, 11), k=2)
    sizes = [rng.choice((3, 4, 6, 9) if rank < 3 else (3, 5)) for _ in range(rank)]
    taps = [rng.choice((3, 3, 3, 1)) for _ in range(rank - 1)] + [3]
    batch, letters = rng.choice((1, 1, 2)), "DHW"[-rank:]
    if rng.random() < 0.5:
        layout, shape = f"NC{letters}", (batch, groups * channels, *sizes)
        window = (groups * filters, channels, *taps)
    else:
        layout, shape = f"N{letters}C", (batch, *sizes, groups * channels)
        window = (*taps, channels, groups * filters)
    X, W = te.placeholder(shape, dtype, name="X"), te.placeholder(window, dtype, name="W")
    Y = ops.conv(X, W, padding=rng.randint(0, 1), groups=groups, layout=layout)
    return dag_of([X, W, rng.choice((Y, ops.relu(Y)))])


def random_contraction(rng):
    """A sum of two to four factors, of which some may be quantised, in groups or divisors."""
    dtype, inputs = rng.choice((*FLOATS, "int32")), []
    shape = [rng.choice(EXTENTS[:10]) for _ in range(rng.randint(0, 2))]
    extents = shape + rng.choices((3, 5, 8, 16), k=rng.randint(1, 2))
    summed = [te.reduce_axis((0, extent), "r") for extent in extents[len(shape) :]]

    def factor(axes):
        chosen = rng.sample(range(len(axes)), rng.randint(0, min(2, len(axes))))
        group, own = rng.choice((1, 1, 4)), rng.choice((dtype, dtype, "int8"))
        inputs.append(te.placeholder([-(-extents[n] // group) for n in chosen], own, name="X"))
        return inputs[-1](*(axes[n] // group for n in chosen)).astype(dtype)

    def element(*at):
        axes = [*at, *summed]
        term = reduce(mul, (factor(axes) for _ in range(rng.randint(2, 4))))
        is_divided = dtype != "int32" and rng.random() < 0.2
        return te.sum(term / (te.abs(factor(axes)) + 1) if is_divided else term, axis=summed)

    result = te.compute(shape, element, attrs={"layout_free_placeholders": inputs})
    if len(shape) == 2 and rng.random() < 0.4:
        inputs.append(te.placeholder((shape[1], rng.choice(EXTENTS)), dtype, name="X"))
        result = ops.matmul(result, inputs[-1])
    return dag_of([*inputs, result])


def random_masked_product(rng):
    m, k, n = (rng.choice(EXTENTS[3:]) for _ in range(3))
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r, shift = te.reduce_axis((0, k), "r"), rng.randint(-3, 3)
    mask = rng.choice(
        [
            lambda a, b: b <= a + shift,
            lambda a, b: 2 * b > a + shift,
            lambda a, b: te.all(b - a <= 3, a - b < 5),
        ]
    )
    terms = [
        lambda i, j: te.sum(te.if_then_else(mask(i, r), A[i, r], 0) * B[r, j], r),
        lambda i, j: te.sum(A[i, r] * te.if_then_else(mask(j, r), 0, B[r, j]), r),
        lambda i, j: te.max(te.if_then_else(mask(i, r), A[i, r] + B[r, j], -float("inf")), r),
        lambda i, j: te.sum(A[i, r] * B[r, j], r, where=mask(j, r)),
        lambda i, j: te.sum(A[i, r] * B[r, j], r),
    ]
    C = te.compute((m, n), rng.choice(terms), "C")
    kept = te.compute((m, n), lambda i, j: te.if_then_else(mask(i, j), C[i, j], 1))
    return dag_of([A, B, rng.choice((C, kept))])


def random_permutation(rng):
    dtype = rng.choice((*FLOATS, "uint8", "int16", "bool"))
    shape = [rng.choice((2, 3, 4, 6, 8, 16, 19, 32, 40)) for _ in range(rng.randint(2, 3))]
    X = te.placeholder(shape, dtype, name="X")
    moved = ops.transpose(X, rng.sample(range(len(shape)), len(shape)))
    return dag_of([X, rng.choice((moved, ops.cast(moved, "float32")))])


def random_rewritable(rng):
    kinds = random_convolution, random_contraction, random_masked_product, random_permutation
    return rng.choice(kinds)(rng)


def random_order(rng, factors):
    if len(factors) == 1 or rng.random() < 0.2:
        return factors
    cut = rng.randint(1, len(factors) - 1)
    first, second = (random_order(rng, part) for part in (factors[:cut], factors[cut:]))
    return [first, second] if rng.random() < 0.3 else [first, *factors[cut:]]


def any_rewrites(rng, dag, first=()):
    """`first`, and then for some stages a rewrite that applies, whether or not it gains."""
    steps = list(first)
    for stage in reversed(range(len(replay(dag, steps).stages))):
        state, depth = replay(dag, steps), rng.randint(0, 2)
        if stage >= len(state.stages):
            continue
        texts = [f"winograd${rng.choice((2, 4))}", "narrow_bounds"]
        texts.append(f"zero_point${rng.randint(0, 1)}${rng.choice(('int8', 'uint8'))}")
        if whole := contraction_of(state.operations, dag.outputs, stage, depth):
            order = random_order(rng, rng.sample(range(len(whole.factors)), len(whole.factors)))
            texts.append(f"contraction_order${depth}${json.dumps(order, separators=',:')}")
        for text in (text for text in texts if rng.random() < 0.7):
            try:
                replay(dag, [*steps, step := ["PR", stage, 0, f"tunecli.{text}"]])
            except ScheduleError:
                continue
            steps.append(step)
            break
    return steps
