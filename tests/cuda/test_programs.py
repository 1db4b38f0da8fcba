"""GPU programs, as PTX in the emulator, against numpy."""

import random
import re
from dataclasses import replace

import pytest

from random_programs import random_dag, random_steps
from support import (
    CORPUS,
    SHARED,
    corpus_records,
    emulated_mismatch,
    gpu_binary,
    matmul,
    module,
    needs_shared,
)
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.tensor import dag_of
from tunecli.errors import DeviceError, ScheduleError
from tunecli.frontend.loader import load_workloads
from tunecli.ir.visit import store_count
from tunecli.measure.cuda.assembler import linker, spilled_bytes
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu

GPU = typical_gpu(80)
ARCHS = (70, 75, 80, 86, 89, 90, 100, 120)
TILED = {"C in matrix tiles": "no", "C parts": 1, "C tiled": "yes"}
TILED |= {"C shares A": "yes", "C shares B": "yes"}
TILED |= {"C.local j_c elements": 4, "C.local j_c threads": 8, "C.local j_c repeats": 1}
TILED |= {"C.local i_c elements": 2, "C.local i_c threads": 8, "C.local step of r": 8}
TILED |= {"C.local double buffered": "no", "A.shared vector": 4, "B.shared vector": 4}
needs_assembler = pytest.mark.skipif(not linker(), reason="nvJitLink is not installed")


def sketched(dag, choices=None, rng=None, gpu=GPU):
    return steps_of(GpuSpace(dag, gpu).derive(Chooser(choices, rng)).state)


def check(dag, steps, case=None, arch=80, assemble=False):
    binary = gpu_binary(dag, steps, arch)
    assert emulated_mismatch(binary, case or make_case(dag)) is None
    if assemble:
        spilled_bytes(binary.ptx, typical_gpu(arch))
    return binary


@pytest.mark.parametrize("seed", range(30))
def test_random_steps_on_random_graphs(seed):
    rng, steps = random.Random(seed), None
    while steps is None:
        dag = random_dag(rng)
        steps = runnable(dag, random_steps(rng, dag, rng.randint(4, 24), gpu=True))
    check(dag, steps, arch=ARCHS[seed % len(ARCHS)])


def kernels_of(dag, steps):
    """Without the verifier, which `check` runs."""
    return build([KernelSpec(dag, Candidate(steps))], GPU).programs[0].functions


def runnable(dag, steps):
    """None for what breaks a limit, or has loops that are too long to emulate in a test."""
    try:
        kernels = kernels_of(dag, steps)
    except ScheduleError as error:
        assert "the limit" in str(error) or "fuses spatial and reduction" in str(error)
        return None
    return steps if is_short(kernels) else None


def is_short(kernels):
    return sum(store_count(kernel.body) for kernel in kernels) < 1400


@pytest.mark.parametrize("seed", range(100, 115))
def test_the_sketch_on_random_graphs(seed):
    rng = random.Random(seed)
    while True:
        dag = random_dag(rng)
        steps = sketched(dag, rng=rng)
        if is_short(kernels_of(dag, steps)):
            break
    check(dag, steps, arch=ARCHS[seed % len(ARCHS)], assemble=True)


@needs_shared
@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_tvms_schedules(folder, one_in):
    dag, records = corpus_records(folder, "cuda")
    case = make_case(dag)
    for record in one_in(18, records):
        check(dag, record.candidate.steps, case, assemble=True)


@needs_shared
def test_the_records_from_the_forum():
    (workload,) = load_workloads(str(SHARED / "ansor-corpus/softmax_1x10/workload.py"))
    records = list(LogReader(SHARED / "cases/pasted_from_a_forum.json"))
    assert len(records) == 3
    for record in records:
        check(workload.define((1, 10)).dag, record.candidate.steps, assemble=True)


@needs_shared
@pytest.mark.parametrize("file", ["suite/workloads.py", "cases/awkward.py"])
def test_candidates_keep_to_the_limits_by_construction(file):
    rng = random.Random(0)
    for workload in load_workloads(str(SHARED / file)):
        dag = workload.define().dag
        for gpu in (GPU, replace(GPU, threads=96, shared_bytes=1024)):
            assert module(dag, sketched(dag, rng=rng, gpu=gpu), target=gpu).programs[0].functions


@pytest.mark.parametrize("doubled", ["yes", "no"])
@pytest.mark.parametrize("shape", [(32, 32, 64), (37, 29, 43)])
def test_shared_tiles(shape, doubled):
    dag = dag_of(matmul(*shape))
    ptx = check(dag, sketched(dag, TILED | {"C.local double buffered": doubled})).ptx
    assert ".reqntid 64" in ptx and "ld.shared.v" in ptx and "local" not in ptx
    assert ("ld.global.nc.v" in ptx) == (shape[1] == 32)


@pytest.mark.parametrize("terms", [5, 33, 1000])
@pytest.mark.parametrize("reduction", [ops.sum, ops.max, ops.argmax])
def test_reducing_across_threads(reduction, terms):
    X = te.placeholder((3, terms), name="X")
    steps = [["SP", 1, 1, terms, [96], 1], ["AN", 1, 2, 6], ["AN", 1, 0, 5]]
    assert "shfl.sync" in check(dag_of([X, reduction(X, 1)]), steps).ptx


@pytest.mark.parametrize("reduction", [ops.sum, ops.max])
def test_each_lane_of_a_reduction_of_one_term_has_its_own_accumulator(reduction):
    X = te.placeholder((3, 4, 1), name="X")
    check(dag_of([X, reduction(X, 2)]), [["AN", 1, 1, 2]])


@pytest.mark.parametrize(
    ("steps", "limit"),
    [
        ([["FU", 2, [0, 1]], ["AN", 2, 0, 6]], "16,384 threads a block, and the limit .* is 1,024"),
        ([["AN", 2, 0, 10]], "128 values of threadIdx.z"),
        ([["AN", 2, 0, 5], ["CHR", 1, "shared", [2]], ["CA", 2, 3, 0]], "262,144 bytes of shared"),
    ],
)
def test_a_broken_limit_is_named(steps, limit):
    dag = dag_of(matmul(128, 512, 128))
    with pytest.raises(ScheduleError, match=limit):
        gpu_binary(dag, steps)
    space = GpuSpace(dag, GPU)
    with pytest.raises(ScheduleError, match=limit):
        space.describe(space.replay(Candidate(steps)))


def planted(pattern, replacement, nth=0):
    dag = dag_of(matmul(32, 32, 64))
    binary = gpu_binary(dag, sketched(dag, TILED))
    found = list(re.finditer(pattern, binary.ptx))[nth]
    ptx = binary.ptx[: found.start()] + found.expand(replacement) + binary.ptx[found.end() :]
    with pytest.raises(DeviceError) as caught:
        emulated_mismatch(replace(binary, code=(ptx.encode(),)), make_case(dag))
    return str(caught.value)


@pytest.mark.parametrize("nth", [0, 1])
def test_a_removed_barrier_is_caught(nth):
    assert "a shared-memory race" in planted(r"bar\.sync\s+0;", "", nth)


def test_a_bad_shared_index_is_caught():
    assert "out-of-bounds shared" in planted(r"(ld\.shared[^;]*\[%\w+)[^;]*", r"\1+65536]")


def test_a_misaligned_vector_load_is_caught():
    assert "misaligned global" in planted(r"(ld\.global\.nc\.v[^;]*\[%\w+)[^;]*", r"\1+4]")


def test_a_missing_fetch_is_caught():
    assert "unwritten shared memory" in planted(r"st\.shared[^;]*;", "")


def test_a_read_past_an_input_is_caught():
    assert "out-of-bounds global" in planted(r"(ld\.global[^;]*\[%\w+)[^;]*", r"\1+8192]")


def test_an_unknown_instruction_is_an_error():
    assert "unknown instruction `fma.rz" in planted(r"fma\.rn", "fma.rz")


def test_a_divergent_barrier_is_caught():
    skip = r"setp.eq.u32 %q1, %tid.x, 3; @%q1 exit; \g<0>"
    assert "divergent barrier" in planted(r"bar\.sync\s+0;", skip)


@needs_assembler
def test_the_assembler_reports_spills():
    dag = dag_of(matmul(512, 8, 256))
    steps = [["SP", 2, 0, 512, [16], 1], ["SP", 2, 2, 256, [8], 1], ["RE", 2, [0, 2, 4, 1, 3]]]
    assert spilled_bytes(gpu_binary(dag, [*steps, ["AN", 2, 0, 6]]).ptx, GPU) == 0
    crowded = [*steps, ["AN", 2, 0, 6], ["AN", 2, 1, 8]]
    assert spilled_bytes(gpu_binary(dag, crowded).ptx, GPU) > 0
