"""Shares the iterations of a parallel loop among threads, by work stealing.

Each thread has a queue with one contiguous range, so it meets the same data in every call. It takes
chunks from the front of that, and then from the back of its neighbours'. Cores are seldom equally
fast: some are smaller, and some share their ports with another process.

A queue is four words: the chunks taken from the front and from the back, in the two halves of the
first; the start and the end of its range; and the length of a chunk.
"""

from collections.abc import Callable, Sequence

from tunecli.codegen.builder import Builder, Operand, constant
from tunecli.ir.dtype import DType

_MOST_QUEUES, _QUEUE_BYTES = 64, 128  # Some CPUs fetch cache lines in pairs.
_CHUNKS = 32  # In a queue, at most.
_VISITS = 4  # The queues that a thread takes from, its own included.
_HALF = 32


def fill_queues(builder: Builder, iterations: Operand, threads: Operand) -> tuple[str, Operand]:
    """Gives the address of the queues, and their number. Only one loop may use them at a time."""
    queues = builder.hoisted(f"alloca [{_MOST_QUEUES * _QUEUE_BYTES} x i8], align 64", 0)
    wanted = builder.intrinsic("smax", builder.convert("sext", threads, DType.INT64), _number(1))
    count = builder.intrinsic("smin", wanted, _number(_MOST_QUEUES))
    total = builder.intrinsic("smax", iterations, _number(0))
    with builder.loop("0", count.ref) as counter:
        queue = Operand(counter, DType.INT64)
        start, end = (
            builder.binary("udiv", builder.binary("mul", total, x), count)
            for x in (queue, builder.binary("add", queue, _number(1)))
        )
        rounded = builder.binary("add", builder.binary("sub", end, start), _number(_CHUNKS - 1))
        words = _number(0), start, end, builder.binary("udiv", rounded, _number(_CHUNKS))
        for word, address in zip(words, _words(builder, queues, queue)):
            builder.do(f"store {word}, ptr {address}")
    return queues, count


def take_chunks(
    builder: Builder, queues: str, numbers: Sequence[str], run: Callable[[str, str], None]
) -> None:
    """Emits `run(start, stop)` in a loop over the chunks that this thread gets. The `numbers` are
    that of the queues, the thread's own, and that of the threads in its team."""
    count, thread, team = (Operand(number, DType.INT64) for number in numbers)
    # OpenMP may give fewer threads than were asked for, and some queues then have no owner.
    few = builder.intrinsic("smin", count, _number(_VISITS))
    visits = builder.select(builder.binary("icmp slt", team, count), count, few)
    with builder.loop("0", visits.ref) as counter:
        visit = Operand(counter, DType.INT64)
        is_own = builder.binary("icmp eq", visit, _number(0))
        queue = builder.binary("urem", builder.binary("add", thread, visit), count)
        words = _words(builder, queues, queue)

        def take() -> tuple[Sequence[Operand], Operand]:
            start, stop, has_more = _next_chunk(builder, words, is_own)
            run(start.ref, stop.ref)
            return (), has_more

        builder.repeat((), take)


def _next_chunk(builder: Builder, words: Sequence[str], is_own: Operand) -> Sequence[Operand]:
    """Its start and its end, which may leave it empty, and whether anything is left after it."""
    one = builder.select(is_own, _number(1), _number(1 << _HALF))
    taken = Operand(builder.fresh(f"atomicrmw add ptr {words[0]}, {one} monotonic"), DType.INT64)
    first, last, step = (
        Operand(builder.fresh(f"load i64, ptr {x}"), DType.INT64) for x in words[1:]
    )
    front = builder.binary("and", taken, _number((1 << _HALF) - 1))
    back = builder.binary("lshr", taken, _number(_HALF))
    low = builder.binary("add", first, builder.binary("mul", front, step))
    high = builder.binary("sub", last, builder.binary("mul", back, step))
    own_end = builder.intrinsic("smin", builder.binary("add", low, step), high)
    stolen_start = builder.intrinsic("smax", builder.binary("sub", high, step), low)
    start, stop = builder.select(is_own, low, stolen_start), builder.select(is_own, own_end, high)
    return start, stop, builder.binary("icmp slt", own_end, high)


def _words(builder: Builder, queues: str, queue: Operand) -> list[str]:
    base = builder.pure(f"getelementptr [{_QUEUE_BYTES} x i8], ptr {queues}, {queue}")
    return [builder.pure(f"getelementptr i64, ptr {base}, i64 {n}") for n in range(4)]


def _number(value: int) -> Operand:
    return constant(value, DType.INT64)
