import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from support import CPU, run
from tunecli import te
from tunecli.dag.tensor import dag_of

PARALLEL = [["AN", 1, 0, 3]]


def visits(length, threads):
    """The kernel adds 1 in place, so an iteration that is lost or repeated shows."""
    x = te.placeholder((length,), "int32")
    counts = np.zeros(length, np.int32)
    dag = dag_of([x, te.compute(x.shape, lambda i: x[i] + 1)])
    run(dag, PARALLEL, [counts], cpu=replace(CPU, threads=threads), outputs=[counts])
    return counts


@pytest.mark.parametrize(("length", "threads"), [(2, 5), (67, 2), (100_003, 3), (1000, 70)])
def test_each_iteration_runs_once(length, threads):
    assert (visits(length, threads) == 1).all()


def test_a_team_that_is_smaller_than_was_asked_for_takes_every_queue(monkeypatch, request):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    monkeypatch.setenv("PYTHONPATH", ":".join([str(request.path.parent), *sys.path]))
    script = "from test_stealing import visits; print(set(visits(1000, 9).tolist()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1}\n"
