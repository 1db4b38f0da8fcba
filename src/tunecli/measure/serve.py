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
from typing import Any

from tunecli.errors import TunecliError
from tunecli.measure.messages import Create, Message, Raised, Reply, Returned, receive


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
    request = message.request
    if not isinstance(request, Create):
        return request.answer(objects[message.recipient])
    for name in objects.keys() - set(request.keep):
        del objects[name]
    objects[request.factory.name] = request.factory.make()
    return None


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
