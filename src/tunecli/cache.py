"""A store on disk of what is slow to make, such as compiled code. Processes may share it.

It is only ever a help: an entry that is missing or spoilt is made again, and a folder that cannot
be written is no error. An entry serves only the source of tunecli that wrote it.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

MOST_BYTES = 256 << 20
_BLOCK = 4096  # The least that a file takes on disk.
_CHECKSUM_BYTES = 32
# Nothing else in the folder is ever removed. A process that is killed may leave a partial entry.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")


def key_of(*parts: object) -> str:
    """`parts` are all that an entry depends on, as values that JSON can hold."""
    text = json.dumps([_source_digest(), *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def get(key: str) -> bytes | None:
    try:
        stored = (path := folder() / key).read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == _checksum(key, content) else None


def put(key: str, content: bytes) -> None:
    """A reader sees the whole entry or none of it."""
    with suppress(OSError):
        (place := folder()).mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", place)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(partial, place / key)
        finally:
            Path(partial).unlink(missing_ok=True)
        # Listing the folder is slow, so it is done once for about each 64th of the limit. The key
        # is as good as a random number.
        if int(key, 16) % max(MOST_BYTES // 64, 1) < len(content) + _BLOCK:
            _evict(place)


def get_or_make(key: str, make: Callable[[], bytes]) -> bytes:
    if (content := get(key)) is None:
        put(key, content := make())
    return content


def folder() -> Path:
    if given := os.environ.get("TUNECLI_CACHE"):
        return Path(given)
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "tunecli")
    raise FileNotFoundError("there is no home folder")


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
            Path(path).unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


@cache
def _source_digest() -> str:
    root, digest = os.path.dirname(__file__), hashlib.sha256()
    for name in sorted(glob("**/*.py", root_dir=root, recursive=True)):
        with open(os.path.join(root, name), "rb") as file:
            digest.update(f"\0{name}\0".encode() + file.read())
    return digest.hexdigest()
