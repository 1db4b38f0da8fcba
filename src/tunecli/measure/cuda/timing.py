"""Times work on a GPU by its own clock, leaving out what it takes the host to submit it.

The calls to be timed are recorded into a graph, which starts them back to back. A warm-up launch
or a cache flush is queued first, so that the GPU is still busy when the timed graph arrives.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any

from tunecli.errors import DeviceError
from tunecli.runtime.cuda.api import call, driver
from tunecli.runtime.cuda.driver import Driver
from tunecli.runtime.cuda.resources import Allocation

_MOST_CALLS = 128
_RESOLUTION = 0.5e-6
# Above these seconds the launch overhead is negligible, so no warm-up launch is queued.
_LONG = 2e-3


class GpuClock:
    """With `flushed_bytes`, that much memory is written before every call, to empty L2."""

    def __init__(self, context: Driver, flushed_bytes: int = 0) -> None:
        self._context, self._cuda = context, driver()
        with context.current():
            self._events = [call(self._cuda.cuEventCreate, 0) for _ in range(2)]
        self._flush = Allocation(context, flushed_bytes) if flushed_bytes else None

    def timer(self, submit: Callable[[], None]) -> Callable[[int], float]:
        """A function from a number of calls to the seconds that each took. The first time, it
        makes exactly one call, whose time includes whatever the driver had left to load."""
        graphs: dict[int, Any] = {}
        fastest = inf

        def run(count: int) -> float:
            nonlocal fastest
            with self._context.current():
                if fastest == inf:
                    seconds = self._between_events(submit)
                else:
                    count = 1 if self._flush else min(1 << (count - 1).bit_length(), _MOST_CALLS)
                    if count not in graphs:
                        graphs[count] = self._recorded(submit, count)
                    seconds = self._time_graph(graphs[count], fastest < _LONG) / count
            fastest = min(fastest, seconds)
            return seconds

        weakref.finalize(run, self._destroy, graphs).atexit = False
        return run

    def _time_graph(self, graph: Any, is_short: bool) -> float:
        def launch() -> None:
            self._context.launch_graph(graph)

        if self._flush:
            self._context.fill(self._flush.address, 0, self._flush.size)
        elif is_short:
            launch()
        return self._between_events(launch)

    def _between_events(self, submit: Callable[[], None]) -> float:
        cuda, (start, end) = self._cuda, self._events
        call(cuda.cuEventRecord, start, self._context.stream)
        submit()
        call(cuda.cuEventRecord, end, self._context.stream)
        call(cuda.cuEventSynchronize, end)
        return max(float(call(cuda.cuEventElapsedTime, start, end)) / 1e3, _RESOLUTION)

    def _recorded(self, submit: Callable[[], None], count: int) -> Any:
        def repeat() -> None:
            for _ in range(count):
                submit()

        return self._context.record_graph(repeat)

    def _destroy(self, graphs: dict[int, Any]) -> None:
        with suppress(DeviceError), self._context.current():
            for graph in graphs.values():
                self._context.destroy_graph(graph)
