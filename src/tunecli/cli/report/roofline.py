"""A kernel's place under the limits of arithmetic and of memory."""

from dataclasses import dataclass

from tunecli.analysis.roofline import arithmetic_type, measured_peaks, nominal_peaks
from tunecli.backends.choice import DeviceUse, device_for_task
from tunecli.cli.formatting import counted, number
from tunecli.cli.report.chart import GREY, ORANGE, Chart, Dot, Label, Line, PlotAxis
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.errors import TargetError
from tunecli.ir.dtype import DType
from tunecli.records.record import Record
from tunecli.target.host import this_host

_ABOVE_ROOF = (
    " The kernel is above the roof: its instructions do more than such an FMA, its data stays "
    "in a nearer cache, or the machine was busy while the roof was measured."
)


@dataclass(frozen=True)
class _Roof:
    flops: float
    bandwidth: float
    source: str


def roofline(record: Record, dag: Dag) -> Chart | None:
    """None for a kernel with no time, no arithmetic or no roof."""
    operations, size = operation_count(dag), sum(t.bytes for t in dag.inputs + dag.outputs)
    dtype = arithmetic_type(dag.computed)
    if not (record.seconds and operations and (roof := _roof(record, size, dtype))):
        return None
    speed = operations / record.seconds / 1e9
    peak, bandwidth = roof.flops / 1e9, roof.bandwidth / 1e9
    intensity, ridge = operations / size, peak / bandwidth
    share = speed / min(peak, intensity * bandwidth)
    span = [min(intensity, ridge) / 8, max(intensity, ridge) * 4]
    x = PlotAxis.around("operations a byte of arguments", span)
    y = PlotAxis.around("GFLOP/s", [min(speed, x.low * bandwidth), max(speed, peak) / 0.6])
    line = Line([(x.low, x.low * bandwidth), (ridge, peak), (x.high, peak)], GREY)
    dot = Dot((intensity, speed), ORANGE, f"record {record.number}", 6)
    labels = [
        Label((x.high, peak), f"{number(peak)} GFLOP/s"),
        Label((ridge / 3, peak / 3), f"{number(bandwidth)} GB/s", rise=10),
        Label(dot.point, f"{share:.0%} of the roof", "middle", rise=-20),
    ]
    caption = f"The best kernel does {number(speed)} GFLOP/s. {roof.source}"
    remark = _ABOVE_ROOF if share > 1.1 else ""
    return Chart("Roofline", x, y, caption + remark, [line], [dot], labels)


def _roof(record: Record, size: int, dtype: DType) -> _Roof | None:
    task, host = record.task, this_host()
    if task.kind == "llvm":
        threads = min(max(task.machine.threads, 1), host.cores) if task.machine else host.cores
        here = task.machine and (task.machine.model, task.machine.threads) == (host.model, threads)
        source = (
            f"The roof was measured for this page on {host.model}, {counted(threads, 'thread')}: "
            f"{dtype} FMAs, and reading a buffer about as large as the arguments."
        )
        if not here:
            source += " The kernel's time is from another machine."
        peaks = measured_peaks(threads)
        return _Roof(peaks.flops_of(dtype), peaks.bandwidth(size), source)
    try:
        gpu = getattr(device_for_task(task, None, DeviceUse.NEVER), "gpu", None)
    except TargetError:
        return None
    if gpu is None:
        return None
    source = f"The roof is not measured: it has the nominal {dtype} figures of a {gpu.model}."
    return _Roof(nominal_peaks(gpu).flops_of(dtype), gpu.bandwidth, source)
