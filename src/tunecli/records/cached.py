"""Keeps what was read from a log in the cache: hashing a log is far faster than reading it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tunecli import cache

if TYPE_CHECKING:
    from tunecli.records.reader import LogReader

T = TypeVar("T")


def read_cached(log: str | Path, question: object, answer: Callable[[LogReader], T]) -> T:
    """`question` tells `answer` from any other, as a value that JSON can hold."""

    def read() -> T:
        from tunecli.records.reader import LogReader

        return answer(LogReader(log))

    if (digest := log_digest(log)) is None:
        return read()
    key = cache.key_of("log", str(log), digest, question)  # Warnings name the log.
    return cache.get_or_make(key, read, keep_if=lambda _: log_digest(log) == digest)


def log_digest(log: str | Path) -> str | None:
    """None for what cannot be read, or not twice, or is another file in each process."""
    is_descriptor = os.path.abspath(log).startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
    if str(log) == "-" or is_descriptor or not os.path.isfile(log):
        return None
    try:
        with open(log, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
