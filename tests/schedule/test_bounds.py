import random
from math import prod

import pytest

from random_programs import random_dag, random_steps
from support import matmul
from tunecli import te
from tunecli.dag.analysis import accesses
from tunecli.dag.tensor import dag_of
from tunecli.ir.index import Index
from tunecli.records.steps import replay
from tunecli.schedule.bounds import infer_bounds
from tunecli.schedule.printer import format_loops


@pytest.mark.parametrize("seed", range(4))
def test_boxes_cover_every_access(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(25):
        dag = random_dag(rng)
        bounds = infer_bounds(replay(dag, random_steps(rng, dag, 16)))
        boxes = {tensor: b.box for b in bounds.values() for tensor in b.op.outputs}
        for stage, own in bounds.items():
            counters = [bounds[at.stage].counters[at.loop] for at in stage.nest()]
            for _ in range(min(30, prod(counter.extent for counter in counters))):
                point = {
                    c: Index.of(rng.choice((0, c.high, rng.randint(0, c.high)))) for c in counters
                }
                if any(guard.substitute(point).offset >= 0 for guard in own.guards):
                    continue
                axes = {axis: value.substitute(point) for axis, value in own.axes.items()}
                for access in accesses(own.op):
                    sides = zip(access.indices, boxes.get(access.buffer, ()), access.buffer.shape)
                    for index, side, size in sides:
                        at = index.substitute(axes).offset if index else rng.randrange(size)
                        start = side.start.substitute(point).offset
                        assert not 0 <= at < size or start <= at < start + side.extent
                        checked += 1
    assert checked > 300


def test_a_stencil_computes_a_tile_with_its_halo():
    X = te.placeholder((34,), name="X")
    B = te.compute((34,), lambda i: X[i] * 2, name="B")
    C = te.compute((32,), lambda i: B[i] + B[i + 2], name="C")
    state = replay(dag_of([X, C]), [["SP", 2, 0, 32, [8], 1], ["CA", 1, 2, 0], ["AN", 2, 1, 2]])
    assert format_loops(state).splitlines() == [
        "for i.0 in range(4):",
        "  for i in range(10):",
        "    B[i] = X[i] * 2",
        "  vectorize for i.1 in range(8):",
        "    C[i] = B[i] + B[i + 2]",
    ]


def test_a_tile_that_does_not_divide_rounds_up():
    state = replay(dag_of(matmul(10, 1, 1)), [["SP", 2, 0, 10, [4], 1]])
    assert "for i.0 in range(3):" in format_loops(state)
