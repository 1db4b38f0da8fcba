"""Times work on a GPU by its own clock, leaving out what it takes the host to submit it.

The calls to be timed are recorded into a graph, which starts them back to back. A warm-up launch
or a cache flush is queued first, so that the GPU is still busy when the timed graph arrives.
"""

import weakref
from collections.abc import Callable
from typing import Any

from tunecli.runtime.cuda.driver import Driver, call, driver
from tunecli.runtime.cuda.executable import Allocation

_MOST_CALLS = 128
_RESOLUTION = 0.5e-6
# Above these seconds the launch overhead is negligible, so no warm-up launch is queued.
_LONG = 2e-3


class GpuClock:
    """With `flushed_bytes`, that much memory is written before every call, to empty L2."""

    def __init__(self, context: Driver, flushed_bytes: int = 0) -> None:
        self._context, self._cuda = context, driver()
        self._events = [call(self._cuda.cuEventCreate, 0) for _ in range(2)]
        self._flush = Allocation(context, flushed_bytes) if flushed_bytes else None

    def timer(self, submit: Callable[[], None]) -> Callable[[int], float]:
        """A function from a number of calls to the seconds that each took."""
        cuda, stream = self._cuda, self._context.stream
        graphs: dict[int, Any] = {}
        known: list[float] = []

        def run(count: int) -> float:
            if not known:  # This also looks the kernels up, which must not happen in a recording.
                known.append(self._between_events(submit))
                return known[0]
            count = 1 if self._flush else min(1 << (count - 1).bit_length(), _MOST_CALLS)
            if count not in graphs:
                graphs[count] = self._recorded(submit, count)
            if self._flush:
                self._context.fill(self._flush.address, 0, self._flush.size)
            elif known[0] < _LONG:
                call(cuda.cuGraphLaunch, graphs[count], stream)
            seconds = self._between_events(lambda: call(cuda.cuGraphLaunch, graphs[count], stream))
            return seconds / count

        weakref.finalize(run, lambda: list(map(cuda.cuGraphExecDestroy, graphs.values())))
        return run

    def _between_events(self, submit: Callable[[], None]) -> float:
        cuda, (start, end) = self._cuda, self._events
        call(cuda.cuEventRecord, start, self._context.stream)
        submit()
        call(cuda.cuEventRecord, end, self._context.stream)
        call(cuda.cuEventSynchronize, end)
        return max(float(call(cuda.cuEventElapsedTime, start, end)) / 1e3, _RESOLUTION)

    def _recorded(self, submit: Callable[[], None], count: int) -> Any:
        cuda, stream = self._cuda, self._context.stream
        # In the relaxed mode it does no harm if the collector frees memory meanwhile.
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(cuda.cuStreamBeginCapture, stream, mode)
        for _ in range(count):
            submit()
        graph = call(cuda.cuStreamEndCapture, stream)
        executable = call(cuda.cuGraphInstantiate, graph, 0)
        call(cuda.cuGraphDestroy, graph)
        return executable
