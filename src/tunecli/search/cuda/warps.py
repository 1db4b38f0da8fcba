"""What one access costs a warp, given how far apart the addresses of its threads lie."""

from __future__ import annotations

from collections import Counter

from tunecli.dag.analysis import cached
from tunecli.target.gpu import WARP

SECTOR, LINE = 32, 128
_BANKS, _WORD = 32, 4

# The step in bytes and the extent of each digit of a thread's number, the fastest first.
Digits = tuple[tuple[int, int], ...]


def _addresses(digits: Digits) -> list[int]:
    addresses = [0]
    for step, extent in digits:
        if len(addresses) >= WARP:
            break
        addresses = [a + n * step for n in range(min(extent, WARP)) for a in addresses][:WARP]
    return addresses


@cached
def bank_cycles(digits: Digits, width: int) -> int:
    """Shared memory gives one word from each bank a cycle, to however many threads want it."""
    starts = {address // _WORD for address in _addresses(digits)}
    words = {start + n for start in starts for n in range(max(width // _WORD, 1))}
    return max(*Counter(word % _BANKS for word in words).values(), width // 8)


@cached
def lines_and_sectors(digits: Digits) -> tuple[int, int]:
    """The cache handles one line a cycle, and memory moves whole sectors."""
    addresses = _addresses(digits)
    return len({a // LINE for a in addresses}), len({a // SECTOR for a in addresses})
