"""Prefetching the next panel of a product's operand."""

import re

import pytest

from support import loop_ir, matmul, mismatch, module
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Layout
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

HASWELL = cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"))


def product(rows, terms, columns=64):
    """Tiles of 2 x 8, with those of one column next to each other."""
    steps = [["SP", 2, 1, columns, [8], 1], ["SP", 2, 0, rows, [2], 1], ["RE", 2, [2, 0, 4, 1, 3]]]
    steps += [["AN", 2, 3, 1], ["AN", 2, 4, 2], ["PR", 2, 0, "tunecli.prefetch_panels"]]
    return dag_of(matmul(rows, terms, columns, layout_free=True)), steps


def prefetched(rows, terms, layout=Layout.PREPACKED):
    return re.findall(r"prefetch\(([\w.]+\[.*\])", loop_ir(*product(rows, terms), layout, HASWELL))


def test_the_tiles_that_share_a_panel_divide_the_next_among_them():
    # A panel has 128 x 8 elements, and each of the 8 tiles asks for 128 of the next.
    assert prefetched(16, 128) == ["B.packed[j.0 * 1024 + i.0 * 128 + r + 1024]"]
    assert "prefetcht1" in module(*product(16, 128), Layout.PREPACKED, HASWELL).assembly()


def test_a_short_panel_is_asked_for_a_page_ahead():
    assert prefetched(16, 32) == ["B.packed[j.0 * 256 + i.0 * 32 + r + 1024]"]


def test_what_is_not_a_panel_is_left_to_the_hardware():
    assert not prefetched(16, 128, Layout.PLAIN)  # The rows of a column are not contiguous.
    assert not prefetched(2, 128)  # One tile reads one stream.
    assert not prefetched(16, HASWELL.cache_bytes[1] // 32)  # Two would not fit in the cache.


@pytest.mark.parametrize("layout", list(Layout))
@pytest.mark.parametrize("shape", [(16, 128, 64), (15, 37, 29)])
def test_the_result_is_the_same(layout, shape):
    assert mismatch(*product(*shape), layout) is None
