import random
from dataclasses import replace

import pytest

from random_programs import random_dag, random_steps
from support import CPU, ROOT, matmul, mismatch
from tunecli import ops, te
from tunecli.choices import Chooser, every_outcome
from tunecli.dag.tensor import dag_of
from tunecli.frontend.loader import load_workloads
from tunecli.records.record import Candidate
from tunecli.records.steps import is_hint, steps_of
from tunecli.schedule.bounds import infer_bounds
from tunecli.search.cpu.space import CpuSpace

WORKLOADS = [w for file in sorted(ROOT.glob("workloads/*.py")) for w in load_workloads(str(file))]


def samples(dag, count, cpu=CPU):
    rng = random.Random(0)
    return [CpuSpace(dag, cpu).derive(Chooser({}, rng)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(30))
def test_sketches_of_random_graphs_are_right(seed):
    dag = random_dag(random.Random(seed))
    (schedule,) = samples(dag, 1)
    assert CpuSpace(dag, CPU).describe(schedule).seconds > 0
    assert mismatch(dag, steps_of(schedule.state), schedule.layout) is None


def test_any_legal_schedule_can_be_described():
    rng = random.Random(0)
    for _ in range(80):
        space = CpuSpace(dag := random_dag(rng), CPU)
        assert space.describe(space.replay(Candidate(random_steps(rng, dag, 14)))).seconds > 0


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_footprints_equal_inferred_bounds(workload):
    for schedule in samples(workload.define().dag, 25):
        for stage, bounds in infer_bounds(schedule.state).items():
            assert schedule.footprints.nest(stage).box == [side.extent for side in bounds.box]


def test_every_rule_is_in_the_space():
    X = te.placeholder((2048, 2048), name="X")
    dags = [dag_of(matmul(256, 256, 256)), dag_of([X, ops.softmax(X)]), dag_of([X, ops.sum(X * X)])]
    steps = [step for dag in dags for s in samples(dag, 40) for step in steps_of(s.state)]
    assert {"CI", "CA", "CHR", "CHW", "RF", "SP", "RE", "FU", "AN"} <= {step[0] for step in steps}
    hints = {step[3] for step in steps if step[0] == "PR"}
    assert hints >= {"tunecli.pack", "tunecli.lanes", "tunecli.prefetch"}


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (32, 16), (64, 32), (16, 32)])
def test_tiles_fill_the_register_file_and_fit_it(vector_bytes, registers):
    cpu = replace(CPU, vector_bytes=vector_bytes, vector_registers=registers)
    chooser = Chooser()
    CpuSpace(dag_of(matmul(960, 960, 960)), cpu).derive(chooser)
    used = [
        int(rows) * int(columns) * 4 // vector_bytes
        for rows, columns in (shape.split("x") for shape in chooser.domains["C tile"])
    ]
    assert 0.7 * registers <= max(used) < registers


def test_hints_come_after_all_standard_steps():
    for schedule in samples(WORKLOADS[0].define().dag, 30):
        hints = [is_hint(step) for step in steps_of(schedule.state)]
        assert hints == sorted(hints)


def test_enumeration_follows_dependent_domains():
    def derive(chooser):
        size = chooser.pick("size", {1: 1, 2: 1, 3: 5})
        return size, chooser.pick("part", dict.fromkeys(range(size), 1))

    outcomes = [outcome for outcome, _ in every_outcome(derive)]
    assert sorted(outcomes) == [(size, part) for size in (1, 2, 3) for part in range(size)]
