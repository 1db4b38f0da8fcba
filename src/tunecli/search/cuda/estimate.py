"""Estimates a schedule's time on a GPU. The terms of the estimate are its features."""

from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter

from tunecli.dag.operation import Primitive
from tunecli.matrix.kernel import matrix_kernels
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cuda.counter import KernelCounter
from tunecli.search.cuda.matrix.counter import MatrixCounter
from tunecli.search.cuda.timing import kernel_timing
from tunecli.search.cuda.work import KernelWork
from tunecli.search.footprint import Footprints
from tunecli.search.space import Description, feature_row
from tunecli.target.gpu import Gpu

_DESCRIBED_KERNELS = 3
# The best float32 products unroll this many instructions, so only more counts against a schedule.
_USUAL_CODE_SIZE = 3000
_PRIMITIVE_THREADS = 256
_counts_of = attrgetter(*(field.name for field in fields(KernelWork)))


def describe(footprints: Footprints, gpu: Gpu) -> Description:
    """Raises a ScheduleError if a kernel breaks one of the device's limits."""
    rows, seconds, code = [], 0.0, 0.0
    works = [
        (max(footprints.programs[stage].points for stage in members), work)
        for members, work in kernel_works(footprints, gpu)
    ]
    # They come last among the features, since no choice changes them.
    works += [(0, primitive_work(op)) for op in footprints.state.dag.primitives]
    for points, work in works:
        timing = kernel_timing(work, gpu)
        seconds, code = seconds + timing.seconds, code + work.code_size
        rows.append((points, [timing.seconds * gpu.hertz, *timing[1:], *_counts_of(work)]))
    rows.sort(key=lambda row: -row[0])
    totals = [seconds * gpu.hertz, len(rows)]
    features = feature_row(totals, [row for _, row in rows], _DESCRIBED_KERNELS)
    # The assembler is quick next to the CPU's code generator.
    return Description(seconds, features, max(code - _USUAL_CODE_SIZE, 0) / 16)


def primitive_work(op: Primitive) -> KernelWork:
    """A rough count will do, since it is the same in every schedule."""
    blocks = ceil_div(max(tensor.size for tensor in op.outputs), _PRIMITIVE_THREADS)
    return KernelWork(
        blocks=blocks,
        threads=_PRIMITIVE_THREADS,
        float_instructions=op.operation_count() / (blocks * _PRIMITIVE_THREADS),
        footprint_bytes=sum(tensor.bytes for tensor in (*op.inputs, *op.outputs)),
    )


def kernel_works(footprints: Footprints, gpu: Gpu) -> Iterator[tuple[list[Stage], KernelWork]]:
    """The stages and the work of each kernel, in the order of their launches."""
    matrix = matrix_kernels(footprints.state, footprints.programs, gpu)
    for root, members in footprints.state.trees().items():
        counter = (
            MatrixCounter(matrix[root], gpu)
            if root in matrix
            else KernelCounter(footprints, members, gpu)
        )
        gpu.require_room(root.name, counter.grid, counter.block, counter.work.shared_bytes)
        yield members, counter.work
