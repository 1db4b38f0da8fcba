"""The search sees the boxes that lowering uses."""

import random

import pytest

from random_programs import random_dag, random_steps
from support import CPU, ROOT
from tunecli.choices import Chooser
from tunecli.frontend.loader import load_workloads
from tunecli.records.steps import replay
from tunecli.schedule.bounds import infer_bounds
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.cuda.space import GpuSpace
from tunecli.search.footprint import Footprints
from tunecli.target.gpu import typical_gpu

SUITE = load_workloads(str(ROOT / "workloads" / "benchmarks" / "suite.py"))


def assert_boxes_agree(footprints):
    for stage, bounds in infer_bounds(footprints.state).items():
        assert footprints.nest(stage).box == [side.extent for side in bounds.box], stage.name


def assert_sketches_agree(dag, rng):
    """With the footprints that the sketch made as it went, not with fresh ones."""
    for space in (CpuSpace(dag, CPU), GpuSpace(dag, typical_gpu(80))):
        assert_boxes_agree(space.derive(Chooser({}, rng)).footprints)


@pytest.mark.parametrize("workload", SUITE, ids=lambda workload: workload.name)
def test_on_the_suite(workload):
    dag, rng = workload.define().dag, random.Random(0)
    for _ in range(4):
        assert_sketches_agree(dag, rng)


def check_random(seed):
    rng = random.Random(seed)
    dag = random_dag(rng)
    assert_sketches_agree(dag, rng)
    assert_boxes_agree(Footprints(replay(dag, random_steps(rng, dag, 14, gpu=seed % 2))))


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_on_random_graphs_and_steps(first):
    for seed in range(first, first + 30):
        check_random(seed)
