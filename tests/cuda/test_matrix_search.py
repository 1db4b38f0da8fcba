import random
from math import inf

import pytest

from matrix_schedules import A100, attention, convolution, gpu, product, steps_for
from support import module
from tunecli.choices import Chooser
from tunecli.dag.serial import dag_to_json
from tunecli.errors import CheckError
from tunecli.measure.cuda.assembler import spilled_bytes
from tunecli.measure.cuda.builder import EmulationBuilder
from tunecli.measure.cuda.emulation import EmulationRunner
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.record import Candidate
from tunecli.reference.case import make_case
from tunecli.search.cuda.estimate import kernel_works
from tunecli.search.cuda.space import GpuSpace
from tunecli.search.evolution import Evolution

GRAPHS = {
    "square": product(2048, 2048, 2048),
    "ragged": product(777, 520, 1001, "bfloat16"),
    "bytes": product(1024, 1024, 1024, "int8"),
    "long": product(64, 64, 16384),
    "convolution": convolution("NHWC", 8, 28, 128, 128),
    "attention": attention(32, 512, 64),
}


def best_of(dag, target, count=40):
    space, rng = GpuSpace(dag, target), random.Random(0)
    schedules = [space.derive(Chooser({}, rng)) for _ in range(count)]
    return min(schedules, key=lambda schedule: space.describe(schedule).seconds)


@pytest.mark.parametrize(("name", "arch"), list(zip(GRAPHS, (80, 86, 89, 90, 120, 80))))
def test_the_estimate_prefers_tensor_cores_that_do_not_spill(name, arch):
    dag, target = GRAPHS[name], gpu(f"-arch=sm_{arch}")
    binary = module(dag, best_of(dag, target).candidate({}).steps, target=target).compiled()
    assert "mma.sync" in binary.ptx and not spilled_bytes(binary.ptx, target)
    assert len(binary.launches) == {"long": 2, "attention": 1}.get(name, len(binary.launches))


def shortlisted_tiles(dag, count):
    evolution = Evolution(GpuSpace(dag, A100), seed=0)
    evolution.evolve_until_stale(inf)
    hints = (step[3] for x in evolution.best(count) for step in x.steps if step[0] == "PR")
    return [tuple(map(int, x.split("$")[1:])) for x in hints if "matrix_tiles" in x]


def test_a_shortlist_has_different_tiles_and_its_first_is_not_held_to_short_code():
    tiles = shortlisted_tiles(product(4096, 4096, 4096, "float32"), 3)
    assert len({each[:5] for each in tiles}) == 3
    _, _, terms, warp_rows, warp_columns, *_ = tiles[0]
    assert terms * warp_rows * warp_columns // 32 >= 2048


@pytest.mark.parametrize("options", ["-max_shared_memory_per_block=4096", "-max_num_threads=32"])
def test_tiles_keep_to_a_devices_limits(options):
    target, rng = gpu(f"-arch=sm_80 {options}"), random.Random(0)
    space = GpuSpace(GRAPHS["square"], target)
    schedules = [space.derive(Chooser({}, rng)) for _ in range(20)]
    assert all(space.describe(schedule).seconds > 0 for schedule in schedules)
    assert any("matrix_tiles" in str(schedule.candidate({}).steps) for schedule in schedules)


def work_of(dag, tiles):
    schedule = GpuSpace(dag, A100).replay(Candidate(steps_for(dag, tiles)))
    ((_, work),) = kernel_works(schedule.footprints, A100)
    return work


def test_the_counts_are_those_of_the_kernel():
    dag, tiles = GRAPHS["square"], (128, 64, 32, 64, 32, 3, 8)
    binary, work = module(dag, steps_for(dag, tiles), target=A100).compiled(), work_of(dag, tiles)
    (launch,) = binary.launches
    assert (work.blocks, work.threads) == (launch.grid[0], launch.block[0])
    assert work.shared_bytes == launch.shared_bytes
    assert work.tensor_instructions == binary.ptx.count("mma.sync") * 2048 / 32
    assert work.tensor_multiply_adds * work.blocks * work.threads / 32 == 2048**3


def test_the_estimate_knows_that_a_causal_mask_skips_steps():
    tiles = (64, 64, 64, 16, 64, 2, 1)
    whole, causal = (work_of(attention(32, 512, 64, causal=x), tiles) for x in (False, True))
    assert causal.tensor_instructions / whole.tensor_instructions == (1 + 8) / 2 / 8


def test_a_sample_of_blocks_has_the_last_tile_and_must_write_all_of_its_own():
    dag, tiles = product(16 * 7 - 3, 16 * 9, 16), (16, 16, 16, 16, 16, 2, 4)
    steps = steps_for(dag, tiles)
    built = EmulationBuilder(dag_to_json(dag), A100, False, effort=1).build(Candidate(steps))
    (required,), (blocks,) = built.samples[()].required, built.samples[()].blocks
    assert len(blocks) == 2 and required[0, 0] and required[-1, -1]
    assert required.sum() == (16 + 13) * 16
    runner = EmulationRunner([make_case(dag, arithmetic=arithmetic_of(steps))])
    assert runner.check(built).blocks == (2, 72)
    blocks.pop()
    with pytest.raises(CheckError):
        runner.check(built)
