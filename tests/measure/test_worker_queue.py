"""Requests that workers answer in the background."""

import os
import time
from contextlib import closing
from functools import partial
from operator import call
from types import SimpleNamespace

import pytest

from tunecli.measure.failure import OutOfTime
from tunecli.measure.messages import BuildCandidate
from tunecli.measure.worker import WorkerError
from tunecli.measure.worker_queue import WorkerQueue


def test_a_crash_costs_one_request_and_closing_abandons_the_rest():
    """The builder's `build` calls what it is given."""

    with closing(WorkerQueue(partial(SimpleNamespace, build=call), 1, 1 << 30)) as queue:
        work = os.abort, partial(abs, -3), partial(time.sleep, 60), os.getpid
        crashed, answered, slow, waiting = (queue.submit(BuildCandidate(x), 60) for x in work)
        with pytest.raises(WorkerError, match="signal 6"):
            crashed.result()
        assert answered.result() == 3
    assert waiting.cancelled() and (slow.cancelled() or isinstance(slow.exception(), OutOfTime))
