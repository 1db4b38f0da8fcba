"""The GPU's sketch and its estimate, on the project's own workloads."""

import random
from dataclasses import replace

import pytest

from support import ROOT, matmul, module
from tunecli import te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.frontend.loader import load_workloads
from tunecli.records.record import Candidate
from tunecli.records.steps import steps_of
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu

GPU = typical_gpu(80)
BLOCKS, THREADS = 5, 6


@pytest.mark.parametrize("file", ["workloads/benchmarks/suite.py", "tests/data/corner_cases.py"])
def test_candidates_keep_to_a_devices_limits(file):
    """Lowering refuses a schedule that breaks one."""
    rng, small = random.Random(1), replace(GPU, threads=96, shared_bytes=1024)
    for workload in load_workloads(str(ROOT / file)):
        schedule = GpuSpace(workload.define().dag, small).derive(Chooser({}, rng))
        assert module(schedule.state.dag, steps_of(schedule.state), target=small).programs


def estimate(tensors, steps):
    space = GpuSpace(dag_of(tensors), GPU)
    return space.describe(space.replay(Candidate(steps))).seconds


def test_the_estimate_knows_the_cost_of_scattered_accesses_and_of_idle_units():
    X = te.placeholder((1024, 1024))
    doubling = [X, X * 2]
    coalesced = estimate(doubling, [["AN", 1, 0, BLOCKS], ["AN", 1, 1, THREADS]])
    assert coalesced > 2 * X.bytes / 2e12  # No A100 moves more bytes a second.
    assert estimate(doubling, [["AN", 1, 1, BLOCKS], ["AN", 1, 0, THREADS]]) > 2 * coalesced
    assert estimate(doubling, [["AN", 1, 1, THREADS]]) > 10 * coalesced


def test_the_estimate_prefers_shared_tiles_for_a_large_product():
    tensors = matmul(1024, 1024, 1024)
    space = GpuSpace(dag_of(tensors), GPU)
    tiled = space.describe(space.derive(Chooser({"C tiled": "yes"}))).seconds
    assert 2 * tiled < estimate(tensors, [["AN", 2, 0, BLOCKS], ["AN", 2, 1, THREADS]])
