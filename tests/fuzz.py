"""Checks many random pairs of a graph and a schedule, as the tuner checks a candidate.

    python tests/fuzz.py [FIRST] [COUNT]

It prints each seed that fails. Keep the case of each as a test.
"""

import random
import sys
from dataclasses import replace
from math import inf
from multiprocessing import get_context
from multiprocessing.connection import wait

from random_programs import HARSH, iterations, random_dag, random_steps
from support import CPU
from tunecli.codegen.build import build
from tunecli.lower.cpu.pipeline import lower
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.records.record import Layout
from tunecli.records.steps import replay, steps_of
from tunecli.reference.case import Case, make_cases
from tunecli.reference.compare import Expected
from tunecli.reference.evaluate import Effort, Evaluation
from tunecli.reference.regions import choose_regions
from tunecli.search.choices import Chooser
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.host import this_host

CHUNK = 250


def check(seed):
    """One schedule in four is the search's, and the others are any steps that apply."""
    rng = random.Random(seed)
    dag = random_dag(rng, *((4, None), (4, HARSH), (14, HARSH), (14, None), (4, None))[seed % 5])
    if seed % 4 == 3:
        steps = steps_of(CpuSpace(dag, CPU).derive(Chooser({}, rng)).state)
    else:
        steps = random_steps(rng, dag, rng.randint(0, 24))
        while iterations(dag, steps) > 2e7 and steps:  # Recomputation can take minutes.
            steps.pop()
    binary = build(lower(replay(dag, steps), CPU, Layout(seed % 3)), CPU)
    cases = make_cases(dag, seed)
    sampled = Case.on(dag, cases[0].inputs, Effort(seconds=0), seed)
    for case in (*cases, sampled, calibrated(dag, cases[0])):
        CpuRunner(case, CPU).check(binary)


def calibrated(dag, case):
    """The case with calibrated bounds, which the tuner only uses where others are too wide."""
    regions = choose_regions(dag, inf, 0)
    results = Evaluation(dag, case.inputs, Effort()).calibrated(regions)
    return replace(
        case, expected=[Expected(t, regions[t], x) for t, x in zip(dag.outputs, results)]
    )


def run(seeds, reached, failures):
    for reached.value in seeds:
        try:
            check(reached.value)
        except Exception as error:
            print(f"seed {reached.value}: {type(error).__name__}: {error}", flush=True)
            failures.value += 1


def main(first=0, count=20_000):
    context = get_context("spawn")
    failures, end = context.Value("i", 0), first + count
    waiting = [range(start, min(start + CHUNK, end)) for start in range(first, end, CHUNK)]
    running = {}
    while waiting or running:
        while waiting and len(running) < this_host().cores:
            seeds, reached = waiting.pop(), context.Value("i", 0)
            process = context.Process(target=run, args=(seeds, reached, failures))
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
    print(f"{count:,} pairs checked, {failures.value} failed")
    return bool(failures.value)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
