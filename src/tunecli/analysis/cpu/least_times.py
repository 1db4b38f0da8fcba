"""The least time of each stage of a CPU kernel: by the instructions that its arithmetic needs, and
by the bytes that it must move. Neither counts what the schedule does twice."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod

from tunecli.analysis.findings import LeastTime
from tunecli.analysis.roofline import Peaks, bytes_read
from tunecli.dag.analysis import vector_lanes
from tunecli.dag.operation import Compute, Primitive
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.schedule.state import Stage
from tunecli.search.cpu.estimate import unskipped_share
from tunecli.search.cpu.instructions import body_of
from tunecli.search.cpu.masks import visible_share
from tunecli.search.footprint import Footprints
from tunecli.target.cpu import Cpu


def least_times(
    footprints: Footprints,
    running: Mapping[Stage, Compute | Primitive],
    cpu: Cpu,
    peaks: Peaks,
    cold_weights: bool,
) -> dict[Stage, LeastTime]:
    """`running` has the stages of a call, in order. Of those in one loop nest, the first to touch a
    whole tensor fetches it, and the others find it in the nearest cache."""
    sizes, times = _working_sets(footprints, running, cpu, peaks, cold_weights), {}
    fetched: set[tuple[Stage, Buffer]] = set()
    for stage, op in running.items():
        root, share = _root(stage), _done_share(footprints, stage, op)
        seconds = defaultdict[str, float](float)
        moved = bytes_read([op]) + Counter({tensor: tensor.bytes for tensor in op.outputs})
        for tensor, count in moved.items():
            is_temporary = (own := footprints.producers.get(tensor)) and own.attach_point
            if is_temporary or (root, tensor) not in fetched:
                count = round(count * share) if is_temporary else count
                seconds[peaks.level(sizes[tensor])] += count / peaks.bandwidth(sizes[tensor])
            fetched.add((root, tensor))
        vectors = peaks.flops / (2 * cpu.vector_bytes / DType.FLOAT32.bytes)
        arithmetic = share * _vector_instructions(stage, op, cpu) / vectors
        times[stage] = LeastTime(
            arithmetic, sum(seconds.values()), max(seconds, key=seconds.__getitem__)
        )
    return times


def _working_sets(
    footprints: Footprints,
    running: Mapping[Stage, Compute | Primitive],
    cpu: Cpu,
    peaks: Peaks,
    cold_weights: bool,
) -> dict[Buffer, int]:
    """For each tensor, the bytes that pass through the caches between two uses of an element: all
    the whole tensors, or else the threads' parts of a stage that is computed inside another."""
    parts = {
        tensor: cpu.threads * prod(footprints.nest(stage).box) * tensor.dtype.bytes
        for stage in running
        for tensor in (stage.op.outputs if stage.attach_point else ())
    }
    written = Counter({x: x.bytes for op in running.values() for x in op.outputs})
    whole = {x: n for x, n in (bytes_read(running.values()) | written).items() if x not in parts}
    dag = footprints.state.dag
    packed = [
        x for x in whole if x not in written and (x in dag.layout_free or x not in dag.inputs)
    ]
    cold = dict.fromkeys(packed if cold_weights else (), peaks.uncached_bytes)
    warm = sum(count for tensor, count in whole.items() if tensor not in cold)
    return parts | dict.fromkeys(whole, warm) | cold


def _root(stage: Stage) -> Stage:
    return next((at.stage for at in stage.enclosing()), stage)


def _done_share(footprints: Footprints, stage: Stage, op: Compute | Primitive) -> float:
    """Of the stage's points, those that no mask hides."""
    if isinstance(op, Primitive):
        return 1
    return min(unskipped_share(footprints, stage), visible_share(op) if op.is_guarded else 1)


def _vector_instructions(stage: Stage, op: Compute | Primitive, cpu: Cpu) -> float:
    """In multiply-adds. What does not depend on an axis counts once for all its values."""
    if isinstance(op, Primitive):
        return op.operation_count() * op.outputs[0].dtype.arithmetic.bytes / (2 * cpu.vector_bytes)
    extents = {n: axis.extent for n, axis in enumerate(op.all_axes)}
    rows = (INTRINSICS[loop.intrinsic] for loop in stage.loops if loop.intrinsic)
    row = next((row for row in rows if row.is_available(cpu.extensions)), None)
    cost = op.points / row.speed_up if row else body_of(op).cost(extents)
    return cost / vector_lanes(op, cpu.vector_bytes)
