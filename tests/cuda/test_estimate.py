"""The GPU estimate: what it counts in a schedule, and how each cause changes the time."""

import random
from dataclasses import replace

import numpy as np
import pytest

from support import gpu_binary, matmul
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.measure.cuda.assembler import assemble, linker
from tunecli.records.record import Candidate
from tunecli.records.steps import steps_of
from tunecli.search.cuda.addresses import global_cost, shared_wavefronts
from tunecli.search.cuda.estimate import kernel_works
from tunecli.search.cuda.rates import LAUNCH_SECONDS, tensor_rate
from tunecli.search.cuda.space import GpuSpace
from tunecli.search.cuda.timing import kernel_timing, resident_blocks
from tunecli.search.cuda.work import KernelWork
from tunecli.search.space import replayed
from tunecli.target.gpu import typical_gpu

A100, V100 = typical_gpu(80), typical_gpu(70)
BLOCKS, THREADS = 5, 6
# One block on each multiprocessor.
ONE_WAVE = KernelWork(A100.multiprocessors, 128, float_instructions=100_000)


def cycles(work, **changes):
    return (kernel_timing(replace(work, **changes), A100).seconds - LAUNCH_SECONDS) * A100.hertz


def product(m, k, n, elements=4, threads=16, doubled="no", dtype="float32"):
    """The work and the schedule of a product in square tiles, on a GPU without tensor cores."""
    choices = {"C tiled": "yes", "C shares A": "yes", "C shares B": "yes"}
    choices |= {"C.local step of r": 16, "C.local double buffered": doubled}
    for axis in ("i_c", "j_c"):
        lengths = {"elements": elements, "threads": threads, "repeats": 1}
        choices |= {f"C.local {axis} {what}": length for what, length in lengths.items()}
    for tensor in "AB":
        choices |= {f"{tensor}.shared vector": 4, f"{tensor}.shared padding": 0}
    chooser = Chooser(choices | {"C parts": 1}, random.Random(0))
    schedule = GpuSpace(dag_of(matmul(m, k, n, dtype)), V100).derive(chooser)
    assert choices.items() <= chooser.made.items()
    ((_, work),) = kernel_works(schedule.footprints, V100)
    return work, schedule


@pytest.mark.parametrize(
    ("lanes", "width", "expected"),
    [
        (((4, 32),), 4, 1),
        (((0, 32),), 4, 1),  # A broadcast.
        (((8, 32),), 4, 2),
        (((128, 32),), 4, 32),  # A column of a tile.
        (((132, 32),), 4, 1),  # The same, padded.
        (((16, 32),), 16, 4),
        (((16, 8), (0, 4)), 16, 4),  # Quarter warps do not share what they read,
        (((0, 2), (16, 16)), 16, 2),  # but neighbouring threads do.
    ],
)
def test_bank_conflicts(lanes, width, expected):
    assert shared_wavefronts(lanes, width) == expected


@pytest.mark.parametrize(("step", "sectors"), [(0, 1), (4, 4), (8, 8), (4096, 32)])
def test_the_sectors_of_a_warp(step, sectors):
    assert global_cost(((step, 32),), 4)[1] == sectors


def test_a_tiled_product_is_counted_as_by_hand():
    work, _ = product(512, 256, 512)
    assert (work.blocks, work.threads, work.shared_bytes) == (64, 256, 2 * 64 * 16 * 4)
    assert work.float_instructions == 16 * 256
    assert (work.barriers, work.global_waits, work.prefetched_waits) == (32, 16, 0)
    assert work.global_instructions == 2 * 16 + 4  # All are vectors.
    assert work.read_sectors * 32 == 2 * 64 * 256 * 4
    assert work.written_sectors * 32 == 64 * 64 * 4
    assert (work.refetched_bytes, work.local_instructions) == (0, 0)


def test_double_buffering_trades_memory_for_waits():
    plain, doubled = (product(512, 256, 512, doubled=choice)[0] for choice in ("no", "yes"))
    assert doubled.shared_bytes == 2 * plain.shared_bytes and doubled.registers > plain.registers
    assert (doubled.barriers, doubled.global_waits, doubled.prefetched_waits) == (16, 1, 15)
    assert cycles(doubled) < cycles(plain)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_shared_memory_is_that_of_the_compiled_kernel(dtype):
    work, schedule = product(128, 64, 128, dtype=dtype)
    (launch,) = gpu_binary(schedule.state.dag, steps_of(schedule.state), 70).launches
    assert work.shared_bytes == launch.shared_bytes


def test_operands_come_from_dram_again_if_a_wave_of_blocks_outgrows_the_l2_cache():
    work, _ = product(4096, 4096, 4096)
    assert work.refetched_bytes > work.footprint_bytes
    assert cycles(work) > cycles(work, refetched_bytes=0)
    assert product(8192, 32, 8192)[0].refetched_bytes == 0


def test_a_long_sum_has_a_second_set_of_accumulators_which_may_spill():
    short, long = (product(256, k, 256)[0] for k in (4096, 8192))
    assert long.registers >= short.registers + 16
    small = replace(V100, thread_registers=160)
    schedules = (product(256, k, 256, elements=8)[1] for k in (4096, 8192))
    fitting, spilling = (next(kernel_works(each.footprints, small))[1] for each in schedules)
    assert fitting.local_bytes == 0
    assert spilling.registers == 160 and spilling.local_bytes > 0
    assert cycles(spilling) > 1.1 * cycles(spilling, local_instructions=0)


def test_a_stencil_loads_the_overlap_of_its_windows_once():
    X = te.placeholder((4098,), name="X")
    dag = dag_of([X, te.compute((4096,), lambda i: X[i] + X[i + 1] + X[i + 2])])
    steps = [["SP", 1, 0, 4096, [32, 8], 1], ["AN", 1, 0, BLOCKS], ["AN", 1, 1, THREADS]]
    ((_, work),) = kernel_works(replayed(dag, Candidate(steps)).footprints, A100)
    assert work.global_instructions == 10 + 8


@pytest.mark.skipif(not linker(), reason="nvJitLink is not installed")
def test_registers_are_near_the_assemblers_counts():
    X = te.placeholder((256, 2048), name="X")
    rows = {"T_softmax_norm caches rows": "yes", "T_softmax_norm row width": 64}
    schedules = [
        *(product(512, k, 512, *tile)[1] for k in (256, 8192) for tile in ((4, 16), (8, 8))),
        GpuSpace(dag_of([X, ops.softmax(X)]), A100).derive(Chooser(rows, random.Random(0))),
    ]
    ratios = []
    for schedule in schedules:
        ptx = gpu_binary(schedule.state.dag, steps_of(schedule.state)).ptx
        (count,) = assemble(ptx, 80).registers.values()
        ((_, work),) = kernel_works(schedule.footprints, A100)
        ratios.append(work.registers / count)
    assert np.abs(np.log(ratios)).max() < np.log(1.4), ratios


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 16),  # By threads.
        ({"threads": 32}, 32),
        ({"registers": 129}, 3),
        ({"shared_bytes": 60 << 10}, 2),
        ({"blocks": 200}, 2),
    ],
)
def test_occupancy(changes, expected):
    assert resident_blocks(replace(KernelWork(10**5, 128), **changes), A100) == expected


def test_one_block_more_than_a_wave_takes_another_wave():
    alone = replace(ONE_WAVE, shared_bytes=100 << 10)
    assert cycles(alone, blocks=50) == pytest.approx(cycles(alone), rel=0.01)
    assert cycles(alone, blocks=109) == pytest.approx(2 * cycles(alone), rel=0.01)
    in_pairs = replace(ONE_WAVE, shared_bytes=80 << 10)  # The third block is a wave by itself.
    assert cycles(in_pairs, blocks=217) > cycles(in_pairs, blocks=216) + 0.9 * cycles(alone)


def test_waits_are_hidden_by_other_blocks_or_by_prefetching():
    work = replace(ONE_WAVE, blocks=8 * 108, global_waits=500)
    crowded = {"shared_bytes": 100 << 10}
    assert cycles(work) < 1.1 * cycles(work, global_waits=0) < 0.8 * cycles(work, **crowded)
    hidden = cycles(work, global_waits=0, prefetched_waits=500, **crowded)
    assert hidden == cycles(work, global_waits=0, **crowded)


@pytest.mark.parametrize(
    ("arch", "operand_bytes", "tera_operations"),
    [(80, 2, 312), (80, 4, 156), (80, 1, 624), (89, 2, 165), (89, 1, 661), (120, 2, 210)],
)
def test_tensor_rates_are_those_of_the_data_sheets(arch, operand_bytes, tera_operations):
    gpu = typical_gpu(arch)
    peak = 2 * tensor_rate(gpu, operand_bytes) * gpu.multiprocessors * gpu.hertz
    assert peak == pytest.approx(tera_operations * 1e12, rel=0.01)


def test_only_geforce_cards_accumulate_at_half_rate():
    geforce = replace(typical_gpu(86), model="NVIDIA GeForce RTX 3090")
    assert tensor_rate(replace(geforce, model="NVIDIA RTX A6000"), 2) == 2 * tensor_rate(geforce, 2)


def test_tensor_work_takes_the_time_of_the_tensor_cores():
    work = KernelWork(108, 256, tensor_instructions=10**4, tensor_multiply_adds=2048 * 10**4)
    assert cycles(work) == pytest.approx(8 * 2048 * 10**4 / 1024, rel=0.02)
