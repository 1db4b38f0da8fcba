"""The main loop of a worker process."""

import gc
import os
import resource
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from time import thread_time
from typing import Any, assert_never, cast

from tunecli.errors import TunecliError
from tunecli.measure import messages
from tunecli.measure.messages import Message, Raised, Reply, Returned, receive
from tunecli.measure.runner import Runner
from tunecli.measure.trial_setup import KernelBuilder


def serve(descriptor: int) -> None:
    """Answers each `Message` on the socket with a `Reply`, until the parent ends."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # Makes this process the OOM killer's first choice.
        Path("/proc/self/oom_score_adj").write_text("1000")
    sys.setrecursionlimit(10_000)
    _import_ahead()
    gc.freeze()
    gc.set_threshold(50_000)  # Lowering makes many small objects and few cycles.
    connection = Connection(descriptor)
    objects: dict[str, Any] = {}
    while True:
        message = receive(connection)
        start = thread_time()
        outcome: Returned | Raised
        try:
            outcome = Returned(_handle(message, objects))
        except TunecliError as error:
            outcome = Raised(str(error), error)
        except MemoryError as error:
            outcome = Raised(f"it ran out of memory: {error}".removesuffix(": "))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            outcome = Raised(f"{type(error).__name__} at {place}: {error}")
        connection.send(Reply(outcome, _peak_bytes(), thread_time() - start))
        del message, outcome  # They may hold large arrays.


def _handle(message: Message, objects: dict[str, Any]) -> object:
    recipient = objects.get(message.recipient)
    builder, runner = cast(KernelBuilder, recipient), cast(Runner[Any], recipient)
    match message.request:
        case messages.Create(factory, keep):
            for name in objects.keys() - set(keep):
                del objects[name]
            objects[factory.name] = factory.make()
            return None
        case messages.BuildCandidate(candidate):
            return builder.build(candidate)
        case messages.BuildUntuned():
            return builder.build_untuned()
        case messages.CheckKernel(binary):
            return runner.check(binary)
        case messages.LoadKernel(binary, name, keep):
            return runner.load_checked(binary, name, keep)
        case messages.TimeKernel(binary, name, keep, duration):
            return runner.time(binary, name, keep, duration)
        case messages.TimeUnchecked(binary):
            return runner.time_unchecked(binary)
        case messages.MeasureNoise(name):
            return runner.noise(name)
        case unknown:
            assert_never(unknown)


def _import_ahead() -> None:
    """Imports the slow modules while the parent is still evaluating the reference."""
    import llvmlite.binding  # noqa: F401

    import tunecli.measure.cpu.builder
    import tunecli.measure.cpu.runner  # noqa: F401


def _end_with_parent() -> None:
    """The parent never writes to standard input, so the read returns when the parent exits.
    Native code releases the GIL, so this runs even while a kernel hangs."""
    os.read(0, 1)
    os._exit(0)


def _peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10
