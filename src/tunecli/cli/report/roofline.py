"""A kernel's place under the limits of arithmetic and of memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tunecli.backends.choice import DeviceUse, device_for_task
from tunecli.cli.report.chart import GREY, ORANGE, Axis, Chart
from tunecli.cli.words import counted, number
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.errors import TargetError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import walk
from tunecli.measure.cpu.limits import Limits
from tunecli.records.record import Record
from tunecli.target.host import this_host

# Reading less would mostly time the start of the threads.
_SMALLEST_PROBE, _LARGEST_PROBE = 512 << 10, 256 << 20
_ABOVE = (
    " The kernel is above the roof: its instructions do more than such an FMA, its data stays "
    "in a nearer cache, or the machine was busy while the roof was measured."
)


@dataclass(frozen=True)
class _Roof:
    flops: float
    bandwidth: float
    source: str


def roofline(record: Record, dag: Dag) -> tuple[str, str] | None:
    """The chart and its caption; None for a kernel with no time, no arithmetic or no roof."""
    operations, size = operation_count(dag), sum(t.bytes for t in dag.inputs + dag.outputs)
    roof = _roof(record, size, _arithmetic_type(dag)) if record.seconds and operations else None
    if not roof or not record.seconds:
        return None
    intensity, speed, ridge = (
        operations / size,
        operations / record.seconds,
        roof.flops / roof.bandwidth,
    )
    x = Axis.around(
        "operations a byte of arguments",
        [min(intensity, ridge) / 8, max(intensity, ridge) * 4],
        _figure,
    )
    y = Axis.around(
        "GFLOP/s",
        [min(speed, x.low * roof.bandwidth) / 1e9, max(speed, roof.flops) / 0.6e9],
        _figure,
    )
    chart, peak = Chart("Roofline", x, y), roof.flops / 1e9
    chart.line([(x.low, x.low * roof.bandwidth / 1e9), (ridge, peak), (x.high, peak)], GREY)
    chart.note((x.high, peak), f"{number(peak)} GFLOP/s")
    chart.note((ridge / 3, peak / 3), f"{number(roof.bandwidth / 1e9)} GB/s ", "end", 10)
    chart.dot((intensity, speed / 1e9), ORANGE, f"record {record.number}", 6)
    share = speed / min(roof.flops, intensity * roof.bandwidth)
    chart.note((intensity, speed / 1e9), f"{share:.0%} of the roof", "middle", -20)
    caption = f"The best kernel does {number(speed / 1e9)} GFLOP/s. {roof.source}"
    return chart.svg(), caption + _ABOVE * (share > 1.1)


def _figure(value: float) -> str:
    return f"{value:,g}"


def _arithmetic_type(dag: Dag) -> DType:
    """That of the roof: float64 if the busiest stage computes in it, and else float32."""
    busiest = max(dag.computes, key=lambda op: op.points)
    is_double = any(node.dtype is DType.FLOAT64 for node in walk(busiest.body))
    return DType.FLOAT64 if is_double else DType.FLOAT32


def _roof(record: Record, size: int, dtype: DType) -> _Roof | None:
    task, host = record.task, this_host()
    if task.kind == "llvm":
        threads = min(max(task.machine.threads, 1), host.cores) if task.machine else host.cores
        limits = _limits(threads)
        here = task.machine and (task.machine.model, task.machine.threads) == (host.model, threads)
        source = (
            f"The roof was measured for this page on {host.model}, {counted(threads, 'thread')}: "
            f"{dtype} FMAs, and reading a buffer about as large as the arguments."
        ) + " The kernel's time is from another machine." * (not here)
        return _Roof(
            limits.flops() * DType.FLOAT32.bytes / dtype.bytes,
            limits.bandwidth(min(max(size, _SMALLEST_PROBE), _LARGEST_PROBE)),
            source,
        )
    try:
        gpu = getattr(device_for_task(task, None, DeviceUse.NEVER), "gpu", None)
    except TargetError:
        return None
    if gpu is None:
        return None
    source = f"The roof is not measured: it has the nominal {dtype} figures of a {gpu.model}."
    lanes = gpu.double_lanes if dtype is DType.FLOAT64 else gpu.lanes
    return _Roof(2 * gpu.multiprocessors * lanes * gpu.hertz, gpu.bandwidth, source)


_limits = cache(Limits)
