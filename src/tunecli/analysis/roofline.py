"""What a machine could do at best, and so the least time of a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Primitive
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Load, walk
from tunecli.measure.cpu.limits import Limits
from tunecli.records.record import Candidate
from tunecli.records.steps import intrinsics_of, replay
from tunecli.search.cpu import core
from tunecli.search.cpu.estimate import bytes_a_cycle
from tunecli.search.cuda.rates import miss_share, rates_of
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu

MAIN_MEMORY = "main memory"
_ACTIVATION_BYTES = 2 << 20  # Activations come from a cache that holds about this much.
_FIRST_LEVEL_BYTES = 64  # That a core loads in a cycle.


@dataclass(frozen=True)
class Peaks:
    """`flops` and `double_flops` are the operations in a second of multiply-adds, in float32 and in
    float64. `bandwidth` gives the bytes in a second of reading so many again and again. `caches`
    has the bytes that each level holds for all threads together, from the nearest. The machine
    `was_busy` if they are the figures of one thread, since all together did less."""

    flops: float
    double_flops: float
    bandwidth: Callable[[int], float]
    caches: Mapping[str, int]
    was_busy: bool = False

    def flops_of(self, dtype: DType) -> float:
        return self.double_flops if dtype is DType.FLOAT64 else self.flops

    def level(self, size: int) -> str:
        return next((name for name, held in self.caches.items() if size <= held), MAIN_MEMORY)

    @property
    def uncached_bytes(self) -> int:
        """So many come from main memory."""
        return 2 * max(self.caches.values())


@cache
def measured_peaks(threads: int) -> Peaks:
    """Of this machine. If it is busy, threads wait for each other, and one alone shows more."""
    probes = [Limits(count) for count in sorted({1, threads})]
    rates, caches = [probe.flops() for probe in probes], _caches(probes[0].cpu, threads)

    @cache
    def bandwidth(size: int) -> float:
        return max(probe.bandwidth(min(size, 2 * max(caches.values()))) for probe in probes)

    return Peaks(max(rates), max(rates) / 2, bandwidth, caches, rates[0] > rates[-1])


def assumed_peaks(cpu: Cpu) -> Peaks:
    """Those of the search's estimate, for a CPU that is not at hand."""
    hertz, caches = core.HERTZ * cpu.threads, _caches(cpu, cpu.threads)
    rates = [_FIRST_LEVEL_BYTES, *bytes_a_cycle(cpu)]

    def bandwidth(size: int) -> float:
        return hertz * min(rates[: 1 + sum(size > held for held in caches.values())])

    flops = 2 * core.PORTS * cpu.vector_bytes / DType.FLOAT32.bytes * hertz
    return Peaks(flops, flops / 2, bandwidth, caches)


def nominal_peaks(gpu: Gpu) -> Peaks:
    """From its data sheet, without tensor cores."""
    hertz = gpu.multiprocessors * gpu.hertz

    def bandwidth(size: int) -> float:
        missing = miss_share(size, gpu.cache_bytes)
        return 1 / max(1 / (rates_of(gpu).l2_bytes * hertz), missing / gpu.bandwidth)

    caches = {"L2 cache": gpu.cache_bytes * 2 // 3}  # From there on, misses take longer than hits.
    return Peaks(2 * gpu.lanes * hertz, 2 * gpu.double_lanes * hertz, bandwidth, caches)


def _caches(cpu: Cpu, threads: int) -> dict[str, int]:
    first, second, third = cpu.cache_bytes
    return {"L1 cache": threads * first, "L2 cache": threads * second, "L3 cache": third}


@dataclass(frozen=True)
class Roofline:
    """For the layers of a model: the float32 operations, and the bytes of activations and of
    weights, in a second."""

    flops: float
    activations: float
    weights: float

    @staticmethod
    def measured(threads: int, cold_weights: bool) -> Roofline:
        peaks = measured_peaks(threads)
        near = peaks.bandwidth(_ACTIVATION_BYTES)
        far = peaks.bandwidth(peaks.uncached_bytes) if cold_weights else near
        return Roofline(peaks.flops, near, far)

    def least_seconds(self, dag: Dag, candidate: Candidate) -> float:
        """For the arithmetic that is left after the candidate's rewrites, at the rate of the
        instructions that it uses."""
        stages = replay(dag, candidate.steps).stages
        rewritten = Dag(tuple(stage.op for stage in stages if not stage.precomputed), (), ())
        operations = min(operation_count(dag), operation_count(rewritten))
        rows = map(INTRINSICS.__getitem__, intrinsics_of(candidate.steps))
        peak = self.flops * max((row.speed_up for row in rows), default=1)
        read = bytes_read(dag.computed)
        weights = sum(read[tensor] for tensor in dag.layout_free)
        others = sum(read[x] for x in dag.inputs) + sum(x.bytes for x in dag.outputs) - weights
        return max(operations / peak, weights / self.weights + others / self.activations)


def bytes_read(ops: Iterable[Compute | Primitive]) -> Counter[Buffer]:
    """A table of which a few rows are looked up counts with those alone."""
    loads = Counter[Buffer]()
    for op in ops:
        if isinstance(op, Primitive):
            loads.update({tensor: tensor.size for tensor in op.inputs})
            continue
        for node in walk(op.expressions):
            if isinstance(node, Load):
                loads[node.buffer] += op.points
    return Counter({x: min(count, x.size) * x.dtype.bytes for x, count in loads.items()})


def arithmetic_type(ops: Iterable[Compute | Primitive]) -> DType:
    """The type whose peak is the limit: float64 if the largest stage uses it, else float32."""
    stages = [
        (op.points, [node.dtype for node in walk(op.body)])
        if isinstance(op, Compute)
        else (op.operation_count(), [tensor.dtype for tensor in op.outputs])
        for op in ops
    ]
    _, dtypes = max(stages, key=lambda stage: stage[0])
    return DType.FLOAT64 if DType.FLOAT64 in dtypes else DType.FLOAT32
