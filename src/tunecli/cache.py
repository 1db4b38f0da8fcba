"""A store on disk of what is slow to make, such as compiled code. Processes may share it.

It is only ever a help: an entry that is missing or spoilt is made again, and a folder that cannot
be written is no error. An entry serves only the installation of tunecli that wrote it. Entries are
pickles and machine code, so one that another user could have written counts as spoilt.
"""

import fcntl
import hashlib
import json
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic, sleep
from typing import Any, TypeVar

from tunecli.errors import recorded_warnings, warn

T = TypeVar("T")

MOST_BYTES = 256 << 20
_BLOCK = 4096  # The least that a file takes on disk.
_CHECKSUM_BYTES = 32
_POLL_SECONDS = 0.02
# Nothing else in the folder is ever removed. A process that is killed may leave a partial entry.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.partial|\.lock)?")


def key_of(*parts: object) -> str:
    """`parts` are all that an entry depends on, as values that JSON can hold. Several Pythons may
    share one source tree, and an older one cannot read every pickle of a newer one."""
    text = json.dumps([_source_digest(), sys.implementation.cache_tag, *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def get(key: str) -> Any:
    """None if there is no sound entry."""
    try:
        with open(path := folder() / key, "rb", opener=_open_entry) as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return pickle.loads(content) if checksum == _checksum(key, content) else None


def put(key: str, value: object) -> None:
    """A reader sees the whole entry or none of it."""
    with suppress(OSError, RecursionError):
        content = pickle.dumps(value)
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", place := _made_folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            with suppress(OSError):  # A file cannot replace a directory.
                os.rmdir(place / key)
            os.replace(partial, place / key)
        finally:
            Path(partial).unlink(missing_ok=True)
        # Listing the folder is slow, so it is done once for about each 64th of the limit. The key
        # is as good as a random number.
        if int(key, 16) % max(MOST_BYTES // 64, 1) < len(content) + _BLOCK:
            _evict(place)


def get_or_make(key: str, make: Callable[[], T], keep_if: Callable[[T], bool] | None = None) -> T:
    """The warnings of `make` are part of the entry, and are given each time."""
    value: T
    warnings: list[str] = []
    try:
        if entry := get(key):
            value, warnings = entry
            return value
        with recorded_warnings(withheld=True) as warnings:
            value = make()
        if keep_if is None or keep_if(value):
            put(key, (value, warnings))
        return value
    finally:
        for message in warnings:
            warn(message)


@contextmanager
def lock(key: str, patience: float) -> Iterator[None]:
    """Keeps other threads and processes from repeating the same work, and is released when its
    holder dies. Nothing may rely on it to be right: after `patience` seconds, or where the folder
    cannot be written, the work goes on without it."""
    end = monotonic() + patience
    with ExitStack() as held:
        with suppress(OSError):
            path = _made_folder() / f"{key}.lock"
            while not _try_lock(path, held) and monotonic() < end:
                sleep(_POLL_SECONDS)
        yield


def folder() -> Path:
    if given := os.environ.get("TUNECLI_CACHE"):
        return Path(given)
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "tunecli")
    raise FileNotFoundError("there is no home folder")


def _made_folder() -> Path:
    (place := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
    return place


def _open_entry(path: str, flags: int) -> int:
    """Follows no link, and does not wait for the other end of a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _is_trusted(status: os.stat_result) -> bool:
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    is_own = status.st_uid in (os.geteuid(), 0)
    return stat.S_ISREG(status.st_mode) and is_own and not others_may_write


def _try_lock(path: Path, held: ExitStack) -> bool:
    """A holder removes the file before it lets go, so a lock on a removed file is none."""
    with ExitStack() as attempt:
        file = attempt.enter_context(open(path, "ab", opener=_open_entry))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if not os.fstat(file.fileno()).st_nlink:
            return False
        attempt.callback(_remove, path)
        held.push(attempt.pop_all())
        return True


def _remove(path: str | Path) -> None:
    with suppress(OSError):
        os.unlink(path)


def _evict(place: Path) -> None:
    """Keeps the entries that were used last, up to the limit."""
    entries = []
    for entry in os.scandir(place):
        with suppress(OSError):  # Another process may be evicting too.
            if _OWN_NAME.fullmatch(entry.name):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += max(size, _BLOCK)
        if total > MOST_BYTES:
            _remove(path)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


@cache
def _source_digest() -> str:
    """Like Python's bytecode, it goes by each file's size and second of modification. Reading the
    files would take three times as long."""
    digest = hashlib.sha256()
    for parent, folders, names in os.walk(os.path.dirname(os.path.abspath(__file__))):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in sorted(f"{parent}/{name}" for name in names if name.endswith(".py")):
            status = os.stat(path)
            digest.update(os.fsencode(f"{path}\0{status.st_size}\0{int(status.st_mtime)}\0"))
    return digest.hexdigest()
