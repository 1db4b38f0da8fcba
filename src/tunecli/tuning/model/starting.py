"""Gives a model to run, from its saved image where there is one.

This module imports little, and the rest of the compiler only where there is no image. A large model
is then prepared in a child process, so the caller never holds more than the loaded model.
"""

import glob

from tunecli.errors import warn
from tunecli.runtime.model.cpu import CpuModel
from tunecli.runtime.model.image import ModelImage
from tunecli.runtime.model.model import Model
from tunecli.runtime.model.pages import release_llvm
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.locking import request_lock
from tunecli.tuning.model.start_cache import SavedModel, Start, saved_model, start_key

# A smaller model is prepared in less time than a child takes to start.
_LARGE_BYTES = 1 << 20


def start_model(start: Start, stopwatch: Stopwatch) -> Model:
    with request_lock(_subject(start), start.options, stopwatch):
        if key := start_key(start):
            release_llvm()  # Asking for the CPU has loaded it, and linking needs little of that.
        saved = key and (saved_model(start, key) or _prepared_elsewhere(start, key))
        if not saved:
            from tunecli.tuning.model.preparing import prepared_model

            return prepared_model(start, key, stopwatch)
    for message in saved.warnings:
        warn(message)
    return Model(CpuModel(ModelImage.from_bytes(saved.image)))


def _subject(start: Start) -> object:
    """It need not be unique: models that are taken for one only wait for each other."""
    if start.path:
        return str(start.path.absolute())
    return [node.op_type for node in start.source.graph.node]


def _prepared_elsewhere(start: Start, key: str) -> SavedModel | None:
    """None for a small model, for a GPU, and for tuning, which Ctrl-C must reach."""
    options = start.options
    is_for_cpu = all(target.startswith("llvm") for target in options.targets)
    if options.seconds or not is_for_cpu or _bytes_on_disk(start) < _LARGE_BYTES:
        return None
    from tunecli.tuning.model.child import prepared_in_child

    return prepared_in_child(start, key)


def _bytes_on_disk(start: Start) -> int:
    """External data is usually in a file whose name begins with the model's."""
    assert start.path
    files = start.path.parent.glob(f"{glob.escape(start.path.name)}*")
    return sum(file.stat().st_size for file in files if file.is_file())
