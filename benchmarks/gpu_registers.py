"""Holds the estimate of registers against NVIDIA's assembler, and fits its constants.

    python benchmarks/gpu_registers.py [CANDIDATES_A_WORKLOAD]

It samples schedules of the suite's workloads, fits to half of them, and judges on the other half.
It needs nvJitLink, and no GPU.
"""

import random
import re
import sys
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from tunecli.choices import Chooser
from tunecli.codegen.build import KernelSpec, build
from tunecli.frontend.loader import load_workloads
from tunecli.matrix.kernel import matrix_kernels
from tunecli.measure.cuda.assembler import assemble
from tunecli.search.cuda.counter import KernelCounter
from tunecli.search.cuda.registers import (
    COSTS,
    LiveValues,
    RegisterCosts,
    needed_registers,
    wanted_registers,
)
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu

SUITE = Path(__file__).parent.parent / "workloads" / "benchmarks" / "suite.py"
LONG_SUM = [2048, 8192, 2048]  # A product whose sums need partial accumulators.
GPU = typical_gpu(80)
ENTRY = re.compile(r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) reg", re.S)


class Kernel(NamedTuple):
    live: LiveValues
    limit: int
    registers: int
    spills: bool


def assembled(ptx):
    """For each entry, its registers and whether it spills."""
    found = ENTRY.findall(assemble(ptx, GPU.arch).log)
    return {name: (int(used), spilled != "0") for name, spilled, used in found}


def kernels_of(schedule):
    """Without the matrix kernels, which have a count of their own."""
    state, footprints = schedule.state, schedule.footprints
    compiled = build([KernelSpec(state.dag, schedule.candidate({}))], GPU).compiled()
    real, matrix = assembled(compiled.ptx), matrix_kernels(state, footprints.programs, GPU)
    for launch, (root, members) in zip(compiled.launches, state.trees().items(), strict=True):
        if root not in matrix:
            counter = KernelCounter(footprints, members, GPU)
            yield Kernel(counter.live, GPU.registers_for(counter.work.threads), *real[launch.entry])


def schedules(count, seed):
    workloads = {each.name: each for each in load_workloads(str(SUITE))}
    dags = [each.define().dag for each in workloads.values()]
    rng = random.Random(seed)
    for dag in [*dags, workloads["matmul"].define_from_key(LONG_SUM).dag]:
        yield from (GpuSpace(dag, GPU).derive(Chooser({}, rng)) for _ in range(count))


def ratios(kernels, costs):
    return np.array([min(wanted_registers(x.live, costs), x.limit) / x.registers for x in kernels])


def fit(kernels):
    def errors(values):
        return np.log(ratios(kernels, RegisterCosts(*values)))

    best = least_squares(errors, astuple(COSTS), bounds=(0, np.inf), loss="soft_l1", f_scale=0.1)
    return RegisterCosts(*best.x.round(2).tolist())


def report(title, kernels, costs):
    ratio = ratios(kernels, costs)
    error = abs(ratio - 1)
    print(
        f"{title}: {len(kernels)} kernels, median estimate / count {np.median(ratio):.2f}; error: "
        f"mean {error.mean():.0%}, median {np.median(error):.0%}, "
        f"ninth decile {np.percentile(error, 90):.0%}"
    )


def main(count="40"):
    seen, unseen = (
        [kernel for schedule in schedules(int(count) // 2, seed) for kernel in kernels_of(schedule)]
        for seed in (0, 1)
    )
    costs = fit(seen)
    report("All", unseen, costs)
    report("With shared tiles", [x for x in unseen if x.live.shared_loads], costs)
    warned = [x.spills for x in unseen if needed_registers(x.live, costs) > x.limit]
    spilling = sum(x.spills for x in unseen)
    print(f"{spilling} spill; {len(warned)} are estimated to, of which {sum(warned)} do\n{costs}")


if __name__ == "__main__":
    main(*sys.argv[1:])
