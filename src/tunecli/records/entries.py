"""Finds the JSON objects in a log's text, whatever has been done to it.

A clean line is parsed at once. Anything else is repaired as far as that is certain, and searched
for objects, which may share a line, spread over several, or lie in an array.
"""

from __future__ import annotations

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from tunecli.records.source import LONGEST_LINE, Source

DEEPEST_NESTING = 32

# Curly quotes, also as the Windows-1252 bytes that UTF-8 decoding leaves escaped; odd spaces.
_REPAIRS = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\udc93\udc94", '"')
    | dict.fromkeys("\u00a0\u2009\u202f\udca0", " ")
    | dict.fromkeys("\ufeff\u200b\0", "")
    | dict.fromkeys("\u2212", "-")
)
# A workload key whose inner quotes have lost their backslashes, up to the target after it.
_BARE_KEY = re.compile(r'"(\[\s*"[^\\]{0,4096}?\])"(?=\s*,\s*"[a-z]+[ "])')
_RECORD_START = re.compile(r'\{\s*"(?:i|r|v)"\s*:')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
_PUNCTUATION = " \t\n[],`>"
_SQUARED = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_LONGEST_SHAPE = 4096
_decoder = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class Fault:
    reason: str


_TOO_DEEP = Fault(f"it nests deeper than the limit of {DEEPEST_NESTING} levels")
_TOO_LONG = Fault(f"it is longer than the limit of {LONGEST_LINE:,} characters")

Entry = tuple[int, str, object]


def entries(source: Source) -> Iterator[Entry]:
    """Each entry's line number, its text, and its value: JSON, a Fault or, for a comment, None."""
    gathered = _Gathered()
    number = 0
    for number, line in enumerate(source.lines(), start=1):
        text = line.strip()
        if len(line) > LONGEST_LINE:
            yield from gathered.abandon()
            yield number, "", _TOO_LONG
        elif text.startswith("#"):
            yield number, text, None
        elif text.startswith("{") and (value := _whole(text)) is not None:
            if gathered.lines:
                yield from gathered.abandon()
            yield number, text, value
        elif text.startswith("[") and not gathered.lines and (value := _whole(text)):
            listed = value if isinstance(value, list) and isinstance(value[0], dict) else [value]
            yield from ((number, "", item) for item in listed)
        elif text:
            yield from gathered.add(number, line.rstrip("\n").translate(_REPAIRS))
    yield from gathered.abandon()
    if source.fault:
        yield number + 1, "", Fault(source.fault)


def _whole(text: str) -> object:
    try:
        value, end = _decoder.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    if end < len(text):
        return None
    return _TOO_DEEP if _is_too_deep(text) else value


class _Gathered:
    """The lines of an object that has not ended yet. Records hold no objects inside them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._first = self._size = 0

    def add(self, number: int, line: str) -> Iterator[Entry]:
        line = html.unescape(line) if "&quot;" in line else line
        if line.lstrip().startswith("#"):
            yield number, line.strip(), None
            return
        for piece in _pieces(line):
            if piece.startswith("{"):
                yield from self.abandon()
                self._first = number
            elif not self.lines:
                # Text beside an object, such as a line number, is no fault; a line of it is.
                if piece.strip(_PUNCTUATION) and piece == line and not line.startswith("```"):
                    yield number, line, Fault("it is not a record")
                elif _is_too_deep(piece):
                    yield number, line, _TOO_DEEP
                continue
            self.lines.append(piece)
            self._size += len(piece)
            if piece.endswith("}") or self._size > LONGEST_LINE:
                yield self._finish()

    def abandon(self) -> Iterator[Entry]:
        if self.lines:
            yield self._finish()

    def _finish(self) -> Entry:
        lines, self.lines, self._size = self.lines, [], 0
        # Wrapping breaks a line at a space, or at a fixed width in the middle of anything.
        joined = [" ".join(map(str.strip, lines)), "".join(lines)]
        for text in (
            joined[::-1] if len(set(map(len, lines[:-1]))) == 1 < len(lines) - 1 else joined
        ):
            for version in (text, _BARE_KEY.sub(lambda key: json.dumps(key[1]), text, count=1)):
                if (value := _whole(version)) is not None:
                    return self._first, version, value
        return self._first, "", _diagnosis(joined[0])


def _pieces(line: str) -> list[str]:
    """The line, cut before each opening brace and after each closing one outside strings."""
    cuts = [0]
    starts = {match.start() for match in _RECORD_START.finditer(line)}
    for match in _STRING_OR_BRACKET.finditer(line):
        if match[0] in "{}":
            cuts.append(match.start() + (match[0] == "}"))
    # Lost backslashes or a cut-off record turn strings inside out, which hides braces.
    cuts += starts | {m.end() for m in re.finditer(r'"v[\d.]+"\s*\}', line)}
    ordered = sorted({*cuts, len(line)})
    return [line[a:b] for a, b in pairwise(ordered)]


def _is_too_deep(text: str) -> bool:
    """The brackets alone, those in strings too, settle nearly every case and are quick to get."""
    brackets = text.encode(errors="ignore").translate(_SQUARED, _NOT_BRACKETS)
    if len(brackets) < _LONGEST_SHAPE and _is_shallow(brackets):
        return False
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if depth > DEEPEST_NESTING:
            return True
    return False


@lru_cache(maxsize=1024)
def _is_shallow(brackets: bytes) -> bool:
    for _ in range(DEEPEST_NESTING // 2):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _diagnosis(text: str) -> Fault:
    if len(text) > LONGEST_LINE:
        return _TOO_LONG
    if _is_too_deep(text):
        return _TOO_DEEP
    if not text.endswith("}"):
        return Fault("it is cut off")
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return Fault(f"it is not valid JSON: {error.msg.lower()}, column {error.colno}")
    except ValueError:
        pass
    return Fault("it is not valid JSON")
