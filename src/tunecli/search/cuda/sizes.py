"""The lengths that suit a GPU, as weighted options for a choice."""

from math import log2

from tunecli.dag.analysis import cached
from tunecli.search.arrange import utilisation

VECTOR_BYTES = 16


@cached
def lengths_for(extent: int, most: int) -> dict[int, float]:
    """Powers of two and divisors, weighted by how little of the last tile is wasted."""
    lengths = range(1, min(most, extent) + 1)
    return {
        n: utilisation(extent, n) ** 4 for n in lengths if n.bit_count() == 1 or extent % n == 0
    }


@cached
def vector_lengths(row: int, item_bytes: int) -> dict[int, float]:
    """The vectors that a row is made of. Lowering keeps one only if it is aligned."""
    return {n: n for n in (1, 2, 4, 8, 16) if row % n == 0 and n * item_bytes <= VECTOR_BYTES}


@cached
def thread_counts(extent: int, most: int, typical: int, least: int = 32) -> dict[int, float]:
    """Powers of two, up to the first that covers the extent."""
    top = min(1 << (extent - 1).bit_length(), 1 << most.bit_length() - 1)
    counts = [1 << n for n in range(top.bit_length()) if 1 << n >= min(least, top)]
    return {n: 0.5 ** abs(log2(n / typical)) for n in counts}
