"""Runs random schedules from the search space on the device and in the emulator."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from time import monotonic

import numpy as np

from tunecli.backends.cuda import CudaDevice
from tunecli.bringup.check import Finding, Settings, Status
from tunecli.bringup.workloads import GpuWorkload, Size
from tunecli.choices import Chooser
from tunecli.codegen.compiled import Compiled
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json
from tunecli.errors import CheckError, DeviceError, TunecliError
from tunecli.measure.cuda.assembler import with_cubin
from tunecli.measure.cuda.builder import GpuBuilder
from tunecli.measure.cuda.runner import GpuRunner
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.record import Candidate
from tunecli.reference.arithmetic import Arithmetic
from tunecli.reference.case import Case, make_case
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.context import Emulation
from tunecli.runtime.cuda.executable import GpuExecutable

_SMALL_DRAWS = 2
# The instructions whose bits PTX leaves open: approximations; the sums of a float mma; and float
# arithmetic with no rounding mode, which the assembler may fuse.
_OPEN_RESULT = re.compile(
    r"\b(\w+\.(approx|full)\b|mma\.\S*f\d\d\b|(add|sub|mul)(\.ftz)?\.b?f\d\d)", re.ASCII
)
# The report counts the schedules that use these.
_INSTRUCTIONS, _DYNAMIC = ("mma", "ldmatrix", "cp.async"), "dynamic shared memory"


@dataclass(frozen=True)
class Comparison:
    """`fault` says what is wrong, if anything. `differing` counts the elements whose bits differ
    between the device and the emulator, which is no fault unless the kernel `is_exact`."""

    fault: str = ""
    differing: int = 0
    is_exact: bool = True
    features: tuple[str, ...] = ()


class Comparer:
    """Judges schedules of one graph, each with the tolerance of its own arithmetic. After a fault
    of the device, no later one can pass."""

    def __init__(self, device: CudaDevice, dag: Dag) -> None:
        self._dag, self._gpu, self._space = dag, device.gpu, device.space(dag)
        self._builder = GpuBuilder(dag_to_json(dag), device.gpu, searching=False)
        self._runners: dict[Arithmetic, GpuRunner] = {}

    def draw(self, rng: Random) -> Candidate:
        chooser = Chooser({}, rng)
        return self._space.derive(chooser).candidate(chooser.made)

    def compare(self, candidate: Candidate) -> Comparison:
        try:
            binary = with_cubin(self._builder.module(candidate).compiled(), self._gpu)
        except TunecliError as error:
            return Comparison(f"it does not build: {error}")
        runner = self._runner(arithmetic_of(candidate.steps))
        on_device, emulated = _on_device(binary, runner), _emulated(binary, runner.case)
        features = [name for name in _INSTRUCTIONS if f"{name}." in binary.ptx]
        if any(launch.dynamic_shared_bytes for launch in binary.launches):
            features.append(_DYNAMIC)
        if isinstance(on_device, str) or isinstance(emulated, str):
            sides = {"the device": on_device, "the emulator": emulated}
            words = (f"{side}: {x if isinstance(x, str) else 'right'}" for side, x in sides.items())
            return Comparison("; ".join(words), features=(*features,))
        differing = sum(map(_differing, on_device, emulated))
        is_exact, fault = not _OPEN_RESULT.search(binary.ptx), ""
        if differing and is_exact:
            fault = f"both are within the tolerance, but {differing} elements differ in their bits"
        return Comparison(fault, differing, is_exact, (*features,))

    def _runner(self, arithmetic: Arithmetic) -> GpuRunner:
        if arithmetic not in self._runners:
            self._runners[arithmetic] = GpuRunner(make_case(self._dag, arithmetic=arithmetic), 0)
        return self._runners[arithmetic]


def _on_device(binary: Compiled, runner: GpuRunner) -> list[Array] | str:
    """The outputs if they are right, and otherwise what is wrong."""
    try:
        runner.check(binary)
    except (CheckError, DeviceError) as error:
        return str(error)
    return runner.arguments.results()


def _emulated(binary: Compiled, case: Case) -> list[Array] | str:
    outputs = [expected.poison() for expected in case.expected]
    try:
        GpuExecutable(binary, Emulation(), len(case.inputs)).run([*case.inputs, *outputs])
    except DeviceError as error:
        return str(error)
    return case.mismatch(outputs) or outputs


def _differing(a: Array, b: Array) -> int:
    """All NaNs count as equal."""
    bits = f"u{a.itemsize}"
    return int(np.count_nonzero((a.view(bits) != b.view(bits)) & ((a == a) | (b == b))))


def draw(workload: GpuWorkload, settings: Settings) -> Finding:
    """Goes through the small sizes in turn, until the time is up or a schedule fails."""
    end, tally = monotonic() + settings.seconds, Counter[str]()
    for size, candidate, comparison in islice(
        _comparisons(workload, settings), _SMALL_DRAWS if settings.small else None
    ):
        tally.update(["schedules", *comparison.features])
        tally["bit for bit" if not comparison.differing else "within the tolerance"] += 1
        if comparison.fault:
            data = {"size": size, "choices": candidate.choices, "steps": candidate.steps}
            summary = f"schedule {tally['schedules']}, at {size}: {comparison.fault}"
            return Finding(summary, data, Status.FAILED)
        if monotonic() >= end:
            break
    summary = f"{tally['schedules']} right on both, {tally['bit for bit']} of them bit for bit"
    used = [f"{tally[x]} with {x}" for x in (*_INSTRUCTIONS, _DYNAMIC) if tally[x]]
    return Finding("; ".join([summary, *used]), dict(tally))


def _comparisons(
    workload: GpuWorkload, settings: Settings
) -> Iterator[tuple[Size, Candidate, Comparison]]:
    rng, device, sizes = Random(0), settings.device(), workload.small_sizes
    comparers: dict[Size, Comparer] = {}
    for number in count():
        size = sizes[number % len(sizes)]
        if size not in comparers:
            comparers[size] = Comparer(device, workload.define(size).dag)
        candidate = comparers[size].draw(rng)
        yield size, candidate, comparers[size].compare(candidate)
