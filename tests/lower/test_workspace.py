"""Scratch buffers share memory when they are never live together, and only then."""

import pytest

from support import mismatch, module
from tunecli import te
from tunecli.dag.tensor import dag_of

ROWS, COLUMNS = 4, 4096
ROW_BYTES, PAGE = 4 * COLUMNS, 4096


def chain(length, last_reads_first=False):
    """Each stage reads its row backwards, so one that overwrote its input would be wrong."""
    tensors = [te.placeholder((ROWS, COLUMNS), name="X")]
    for _ in range(length):
        tensors.append(
            te.compute(tensors[0].shape, lambda i, j: tensors[-1][i, COLUMNS - 1 - j] + 1)
        )
    return dag_of([tensors[0], tensors[-1] + (tensors[1] if last_reads_first else 1)])


@pytest.mark.parametrize(("last_reads_first", "live"), [(False, 2), (True, 3)])
def test_a_chain_needs_room_only_for_what_is_live(last_reads_first, live):
    dag = chain(8, last_reads_first)
    assert module(dag, []).compiled().workspace.global_bytes == live * ROWS * ROW_BYTES + PAGE
    assert mismatch(dag, []) is None


def test_so_does_a_chain_inside_each_thread():
    dag = chain(8)
    steps = [["AN", 9, 0, 3], *(["CA", stage, 9, 0] for stage in range(8, 0, -1))]
    workspace = module(dag, steps).compiled().workspace
    assert (workspace.global_bytes, workspace.local_bytes) == (0, 2 * ROW_BYTES + PAGE)
    assert mismatch(dag, steps) is None


def test_a_buffer_that_a_loop_reads_stays_live_for_all_its_iterations():
    assert mismatch(chain(4), [["CA", stage, 5, 0] for stage in (4, 3, 2)]) is None
