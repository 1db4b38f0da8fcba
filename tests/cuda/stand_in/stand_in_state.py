"""The devices, streams and memory of the stand-in driver.

Work runs as late as CUDA allows: only when something waits for it. So a missing wait, the wrong
stream or an early free gives a wrong result or a fault. No stream waits for another unless an event
says so. The clock counts the instructions that kernels run.
"""

import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

from tunecli.emulator.memory import GlobalMemory
from tunecli.emulator.ptx import EmulatorError

INVALID_VALUE, NOT_INITIALIZED, INVALID_DEVICE, INVALID_IMAGE = 1, 3, 101, 200
INVALID_CONTEXT, NO_BINARY_FOR_GPU, INVALID_PTX, INVALID_HANDLE, NOT_READY = 201, 209, 218, 400, 600
ILLEGAL_ADDRESS, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, UNKNOWN = 700, 900, 901, 999
CAPABILITIES = [int(each) for each in os.environ.get("STAND_IN_GPUS", "86 89 75").split()]
OPT_IN_BYTES = {70: 96 << 10, 75: 64 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10}
STATIC_BYTES = 48 << 10
# The seconds that loading adds to the first launch of a function, or of a graph not yet uploaded.
LOADING = 0.5


class Status(Exception):
    pass


State = SimpleNamespace(
    started=False,
    sticky=0,
    clock=0.0,
    lock=threading.RLock(),
    thread=threading.local(),
    memory=GlobalMemory(),
    devices={},  # Of each live allocation, by its address.
    of_graphs=set(),  # The allocations that stay, since their graph may run again.
    handles={},
    numbers=count(3),  # For handles. The default streams have those below.
    contexts={},
    streams=[],
    default_streams={},
    images=[],  # "ptx" or "cubin", for each module that was loaded.
    # A graph skips the launches that have run since the last copy: they would only write the same.
    repeats={},
)


def context_stack():
    """This thread's contexts, each as its device's number."""
    return vars(State.thread).setdefault("stack", [])


def allocate(size, device):
    address = State.memory.allocate(size)
    State.devices[address] = device
    return address


def free(address):
    del State.devices[address]
    State.memory.free(address)


def require_on(device, address):
    if State.devices.get(address >> 40 << 40) != device:
        raise EmulatorError("the address is not in this device's memory")


def view(device, address, size):
    require_on(device, address)
    return State.memory.view(address, size)


class Stream:
    """Work is a function, which is told whether a graph runs it."""

    def __init__(self, device):
        self.device, self.queue, self.captured, self.spoilt = device, deque(), None, False
        State.streams.append(self)

    def submit(self, work):
        (self.queue if self.captured is None else self.captured).append(work)

    def drain(self, until=lambda: False):
        """A fault shows only in the calls that follow, and then in all of them."""
        while self.queue and not until() and not State.sticky:
            try:
                self.queue.popleft()(False)
            except (EmulatorError, KeyError):
                State.sticky = ILLEGAL_ADDRESS
        if State.sticky:
            raise Status(State.sticky)


def stream_of(handle):
    """A stream of the current context."""
    device = context_stack()[-1]
    if handle <= 2:
        key = device, handle == 2
        State.default_streams[key] = State.default_streams.get(key) or Stream(device)
        return State.default_streams[key]
    stream = State.handles.get(handle)
    if not isinstance(stream, Stream) or stream.device != device:
        raise Status(INVALID_HANDLE)
    return stream


def refuse_in_capture():
    for stream in State.streams:
        if stream.captured is not None:
            stream.spoilt = True
            raise Status(CAPTURE_UNSUPPORTED)


@dataclass
class Mark:
    """One recording of an event. It has a time once its stream has reached it."""

    stream: Stream
    time: float | None = None

    def reach(self, in_graph):
        self.time = State.clock

    def wait(self, in_graph=False):
        self.stream.drain(lambda: self.time is not None)


@dataclass
class Module:
    kernels: dict
    device: int
    fault: str
    is_loaded: bool = True


@dataclass(eq=False)
class Function:
    module: Module
    kernel: object
    static_bytes: int
    dynamic_limit: int
    has_run: bool = False

    def run(self, grid, block, shared, arguments, in_graph):
        module, key = self.module, (self, arguments)
        if module.fault == "hang":
            time.sleep(600)
        if module.fault == "crash" or not module.is_loaded:
            raise EmulatorError("the kernel faults")
        for address in (x for x in arguments if x >> 40):  # The others are sizes.
            require_on(module.device, address)
        if not (in_graph and key in State.repeats):
            work = self.kernel.launch(
                State.memory, grid, block, arguments, dynamic_shared_bytes=shared
            )
            State.repeats[key] = 1e-6 + 1e-11 * work
        State.clock += State.repeats[key] + (0 if self.has_run else LOADING)
        self.has_run = True


@dataclass
class Graph:
    work: list = field(default_factory=list)
    is_uploaded: bool = False

    def run(self, in_graph):
        State.clock += 0 if self.is_uploaded else LOADING
        self.is_uploaded = True
        for work in self.work:
            work(True)
