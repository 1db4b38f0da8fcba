"""Transposes vectors in registers, so that strided accesses that are neighbours move whole runs.

Row `r` of a group has the elements at `r + lane * stride`. A lane's elements of all rows are then
contiguous, and are called its *run*.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from tunecli.codegen.builder import Builder, Operand, constant, type_of
from tunecli.ir.dtype import DType

# Reads so many elements at an offset.
Read = Callable[[int, int], Operand]
# x86 shuffles are cheapest within parts of a vector of this many bits.
_PART_BITS = 128
_Picks = tuple[int, ...]


def runs_of(builder: Builder, rows: Sequence[Operand], stride: int) -> list[tuple[int, Operand]]:
    """The values to store, each with its offset, in the order of their addresses."""
    lanes = rows[0].lanes
    if _is_interleaved(len(rows), stride, lanes):
        whole = _joined(builder, rows)
        order = [row * lanes + lane for lane in range(lanes) for row in range(stride)]
        return [(0, builder.picked(whole, order))]
    runs = []
    for first, count in _chunks(len(rows), lanes):
        rounds, places = _network(count, lanes, _PART_BITS // rows[0].dtype.bits)
        vectors = list(rows[first : first + count])
        for distance, picks in rounds:
            vectors = _exchanged(builder, vectors, distance, picks)
        for lane, (vector, start) in enumerate(places):
            run = builder.picked(vectors[vector], range(start, start + count))
            runs.append((first + lane * stride, run))
    return sorted(runs, key=lambda run: run[0])


def rows_of(builder: Builder, read: Read, height: int, stride: int, lanes: int) -> list[Operand]:
    """The inverse of `runs_of`. It reads no element but those of the rows."""
    if _is_interleaved(height, stride, lanes):
        span = height * lanes
        return [picked_from(builder, read, span, range(row, span, stride)) for row in range(height)]
    rows = []
    for first, count in _chunks(height, lanes):
        runs = [read(first + lane * stride, count) for lane in range(lanes)]
        rounds, places = _network(count, lanes, _PART_BITS // runs[0].dtype.bits)
        ordered = [runs[lane] for lane in sorted(range(lanes), key=places.__getitem__)]
        each = lanes // count
        vectors = [_joined(builder, ordered[n : n + each]) for n in range(0, lanes, each)]
        for distance, picks in reversed(rounds):
            vectors = _exchanged(builder, vectors, distance, tuple(map(picks.index, sorted(picks))))
        rows += vectors
    return rows


def picked_from(builder: Builder, read: Read, span: int, offsets: Sequence[int]) -> Operand:
    """The elements at `offsets`, from a contiguous read of the first `span`.

    A few bytes are about to be widened. One shuffle within each part of a vector gives them a word
    each, where LLVM would first gather them with several.
    """
    whole, size = read(0, span), _PART_BITS // 8
    groups = [offsets[n : n + 4] for n in range(0, len(offsets), 4)]
    starts = [min(*group, span - size) for group in groups]
    is_narrow = whole.dtype is DType.UINT8 and len(offsets) in (8, 16) and span >= size
    if not is_narrow or any(max(group) >= start + size for group, start in zip(groups, starts)):
        return builder.picked(whole, offsets)
    parts = _joined(builder, [read(start, size) for start in starts])
    own = (n * size + x - starts[n] for n, group in enumerate(groups) for x in group)
    picks = [pick for byte in own for pick in (byte, *[parts.lanes] * 3)]
    spread = builder.shuffle(parts, constant(0, parts.dtype, parts.lanes), picks)
    words = builder.pure(f"bitcast {spread} to {type_of(DType.UINT32, len(offsets))}")
    return builder.convert("trunc", Operand(words, DType.UINT32, len(offsets)), whole.dtype)


def _is_interleaved(height: int, stride: int, lanes: int) -> bool:
    """Whether the rows fill their span, in a way that LLVM shuffles as well as the network."""
    return height == stride and (height < 4 or height.bit_count() > 1) and height < 2 * lanes


def _chunks(height: int, lanes: int) -> Iterator[tuple[int, int]]:
    """The first row and the number of rows of each part that is transposed by itself. That number
    is a power of two which divides `lanes`."""
    first = 0
    while first < height:
        count = min(1 << (height - first).bit_length() - 1, lanes & -lanes)
        yield first, count
        first += count


@cache
def _network(
    count: int, lanes: int, part: int
) -> tuple[list[tuple[int, _Picks]], list[tuple[int, int]]]:
    """The rounds that transpose `count` vectors, and the vector and position of each lane's run.

    A round pairs the vectors that are `distance` apart. It interleaves their pieces of that many
    elements: those of the low halves of each part give one vector, and the high halves the other.
    """
    rounds, held = [], [[(row, lane) for lane in range(lanes)] for row in range(count)]
    for distance in (1 << n for n in range(count.bit_length() - 1)):
        span = part if distance < part and lanes % part == 0 else lanes
        picks = tuple(
            source + start + half + piece + n
            for half in (0, span // 2)
            for start in range(0, lanes, span)
            for piece in range(0, span // 2, distance)
            for source in (0, lanes)
            for n in range(distance)
        )
        rounds.append((distance, picks))
        for low in (n for n in range(count) if not n & distance):
            both = [(held[low] + held[low + distance])[pick] for pick in picks]
            held[low], held[low + distance] = both[:lanes], both[lanes:]
    places = {x: (vector, n) for vector, each in enumerate(held) for n, x in enumerate(each)}
    return rounds, [places[0, lane] for lane in range(lanes)]


def _exchanged(
    builder: Builder, vectors: Sequence[Operand], distance: int, picks: _Picks
) -> list[Operand]:
    lanes, result = vectors[0].lanes, []
    for n in range(len(vectors)):
        own = picks[lanes:] if n & distance else picks[:lanes]
        result.append(builder.shuffle(vectors[n & ~distance], vectors[n | distance], own))
    return result


def _joined(builder: Builder, parts: Sequence[Operand]) -> Operand:
    """Scalars or vectors of one length, end to end."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        return builder.vector(parts)
    middle = (len(parts) + 1) // 2
    first, second = _joined(builder, parts[:middle]), _joined(builder, parts[middle:])
    padded = second
    if second.lanes < first.lanes:
        padded = builder.picked(second, [n % second.lanes for n in range(first.lanes)])
    return builder.shuffle(first, padded, range(first.lanes + second.lanes))
