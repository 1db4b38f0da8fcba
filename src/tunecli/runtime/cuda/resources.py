"""Device memory and loaded code, which last as long as their Python objects."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tunecli.codegen.compiled import Compiled, KernelLaunch
from tunecli.errors import DeviceError
from tunecli.runtime.cuda.context import Context


class Allocation:
    def __init__(self, context: Context, size: int) -> None:
        with context.current():
            self.size, self.address = size, context.allocate(max(size, 1))
        _release_with(self, context, context.free, self.address)


class LoadedBinary:
    """A binary on the device of `context`."""

    def __init__(self, context: Context, binary: Compiled) -> None:
        with context.current():
            self._launches, self._module = binary.launches, context.load_binary(binary)
        _release_with(self, context, context.unload, self._module)

    def launch(
        self, context: Context, buffers: Sequence[int], launches: Sequence[KernelLaunch] = ()
    ) -> None:
        """Queues its kernels, as `launches` has them for other sizes if that is given.
        The context is current, and may have any stream of that device."""
        for launch in launches or self._launches:
            if all(launch.grid):
                context.launch(self._module, launch, buffers)


class LaunchGraph:
    """The work that `submit` queues on the stream of `context`, which is current. Launching it
    takes one call of the driver."""

    def __init__(self, context: Context, submit: Callable[[], None]) -> None:
        self._graph = context.record_graph(submit)
        _release_with(self, context, context.destroy_graph, self._graph)

    def launch(self, context: Context) -> None:
        context.launch_graph(self._graph)


def _release_with(owner: object, context: Context, release: Callable[[Any], None], it: Any) -> None:
    """Work that uses it may still be queued, and the driver does not promise to wait for that."""

    def finish() -> None:
        with suppress(DeviceError), context.current():  # After a fault the driver refuses all.
            context.wait_for_all_streams()
            release(it)

    weakref.finalize(owner, finish).atexit = False
