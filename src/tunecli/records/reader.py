"""Reads a record file as a stream, in memory that does not grow with its length."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tunecli.errors import RecordError
from tunecli.records.line import record_from_json
from tunecli.records.notes import PREFIX, Note, Notes, link_of
from tunecli.records.record import Record


@dataclass(frozen=True)
class Skipped:
    line: int
    reason: str


class LogReader:
    """Iterating gives the records. `skipped` then lists the lines that were none."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.skipped: list[Skipped] = []

    def __iter__(self) -> Iterator[Record]:
        notes = self._scattered_notes()
        self.skipped = []
        count, previous = 0, None
        for number, line in self._lines():
            if line.startswith("#"):
                previous = _note(line)
                continue
            try:
                record = record_from_json(json.loads(line))
            except (ValueError, RecursionError) as error:
                self.skipped.append(Skipped(number, str(error)))
                continue
            record.number = count = count + 1
            if previous or notes.trials:
                record.link = link_of(line)
                beside = previous if previous and previous.get("record") == record.link else None
                if note := beside or notes.trials.get(record.link):
                    notes.annotate(record, note)
            previous = None
            yield record

    def _scattered_notes(self) -> Notes:
        """All notes but those of trials that stand, as they were written, before their record."""
        notes, waiting = Notes(), None
        for _, line in self._lines():
            if waiting and waiting.get("record") != link_of(line):
                notes.add(waiting)
            waiting = _note(line)
        notes.add(waiting or {})
        return notes

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with self.path.open(encoding="utf-8-sig", errors="replace") as file:
                for number, line in enumerate(file, start=1):
                    if text := line.strip():
                        yield number, text
        except FileNotFoundError:
            raise RecordError(
                f"{self.path} does not exist; `tunecli tune FILE.py` writes a log"
            ) from None
        except OSError as error:
            raise RecordError(f"cannot read {self.path}: {error.strerror}") from None


def _note(line: str) -> Note | None:
    if not line.startswith(PREFIX):
        return None
    try:
        note = json.loads(line[len(PREFIX) :])
    except (ValueError, RecursionError):
        return None
    return note if isinstance(note, dict) else None
