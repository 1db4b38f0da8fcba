"""Numbers and users' text, made fit to print."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunecli.records.record import Record

_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))


def printable(text: str) -> str:
    """Control characters become escapes, so that no name or log can drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def number(value: float) -> str:
    """Three significant digits, with no exponent for everyday sizes."""
    return f"{value:,.0f}" if 99.95 <= value < 1e12 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= 600:
        return f"{number(seconds / 3600)} h" if seconds >= 7200 else f"{number(seconds / 60)} min"
    scale, unit = next((entry for entry in _UNITS if seconds >= entry[0]), _UNITS[-1])
    return f"{number(seconds / scale)} {unit}"


def time_of(record: Record) -> str:
    seconds = record.seconds
    return duration(seconds) if seconds else f"estimated {duration(record.result.estimate)}"


def gigaflops(operations: int | None, seconds: float | None) -> str:
    return number(operations / seconds / 1e9) if operations and seconds else ""


def moment(timestamp: float) -> str:
    try:
        return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (OverflowError, OSError, ValueError):
        return f"{timestamp:g} seconds after 1970"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {kind}" for kind, n in sorted(counts.items(), key=lambda x: -x[1]))
