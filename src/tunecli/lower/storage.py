"""Gives every tensor its memory and its index map."""

from __future__ import annotations

from collections.abc import Sequence

from tunecli.dag.analysis import Access, accesses
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import For, LoopKind, Stmt, Store, branch
from tunecli.lower.layout import Digit, IndexMap, Storage, plain_digits, reading_order
from tunecli.lower.loops import vector_loop
from tunecli.schedule.bounds import Bounds
from tunecli.schedule.state import Stage, State

_PARALLEL_PACKING_BYTES = 1 << 17


def argument_storage(tensor: Buffer) -> Storage:
    index_map = IndexMap.of(plain_digits(tensor.shape))
    memory = Buffer(tensor.name, (tensor.size,), tensor.dtype)
    return Storage(memory, (ZERO,) * len(tensor.shape), index_map)


def assign_storage(state: State, bounds: Bounds) -> dict[Buffer, Storage]:
    """Arguments are plain arrays. A temporary has the size of its box, and float32 for float16."""
    storage = {t: argument_storage(t) for t in state.dag.inputs + state.dag.outputs}
    for stage, stage_bounds in bounds.items():
        starts = tuple(interval.start for interval in stage_bounds.box)
        shape = [interval.extent for interval in stage_bounds.box]
        for tensor in stage.op.outputs:
            if tensor not in storage:
                packed = _packed_digits(tensor, starts, shape, bounds) if stage.packed else None
                index_map = IndexMap.of(packed or plain_digits(shape), stage.alignments)
                memory = Buffer(tensor.name, (index_map.size,), _held_as(tensor, stage))
                storage[tensor] = Storage(memory, starts, index_map)
    return storage


def _held_as(tensor: Buffer, stage: Stage) -> DType:
    narrow = tensor.dtype in (DType.INT8, DType.UINT8) and not stage.compute.reducer
    return DType.INT16 if stage.widened and narrow else tensor.dtype.arithmetic


def packed_input(tensor: Buffer, bounds: Bounds) -> Storage | None:
    """A layout-free input in reading order; None if it has none, or is in that order already."""
    starts = (ZERO,) * len(tensor.shape)
    digits = _packed_digits(tensor, starts, tensor.shape, bounds)
    order = [(d.dimension, -d.divisor) for d in digits or () if d.radix > 1]
    if not digits or order == sorted(order):
        return None
    index_map = IndexMap.of(digits)
    memory = Buffer(f"{tensor.name}.packed", (index_map.size,), tensor.dtype)
    return Storage(memory, starts, index_map)


def why_unpacked(tensor: Buffer, bounds: Bounds) -> str:
    if len(_reads(tensor, bounds)) != 1:
        return "it is read in several ways, so no one order suits it"
    if library := _reads(tensor, bounds)[0][0].library:
        return f"{library} reads it"
    return "this schedule gains nothing from packing it"


def packing_loops(tensor: Buffer, plain: Storage, packed: Storage, lanes: int) -> Stmt:
    """Copies a tensor into its packed form, in the order of the packed memory."""
    digits = [digit for digit in packed.index_map.digits if digit.radix > 1]
    counters = [Var(f"p{n}", digit.radix) for n, digit in enumerate(digits)]
    indices = [ZERO] * len(tensor.shape)
    for digit, counter in zip(digits, counters):
        indices[digit.dimension] += Index.of(counter) * digit.divisor
    body: Stmt = Store((packed.element(indices),), (plain.element(indices),))
    for index, size in zip(indices, tensor.shape):
        body = branch(is_negative(index - size), body)
    body = vector_loop(counters[-1], body, lanes)
    for counter in reversed(counters[:-1]):
        threaded = counter is counters[0] and tensor.bytes >= _PARALLEL_PACKING_BYTES
        body = For(counter, body, LoopKind.PARALLEL if threaded else LoopKind.SERIAL)
    return body


def _reads(tensor: Buffer, bounds: Bounds) -> list[tuple[Stage, Access]]:
    return [(s, a) for s in bounds for a in accesses(bounds[s].op) if a.buffer is tensor]


def _packed_digits(
    tensor: Buffer, starts: Sequence[Index], shape: Sequence[int], bounds: Bounds
) -> list[Digit] | None:
    """A tensor has a reading order only if it is read in one way, and by our own loops."""
    reads = _reads(tensor, bounds)
    if len(reads) != 1 or reads[0][0].library:
        return None
    reader, access = reads[0]
    depths = {bounds[at.stage].counters[at.loop]: n for n, at in enumerate(reader.nest())}
    indices = [
        index and index.substitute(bounds[reader].axes) - start
        for index, start in zip(access.indices, starts)
    ]
    return reading_order(indices, shape, depths)
