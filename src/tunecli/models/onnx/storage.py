"""The files that hold a model's tensors: where they may lie, and reading parts of them."""

from __future__ import annotations

import hashlib
import mmap
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from tunecli.errors import ModelError
from tunecli.reference.values import Array

# A mapping holds a file descriptor and whole pages, so less than this is copied instead.
_MAPPED_BYTES = 256 * 1024


@dataclass(frozen=True)
class StoredFile:
    """A regular file as it was when the model was opened. It is not kept open."""

    path: Path
    size: int
    modified: int
    inode: int
    # A copy can keep the time of modification, but not this one.
    changed: int

    @staticmethod
    def at(path: Path) -> StoredFile:
        with _reading(path):
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ModelError(f"cannot read {path}: it is {kind}")
        stamp = (status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)
        return StoredFile(path.resolve(), *stamp)

    @property
    def identity(self) -> bytes:
        return ascii(self).encode()

    @property
    def is_settled(self) -> bool:
        """Whether any later change must show in the stamps. Some file systems keep whole seconds,
        and hide a change that follows another at once."""
        return self.changed % 10**9 != 0 or time.time_ns() > self.changed + 2 * 10**9

    def read(self, offset: int, length: int) -> memoryview:
        """Mapped pages count as resident, so each part has a mapping that ends with its view."""
        with self.opened() as file:
            if length < _MAPPED_BYTES:
                return memoryview(os.pread(file.fileno(), length, offset))
            before = offset % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(
                file.fileno(), before + length, access=mmap.ACCESS_READ, offset=offset - before
            )
            return memoryview(pages)[before:]

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with _reading(self.path), self.path.open("rb") as file:
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns, now.st_ino) != (self.size, self.modified, self.inode):
                raise ModelError(f"{self.path} has changed since the model was opened")
            yield file


@dataclass(frozen=True)
class StoredBytes:
    """A model that was given in memory."""

    identity: bytes

    @property
    def size(self) -> int:
        return len(self.identity)

    def read(self, offset: int, length: int) -> memoryview:
        return memoryview(self.identity)[offset : offset + length]


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A C-contiguous weight in the caller's memory."""

    array: Array

    @property
    def size(self) -> int:
        return self.array.nbytes

    @property
    def identity(self) -> bytes:
        return hashlib.sha256(self.read(0, self.size)).digest()

    def read(self, offset: int, length: int) -> memoryview:
        return self.array.reshape(-1).view(np.uint8).data.toreadonly()[offset : offset + length]


Store = StoredFile | StoredBytes | StoredArray


def stored_array(
    store: Store, offset: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]
) -> Array:
    return np.frombuffer(store.read(offset, prod(shape) * dtype.itemsize), dtype).reshape(shape)


def external_file(model: Path, location: str) -> StoredFile:
    """The file that a tensor names, which must be in the model's folder or below it.

    If the model is itself a link, the data may also be a link to a file directly beside the real
    one, which is how Hugging Face's cache keeps both.
    """
    relative = PureWindowsPath(location)  # It takes either kind of slash.
    if not location or "\0" in location:
        raise ModelError(f"the location of its external data, {location!r}, is no file name")
    if relative.anchor or ".." in relative.parts:
        raise ModelError(f"its external data {location!r} is outside the model's folder")
    real_folder = model.resolve().parent
    for folder in (model.parent.resolve(), real_folder):
        path = folder.joinpath(*relative.parts)
        if os.path.lexists(path):
            target = Path(os.path.realpath(path))
            if not (target.is_relative_to(folder) or target.parent == real_folder):
                raise ModelError(
                    f"its external data {location!r} is a link that leads outside the model's "
                    "folder; copy the data there"
                )
            return StoredFile.at(path)
    raise ModelError(f"its external data {location!r} is missing; put that file beside the model")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
