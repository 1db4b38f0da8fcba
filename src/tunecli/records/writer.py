"""Appends to a record file. What is already there stays as it is."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from tunecli.errors import RecordError
from tunecli.records import notes
from tunecli.records.line import record_line
from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Retiming, Task

_CHUNK = 1 << 16


class LogWriter:
    """Each trial goes out in one write under a lock, so several runs can share a file.

    With no path nothing is written. `records` holds what the file had and what has been added.
    """

    def __init__(self, path: str | Path | None) -> None:
        self.path = None if path is None else Path(path)
        self.records: list[Record] = []
        if self.path and self.path.exists():
            reader = LogReader(self.path)
            self.records = list(reader)
            if not self.records and not _is_torn_start(self.path, len(reader.skipped)):
                raise RecordError(f"{self.path} is not a record log; name another file with --log")
        self._described = {record.task for record in self.records}
        self._write([])

    def append(self, record: Record) -> None:
        line = record_line(record)
        record.link, record.number = notes.link_of(line), len(self.records) + 1
        description = [] if record.task in self._described else [notes.task_note(record.task)]
        self._write([*description, notes.trial_note(record), line])
        self._described.add(record.task)
        self.records.append(record)

    def retime(self, task: Task, records: Iterable[tuple[Record, Retiming]]) -> None:
        retimings: dict[str, Retiming] = {}
        for record, retiming in records:
            record.retiming = retimings[record.link] = retiming
        if retimings:
            self._write([notes.retiming_note(task, retimings)])

    def _write(self, lines: list[str]) -> None:
        if self.path is None:
            return
        try:
            with os.fdopen(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if lines:
                    file.write(_closing(file) + "".join(f"{line}\n" for line in lines).encode())
        except OSError as error:
            raise RecordError(f"cannot write the log {self.path}: {error.strerror}") from None


def _closing(file: BinaryIO) -> bytes:
    """What to write first, at the position that this leaves, so that the last line is whole.

    A line that was cut off becomes a comment, since TVM's reader would stop at it.
    """
    start, tail = file.seek(0, os.SEEK_END), b""
    while start and b"\n" not in tail:
        size = min(start, _CHUNK)
        start = file.seek(start - size)
        tail = file.read(size) + tail
    last = tail.rpartition(b"\n")[2]
    file.seek(0, os.SEEK_END)
    if not last:
        return b""
    try:
        json.loads(last)
    except (ValueError, RecursionError):
        if not last.startswith(b"#"):
            file.seek(-len(last), os.SEEK_END)
            return b"# " + last + b"\n"
    return b"\n"


def _is_torn_start(path: Path, bad_lines: int) -> bool:
    """Whether a file without records is still a log: empty, or cut off in its first trial."""
    with path.open("rb") as file:
        start = file.read(_CHUNK).lstrip()
    ours = notes.PREFIX.encode() + b"{", b'{"i": ['
    return not start or (bad_lines <= 1 and start.startswith(ours))
