"""Charts as SVG."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from math import ceil, floor, log10

Point = tuple[float, float]

BLUE, ORANGE, RED, GREY = "#2b6cb0", "#dd6b20", "#c53030", "#8a94a3"
_WIDTH, _HEIGHT = 520, 310
_LEFT, _RIGHT, _TOP, _BOTTOM = 74, 18, 14, 46
_MOST_TICKS = 7


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    logarithmic: bool = False
    words: Callable[[float], str] = "{:g}".format

    @staticmethod
    def around(label: str, values: Sequence[float], words: Callable[[float], str]) -> Axis:
        """A logarithmic axis with some room at both ends."""
        low, high = min(values), max(values)
        room = max((high / low) ** 0.06, 1.1)
        return Axis(label, low / room, high * room, True, words)

    def share(self, value: float) -> float:
        low, high, at = map(log10 if self.logarithmic else float, (self.low, self.high, value))
        return min(max((at - low) / (high - low), 0), 1)

    def ticks(self) -> list[float]:
        """The densest round numbers that are not too many."""
        if self.logarithmic and self.high > 3 * self.low:
            decades = range(floor(log10(self.low)), ceil(log10(self.high)) + 1)
            options = [
                [m * 10.0**d for d in decades for m in ms]
                for ms in ((1, 2, 3, 5), (1, 2, 5), (1, 3))
            ]
            options += [[10.0**d for d in decades[::step]] for step in (1, 2, 4, 100)]
        else:
            unit = 10.0 ** floor(log10((self.high - self.low) / _MOST_TICKS))
            steps = (m * unit for m in (1, 2, 5, 10, 20))
            options = [[(ceil(self.low / step) + n) * step for n in range(80)] for step in steps]
        inside = ([tick for tick in ticks if self.low <= tick <= self.high] for ticks in options)
        return next((ticks for ticks in inside if len(ticks) <= _MOST_TICKS), [])


class Chart:
    def __init__(self, title: str, x: Axis, y: Axis) -> None:
        self._title, self._x, self._y = title, x, y
        self._marks: list[str] = []

    def line(self, points: Sequence[Point], colour: str, width: float = 2) -> None:
        path = " ".join("{:.1f},{:.1f}".format(*self._at(point)) for point in points)
        self._marks.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        )

    def dot(self, point: Point, colour: str, tip: str, radius: float = 2.5) -> None:
        x, y = self._at(point)
        self._marks.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{colour}" fill-opacity="0.75">'
            f"<title>{escape(tip)}</title></circle>"
        )

    def note(self, point: Point, text: str, anchor: str = "end", rise: float = 8) -> None:
        x, y = self._at(point)
        self._marks.append(_text(x, y - rise, text, anchor))

    def svg(self) -> str:
        x, y, bottom, right = self._x, self._y, _HEIGHT - _BOTTOM, _WIDTH - _RIGHT
        grid, labels = [], []
        for tick in x.ticks():
            at = self._at((tick, y.low))[0]
            grid.append(f"M{at:.1f} {_TOP}V{bottom}")
            labels.append(_text(at, bottom + 17, x.words(tick), "middle"))
        for tick in y.ticks():
            at = self._at((x.low, tick))[1]
            grid.append(f"M{_LEFT} {at:.1f}H{right}")
            labels.append(_text(_LEFT - 6, at + 4, y.words(tick), "end"))
        labels.append(_text((_LEFT + right) / 2, _HEIGHT - 8, x.label, "middle"))
        upright = _text(-(_TOP + bottom) / 2, 13, y.label, "middle")
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
                f'role="img" aria-label="{escape(self._title)}" font-family="sans-serif" '
                'font-size="12" fill="#2d3748">',
                f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
                f'<path d="{"".join(grid)}" stroke="#e5e9f0"/>',
                f'<path d="M{_LEFT} {_TOP}V{bottom}H{right}" fill="none" stroke="{GREY}"/>',
                *labels,
                f'<g transform="rotate(-90)">{upright}</g>',
                *self._marks,
                "</svg>\n",
            ]
        )

    def _at(self, point: Point) -> Point:
        x = _LEFT + self._x.share(point[0]) * (_WIDTH - _LEFT - _RIGHT)
        return x, _HEIGHT - _BOTTOM - self._y.share(point[1]) * (_HEIGHT - _TOP - _BOTTOM)


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
