"""A model loaded on a GPU, or in the emulator. A call waits for its results."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tunecli.codegen.compiled import Compiled
from tunecli.codegen.dispatch import nearest
from tunecli.codegen.model.arena import aligned
from tunecli.codegen.model.program import LinkedCall, ModelProgram, Place, Transfer
from tunecli.errors import ArgumentError, DeviceError
from tunecli.ir.index import Var, length_at
from tunecli.models.plan import Plan
from tunecli.runtime.arrays import AnyArray, Array, DeviceArray
from tunecli.runtime.cuda.context import Context
from tunecli.runtime.cuda.executable import require_grids, send
from tunecli.runtime.cuda.resources import Allocation, LaunchGraph, LoadedBinary
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.runtime.model.signature import ModelSignature, shape_at
from tunecli.runtime.model.weights import packed_weights

_MOST_GRAPHS = 64


@dataclass
class _Arena:
    """The temporaries and then copies of the inputs and the outputs, so that a graph finds them at
    the same addresses in each call. `graphs` has the sizes that were used last. Recording is slow,
    so those that came only once have None."""

    memory: Allocation
    graphs: OrderedDict[tuple[int, ...], LaunchGraph | None] = field(default_factory=OrderedDict)


@dataclass(frozen=True)
class _Addresses:
    """Those of one inference."""

    values: dict[Var, int]
    starts: dict[object, int]

    def of(self, place: Place) -> int:
        return self.starts[place.memory] + length_at(place.offset, self.values)


class GpuModel(ModelExecutable):
    """It runs on the device of `context`, on the stream of the arrays that are there."""

    def __init__(
        self, plan: Plan, program: ModelProgram, binaries: Sequence[Compiled], context: Context
    ) -> None:
        super().__init__(ModelSignature(plan), program)
        self._context, self._inputs = context, len(plan.inputs)
        self._loaded = {binary.symbol: LoadedBinary(context, binary) for binary in binaries}
        self._weights = Allocation(context, program.weight_bytes)
        weights = packed_weights(program, plan.constants)
        with context.current():
            send(context, self._weights.address, weights)
            context.wait()
            self._recorder = context.with_new_stream()
        self._recording = threading.Lock()
        self._idle: list[_Arena] = []

    def run(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> None:
        with self._inference(arrays, sizes) as (context, arena, addresses):
            graphs = arena.graphs
            if sizes in graphs and not graphs[sizes]:
                graphs[sizes] = self._recorded(addresses)
            if graph := graphs.get(sizes):
                graph.launch(context)
            else:
                self._queue_all(context, addresses)
            graphs[sizes] = graphs.pop(sizes, None)
            if len(graphs) > _MOST_GRAPHS:
                graphs.popitem(last=False)

    def _recorded(self, addresses: _Addresses) -> LaunchGraph | None:
        """None if another thread spoilt the recording, as it does by waiting for the device."""
        with self._recording, suppress(DeviceError):
            graph = LaunchGraph(self._recorder, partial(self._queue_all, self._recorder, addresses))
            self._recorder.wait()
            return graph
        return None

    def _weights_on_host(self) -> Array:
        weights = np.empty(self.program.weight_bytes, np.uint8)
        with self._context.current():
            self._context.download(weights, self._weights.address)
            self._context.wait()
        return weights

    def _timed(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Array:
        """By the host's clock, so each time includes that of launching and of waiting."""
        with self._inference(arrays, sizes) as (context, _, addresses):
            context.wait()
            times = [time.perf_counter()]
            for linked in self.program.calls:
                self._queue(context, linked, addresses)
                context.wait()
                times.append(time.perf_counter())
        return np.diff(times)

    def _results(self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]) -> Iterator[list[Array]]:
        arena, addresses = self._take_arena(arrays, sizes)
        context = self._context
        with context.current():
            self._send_inputs(context, arrays, addresses)
        for linked in self.program.calls:
            results = []
            with context.current():  # Not across a yield, since the reader may never come back.
                self._queue(context, linked, addresses)
                for tensor, place in linked.results:
                    results.append(np.empty(shape_at(tensor, addresses.values), tensor.dtype.value))
                    _fetch(context, results[-1], addresses.of(place))
                context.wait()
            yield results
        self._idle.append(arena)

    @contextmanager
    def _inference(
        self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]
    ) -> Iterator[tuple[Context, _Arena, _Addresses]]:
        """Sends the inputs before what is queued within it, and fetches the outputs after."""
        context = self._context_for(arrays)
        arena, addresses = self._take_arena(arrays, sizes)
        with context.current():
            try:
                self._send_inputs(context, arrays, addresses)
                yield context, arena, addresses
                for tensor, array in list(zip(self.program.arrays, arrays))[self._inputs :]:
                    _fetch(context, array, addresses.starts[tensor])
            finally:  # Even after an error, no queued copy may outlive its array.
                context.wait()
        self._idle.append(arena)

    def _context_for(self, arrays: Sequence[AnyArray]) -> Context:
        on_gpu = [array for array in arrays if isinstance(array, DeviceArray)]
        own = self._context.ordinal
        for array in on_gpu:
            if array.device != own:
                raise ArgumentError(
                    f"an array is on GPU {array.device}, and the model on GPU {own}"
                )
        stream = next((array.stream.handle for array in on_gpu if array.stream), None)
        return self._context.on(own, stream)

    def _take_arena(
        self, arrays: Sequence[AnyArray], sizes: tuple[int, ...]
    ) -> tuple[_Arena, _Addresses]:
        program, values = self.program, dict[Var, int](zip(self.program.sizes, sizes))
        blocks, end = program.arena.offsets(values)
        offsets = dict[object, int](blocks.items())
        for tensor, array in zip(program.arrays, arrays):
            offsets[tensor], end = end, end + aligned(array.nbytes)
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = _Arena(Allocation(self._context, end))
        if arena.memory.size < end:
            arena = _Arena(Allocation(self._context, max(end, arena.memory.size * 5 // 4)))
        starts = {memory: arena.memory.address + offset for memory, offset in offsets.items()}
        starts |= {weight: self._weights.address + at for weight, at in program.weights.items()}
        return arena, _Addresses(values, starts)

    def _send_inputs(
        self, context: Context, arrays: Sequence[AnyArray], addresses: _Addresses
    ) -> None:
        for tensor, array in zip(self.program.arrays, arrays[: self._inputs]):
            send(context, addresses.starts[tensor], array)

    def _queue_all(self, context: Context, addresses: _Addresses) -> None:
        for linked in self.program.calls:
            self._queue(context, linked, addresses)

    def _queue(self, context: Context, linked: LinkedCall, addresses: _Addresses) -> None:
        sizes = [length_at(length, addresses.values) for length in linked.call.sizes]
        version = linked.versions[nearest(linked.points, sizes)]
        require_grids(binary := version.kernel.compiled.at(sizes))
        _copy(context, linked.before, addresses)
        buffers = list(map(addresses.of, version.places))
        self._loaded[binary.symbol].launch(context, buffers, binary.launches)
        _copy(context, linked.after, addresses)


def _copy(context: Context, transfers: Sequence[Transfer], addresses: _Addresses) -> None:
    for each in transfers:
        if (size := length_at(each.bytes, addresses.values)) > 0:
            context.copy(addresses.of(each.target), addresses.of(each.source), size)


def _fetch(context: Context, array: AnyArray, address: int) -> None:
    if not array.nbytes:
        return
    if isinstance(array, DeviceArray):
        context.copy(array.address, address, array.nbytes)
    else:
        context.download(array, address)
