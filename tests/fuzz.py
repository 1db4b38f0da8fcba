"""Checks many random pairs of a graph and a schedule, as the tuner checks a candidate.

    python tests/fuzz.py [FIRST] [COUNT] [cuda]

The IR is verified after each pass. GPU kernels run in the emulator, and then on the GPU if there is
one. It prints each seed that fails. Keep the case of each as a test.
"""

import gc
import random
import re
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from math import inf
from multiprocessing import get_context
from multiprocessing.connection import wait
from unittest.mock import patch

import numpy as np
from random_ragged import random_ragged_dag, with_garbage

from random_gpu_programs import disturbed, random_rows, random_transposes
from random_products import random_gpu, random_matrix_graph, retiled
from random_programs import HARSH, iterations, random_dag, random_dot_product, random_steps
from random_rewritable import any_rewrites, random_rewritable
from random_sizes import random_points, random_variable_dag
from random_softmaxes import RandomSoftmax, random_rewrites
from random_variable_layers import random_variable_layer
from support import CPU, emulated_mismatch, module
from tunecli.choices import Chooser
from tunecli.dag.sizes import unmet
from tunecli.errors import CheckError, ScheduleError
from tunecli.ir.index import length_at
from tunecli.ir.visit import store_count
from tunecli.lower import accumulate
from tunecli.matrix import kernel as matrix_kernel
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.record import Layout
from tunecli.records.steps import steps_of
from tunecli.reference.case import Case, make_case, make_cases
from tunecli.reference.compare import Expected
from tunecli.reference.evaluate import Effort, Evaluation
from tunecli.reference.regions import choose_regions
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cuda.context import Emulation
from tunecli.runtime.cuda.executable import GpuExecutable
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu
from tunecli.target.host import this_host

CHUNK = 250


def graph(rng, seed):
    if seed % 7 in (2, 5):
        return random_rewritable(rng)
    if seed % 13 == 6:
        return RandomSoftmax(rng).dag()
    return random_dag(rng, *((4, None), (4, HARSH), (14, HARSH), (14, None), (4, None))[seed % 5])


def check_on_gpu(seed):
    """A third of the graphs are products and attentions, which mostly get matrix tiles."""
    if seed % 5 == 2:
        return check_variable_layer(seed) if seed % 2 else check_sizes(seed, typical_gpu(80))
    if seed % 11 == 9:
        return check_ragged(seed, typical_gpu(80))
    return (check_matrix_tiles if seed % 3 == 1 else check_loops)(seed)


def check_matrix_tiles(seed):
    rng = random.Random(seed)
    while True:
        gpu, dag = random_gpu(rng), random_matrix_graph(rng)
        steps = steps_of(GpuSpace(dag, gpu).derive(Chooser({}, rng)).state)
        is_retiled = rng.random() < 0.5
        steps = retiled(rng, steps) if is_retiled else steps
        try:
            return emulate(dag, steps, module(dag, steps, target=gpu), seed)
        except ScheduleError as error:
            if not (is_retiled and "the limit" in str(error)):
                raise


def check_variable_layer(seed):
    """The search's schedule for one size must build, and serve the others."""
    rng = random.Random(seed)
    while True:
        gpu, points = random_gpu(rng), random_variable_layer(rng)
        steps = steps_of(GpuSpace(points[0], gpu).derive(Chooser({}, rng)).state)
        is_retiled = rng.random() < 0.3
        steps = retiled(rng, steps) if is_retiled else steps
        try:
            binary = module(points[0], steps, target=gpu).compiled()
            break
        except ScheduleError as error:
            if not (is_retiled and "the limit" in str(error)):
                raise
    has_tiles = "tunecli.matrix_tiles" in str(steps)
    for fixed in points:
        if has_tiles or iterations(fixed.general, steps, fixed.values) < 2e6:
            case = make_case(fixed, seed, arithmetic=arithmetic_of(steps))
            if fault := emulated_mismatch(binary.at(fixed.values), case):
                raise CheckError(f"at {fixed.fixed_sizes}: {fault}")
    return set(re.findall(r"mma\.sync\S+", binary.ptx))


def check_loops(seed):
    """Draws again after a schedule that breaks a limit, or that would take long to emulate."""
    rng, gpu = random.Random(seed), typical_gpu((70, 75, 80, 86, 89, 90)[seed // 3 % 6])
    while True:
        is_special = seed % 8 in (2, 7)
        dag = rng.choice((random_rows, random_transposes))(rng) if is_special else graph(rng, seed)
        if seed % 4 == 3 or is_special:
            steps = steps_of(GpuSpace(dag, gpu).derive(Chooser({}, rng)).state)
            steps = steps if seed % 4 == 3 else disturbed(rng, steps)
        else:
            steps = random_steps(rng, dag, rng.randint(4, 24), True, random_rewrites(rng, dag))
        try:
            built = module(dag, steps, target=gpu)
        except ScheduleError as error:
            if seed % 4 != 3 and ("the limit" in str(error) or "fuses spatial" in str(error)):
                continue
            raise
        if sum(store_count(kernel.body) for kernel in built.programs[0].functions) < 1400:
            return emulate(dag, steps, built, seed)


def emulate(dag, steps, built, seed):
    """Returns the instructions of tensor cores that ran."""
    for case in make_cases(dag, seed, arithmetic=arithmetic_of(steps)):
        if fault := emulated_mismatch(built.compiled(), case):
            raise CheckError(fault)
    return set(re.findall(r"mma\.sync\S+", built.compiled().ptx))


def check(seed):
    """One schedule in four is the search's, and the others are any steps that apply."""
    if seed % 5 == 2:
        return check_sizes(seed)
    if seed % 11 == 9:
        return check_ragged(seed)
    rng = random.Random(seed)
    dag = random_dot_product(rng) if seed % 12 == 3 else graph(rng, seed)
    if seed % 4 == 3:
        steps = steps_of(CpuSpace(dag, CPU).derive(Chooser({}, rng)).state)
    else:
        rewrites = random_rewrites(rng, dag)
        rewrites = any_rewrites(rng, dag, rewrites) if rng.random() < 0.7 else rewrites
        steps = random_steps(rng, dag, rng.randint(0, 24), first=rewrites)
        while iterations(dag, steps) > 2e7 and steps:  # Recomputation can take minutes.
            steps.pop()
    binary = module(dag, steps, Layout(seed // 4 % 3)).compiled()
    arithmetic = arithmetic_of(steps)
    cases = make_cases(dag, seed, arithmetic=arithmetic)
    sampled = Case.on(dag, cases[0].inputs, Effort(seconds=0), seed, arithmetic=arithmetic)
    for case in (*cases, sampled, calibrated(dag, cases[0])):
        CpuRunner(case, CPU).check(binary)


def check_ragged(seed, gpu=None):
    """Reductions over ranges that vary, on sound positions and on garbage."""
    check_sizes(seed, gpu, random_ragged_dag)


def check_sizes(seed, gpu=None, draw=random_variable_dag):
    """One binary at several sizes. A schedule that the search derived at one of them must build."""
    rng, is_searched = random.Random(seed), seed % 3 == 0
    while True:
        points = random_points(rng, dag := draw(rng), 3)
        if not points:
            continue
        if is_searched:
            space = GpuSpace(points[0], gpu) if gpu else CpuSpace(points[0], CPU)
            steps = steps_of(space.derive(Chooser({}, rng)).state)
        else:
            steps = random_steps(rng, dag, rng.randint(0, 20), bool(gpu))
        if max(iterations(dag, steps, x.values) for x in points) > (2e4 if gpu else 2e7):
            continue
        try:
            binary = module(dag, steps, Layout(seed // 5 % 3), gpu or CPU).compiled()
            break
        except ScheduleError as error:
            if (
                is_searched
                or not gpu
                or not re.search("the limit|fuses spatial|varies", str(error))
            ):
                raise
    for fixed in points:
        cases = make_cases(fixed, seed, arithmetic=arithmetic_of(steps))
        if draw is random_ragged_dag:
            cases.append(Case.on(fixed, with_garbage(rng, cases[0].inputs, fixed)))
        for case in cases:
            if not gpu:
                CpuRunner(case, CPU).check(binary.at(fixed.values))
            elif fault := emulated_mismatch(binary.at(fixed.values), case):
                raise CheckError(fault)
    if draw is random_variable_dag:
        values = list(points[0].values)
        values[rng.randrange(len(values))] = 0
        if not unmet(dag, dict(zip(dag.sizes, values))):
            check_empty(dag, binary, values, gpu)


def check_empty(dag, binary, values, gpu):
    """The reference takes no size of 0, so the loops as written stand in for it."""
    sizes, rng, results = dict(zip(dag.sizes, values)), np.random.default_rng(0), []
    shapes = {
        t: [length_at(length, sizes) for length in t.lengths] for t in dag.inputs + dag.outputs
    }
    inputs = [np.asarray(rng.integers(-2, 3, shapes[t]), t.dtype.value) for t in dag.inputs]
    plain = CpuExecutable(module(dag, []).compiled(), CPU, len(inputs))
    own = (
        GpuExecutable(binary, Emulation(), len(inputs))
        if gpu
        else CpuExecutable(binary, CPU, len(inputs))
    )
    for poison, executable in enumerate((plain, own), start=77):
        results.append([np.full(shapes[t], poison, t.dtype.value) for t in dag.outputs])
        executable.at(values).run([*inputs, *results[-1]])
    for expected, actual in zip(*results):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-3)


def calibrated(dag, case):
    """The case with calibrated bounds, which the tuner only uses where others are too wide."""
    regions = choose_regions(dag, inf, 0)
    results = Evaluation(dag, case.inputs, Effort(), arithmetic=case.arithmetic).calibrated(regions)
    return replace(
        case, expected=[Expected(t, regions[t], x) for t, x in zip(dag.outputs, results)]
    )


@contextmanager
def short_chains():
    with (
        patch.object(accumulate, "LONGEST_CHAIN", 6),
        patch.multiple(matrix_kernel, LONGEST_CHAIN=64, LONGEST_TENSOR_CORE_CHAIN=64),
    ):
        yield


def run(check, seeds, reached, failures, on_tensor_cores):
    gc.set_threshold(50_000)
    for reached.value in seeds:
        # No sum here has 4,096 terms, so some seeds have their accumulators merged far sooner.
        try:
            with short_chains() if reached.value % 7 == 0 else nullcontext():
                used = check(reached.value)
            with on_tensor_cores.get_lock():
                on_tensor_cores.value += bool(used)
        except Exception as error:
            print(f"seed {reached.value}: {type(error).__name__}: {error}", flush=True)
            failures.value += 1


def main(first=0, count=20_000, target="llvm"):
    first, count, checker = int(first), int(count), {"llvm": check, "cuda": check_on_gpu}[target]
    context = get_context("spawn")
    failures, on_tensor_cores, end = context.Value("i", 0), context.Value("i", 0), first + count
    waiting = [range(start, min(start + CHUNK, end)) for start in range(first, end, CHUNK)]
    running = {}
    while waiting or running:
        while waiting and len(running) < this_host().cores:
            seeds, reached = waiting.pop(), context.Value("i", 0)
            arguments = checker, seeds, reached, failures, on_tensor_cores
            process = context.Process(target=run, args=arguments)
            process.start()
            running[process.sentinel] = process, seeds, reached
        for sentinel in wait(list(running)):
            process, seeds, reached = running.pop(sentinel)
            process.join()
            if process.exitcode:
                print(
                    f"seed {reached.value}: the process ended with {process.exitcode}", flush=True
                )
                failures.value += 1
                waiting += [range(reached.value + 1, seeds.stop)] * (reached.value + 1 < seeds.stop)
    among = f", {on_tensor_cores.value:,} of them on tensor cores" if target == "cuda" else ""
    print(f"{count:,} pairs checked{among}, {failures.value} failed")
    return bool(failures.value)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
