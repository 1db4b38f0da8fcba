"""Keeps the image of a checked model in the cache, for a later start that asks for the same."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from tunecli import cache
from tunecli.errors import ModelError, TunecliError
from tunecli.models.onnx.storage import StoredFile, external_file
from tunecli.records.cached import log_digest
from tunecli.target.host import this_host
from tunecli.target.resources import usable_cpus
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import inputs_digest

_LARGEST_IMAGE = cache.MOST_BYTES // 4


@dataclass(frozen=True)
class Start:
    """A request for a model to run. `source` is the path of an ONNX file, or a ModelProto.

    If it `follows_log`, the log must have the model, and decides the device unless the options have
    a target. Otherwise only records of the options' own device count.
    """

    source: Any
    options: TuneOptions
    follows_log: bool = False

    @property
    def path(self) -> Path | None:
        return Path(self.source) if isinstance(self.source, str | os.PathLike) else None


@dataclass(frozen=True)
class SavedModel:
    """The `image` was made from the `files`, as an `OnnxFile` lists them. The user is given the
    `warnings` at each start."""

    image: bytes
    files: Mapping[str | None, StoredFile]
    warnings: Sequence[str]


def start_key(start: Start) -> str | None:
    """It covers all that decides the image, but for external data. A start has none if it reads
    what cannot be read twice, such as a pipe, or what is not there."""
    options = start.options
    if start.path is None:
        return None
    try:
        file, log = StoredFile.at(start.path), _log_identity(options.log)
        inputs = inputs_digest(options.inputs)
        sizes = {repr(name): _listed(x) for name, x in (options.sizes or {}).items()}
    except (OSError, ValueError, TunecliError):
        return None
    # A budget matters only where there is tuning to do, and such a start is not saved.
    others = replace(options, targets=list(options.targets), seconds=options.seconds and 1)
    others = replace(others, log=None, inputs=None, sizes=None)
    threads = len(usable_cpus()), os.environ.get("OMP_NUM_THREADS")
    return cache.key_of(
        "model start",
        (start.path.name, file.identity.decode(), start.follows_log),
        (log, inputs, sizes, repr(others)),
        (asdict(this_host()), threads),
        (sys.version, np.__version__, llvmlite.__version__),
    )


def saved_model(start: Start, key: str) -> SavedModel | None:
    saved: SavedModel | None = cache.get(key)
    return saved if saved and _has_same_files(start, saved) else None


def save_model(start: Start, key: str, saved: SavedModel) -> None:
    """`key` is from before the image was made. Nothing is saved if a file has changed since."""
    is_current = start_key(start) == key and _has_same_files(start, saved)
    if is_current and len(saved.image) <= _LARGEST_IMAGE:
        cache.put(key, saved)


def _has_same_files(start: Start, saved: SavedModel) -> bool:
    path = Path(start.source)
    try:
        now = {at: external_file(path, at) if at else StoredFile.at(path) for at in saved.files}
    except ModelError:
        return False
    return now == saved.files and all(file.is_settled for file in now.values())


def _log_identity(log: str | Path | None) -> tuple[str, str] | None:
    """With its path, since warnings may name it."""
    if not log or (str(log) != "-" and not os.path.lexists(log)):
        return None
    if (digest := log_digest(log)) is None:
        raise ValueError("it is no plain file")
    return os.path.abspath(log), digest


def _listed(values: object) -> list[str]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        return [repr(values)]
    if iter(values) is values:
        raise ValueError("an iterator can be read only once")
    return list(map(repr, values))
