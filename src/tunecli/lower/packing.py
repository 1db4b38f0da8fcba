"""Packing: the index map that stores a tensor in the order in which it is read."""

from collections.abc import Mapping, Sequence

from tunecli.dag.analysis import Access, accesses
from tunecli.ir.buffer import Buffer, Digit, IndexMap
from tunecli.ir.index import ZERO, Atom, Division, Index, Length, Var
from tunecli.records.record import InputLayout, Layout
from tunecli.schedule.bounds import Bounds
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.state import Stage, State

_MOST_PHASES = 8


def packed_input(tensor: Buffer, bounds: Bounds) -> Buffer | None:
    """A layout-free input in reading order; None if it has none, or is in that order already."""
    digits = packed_digits(tensor, (ZERO,) * len(tensor.shape), tensor.shape, bounds)
    order = [(d.dimension, -d.divisor) for d in digits or () if d.radix != 1]
    if not digits or order == sorted(order):
        return None
    return Buffer(f"{tensor.name}.packed", tensor.shape, tensor.dtype, layout=IndexMap.of(digits))


def packing_of(tensor: Buffer, state: State, bounds: Bounds, layout: Layout) -> InputLayout:
    """What a CPU kernel does with a layout-free input."""
    is_packed = precomputed_from(tensor, state, bounds) or packed_input(tensor, bounds)
    if is_packed and layout is not Layout.PLAIN:
        return InputLayout(layout)
    if len(reads := _reads(tensor, bounds)) != 1:
        return InputLayout(Layout.PLAIN, "no one order suits what is read in several ways")
    if library := reads[0][0].library:
        return InputLayout(Layout.PLAIN, f"{library} takes plain arrays")
    return InputLayout(Layout.PLAIN, "this schedule gains nothing from packing")


def precomputed_from(tensor: Buffer, state: State, bounds: Bounds) -> Stage | None:
    """The stage with that hint whose one input is `tensor`, if the hint can be honoured."""
    readers = [stage for stage, own in bounds.items() if tensor in own.op.inputs]
    if len(readers) != 1 or not (stage := readers[0]).precomputed:
        return None
    op, is_alone = bounds[stage].op, not (stage.attach_point or state.attached(stage))
    is_map = not op.reducer and len(op.inputs) == len(op.outputs) == 1 and not op.varies
    return stage if is_alone and is_map and not state.is_output(stage) else None


def packed_digits(
    tensor: Buffer, starts: Sequence[Index], shape: Sequence[Length], bounds: Bounds
) -> list[Digit] | None:
    """A tensor has a reading order only if it is read in one way, and by generated code."""
    reads = _reads(tensor, bounds)
    if len(reads) != 1 or reads[0][0].library:
        return None
    reader, access = reads[0]
    depths = {bounds[at.stage].counters[at.loop]: n for n, at in enumerate(reader.nest())}
    indices = [
        index and index.substitute(bounds[reader].axes) - start
        for index, start in zip(access.indices, starts)
    ]
    return _reading_order(indices, shape, depths)


def _reads(tensor: Buffer, bounds: Bounds) -> list[tuple[Stage, Access]]:
    return [(s, a) for s in bounds for a in accesses(bounds[s].op) if a.buffer is tensor]


def _reading_order(
    indices: Sequence[Index | None], shape: Sequence[Length], depths: Mapping[Var, int]
) -> list[Digit]:
    """Digits that lay a tensor out in the order in which loops read it at `indices`.

    A dimension that tiled loops run through gets a digit for each of them. Any other, such as one
    under a sliding window, stays whole, at the place of its innermost loop. If the innermost loop
    of all strides through it, the elements that this loop reads in one go are put together.
    """

    def place(atom: Atom) -> tuple[int, int]:
        depth = max(depths.get(var, -1) for var in atom.variables)
        return depth, -_step(atom)

    innermost = max((depth for var, depth in depths.items() if var.extent > 1), default=None)
    placed: list[tuple[tuple[int, int], Digit]] = []
    for dimension, (index, size) in enumerate(zip(indices, shape)):
        terms = sorted(index.terms.items(), key=lambda term: term[1]) if index else []
        weights = [weight for _, weight in terms]
        tiled = (
            index
            and index.offset == 0
            and weights[:1] == [1]
            and all(
                above == weight * (atom.high + 1)
                for (atom, weight), above in zip(terms, weights[1:])
            )
        )
        if not tiled:
            last, step = max(
                ((place(atom), weight) for atom, weight in terms), default=((-1, 0), 1)
            )
            if last == (innermost, -1) and 1 < step <= _MOST_PHASES:
                placed.append((last, Digit(dimension, 1, step, top=False)))
                placed.append((last, Digit(dimension, step, ceil_div(size, step))))
            else:
                placed.append((last, Digit(dimension, 1, size)))
            continue
        for atom, weight in terms:
            top = weight == weights[-1]
            radix = ceil_div(size, weight) if top else atom.high + 1
            placed.append((place(atom), Digit(dimension, weight, radix, top)))
    return [digit for _, digit in sorted(placed, key=lambda entry: entry[0])]


def _step(atom: Atom) -> int:
    """How many iterations of its loop pass before a part of a fused loop changes."""
    if not isinstance(atom, Division):
        return 1
    below = max(map(_step, atom.dividend.terms))
    return below if atom.remainder else below * atom.divisor
