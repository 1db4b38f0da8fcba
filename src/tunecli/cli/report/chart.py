"""Charts as data, which `templates/chart.svg` draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from tunecli.cli.report import TEMPLATES

Point = tuple[float, float]
Format = Callable[[float], str]

BLUE, ORANGE, RED, GREY = "#2b6cb0", "#dd6b20", "#c53030", "#8a94a3"
_MOST_TICKS = 7
_PLAIN = "{:,g}".format


@dataclass(frozen=True)
class PlotAxis:
    label: str
    low: float
    high: float
    logarithmic: bool = False
    format: Format = _PLAIN

    @staticmethod
    def around(label: str, values: Sequence[float], format: Format = _PLAIN) -> PlotAxis:
        """A logarithmic axis with some room at both ends."""
        low, high = min(values), max(values)
        room = max((high / low) ** 0.06, 1.1)
        return PlotAxis(label, low / room, high * room, True, format)

    def scale(self, start: float, end: float) -> Callable[[float], float]:
        """Maps values to the coordinates from `start` to `end`, and clamps those outside."""
        transform = log10 if self.logarithmic else float
        ends = transform(self.low), transform(self.high)
        return lambda value: round(float(np.interp(transform(value), ends, (start, end))), 1)

    def ticks(self) -> list[float]:
        """Round numbers, as many as `_MOST_TICKS` allows."""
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


class Line(NamedTuple):
    points: Sequence[Point]
    colour: str
    width: float = 2


class Dot(NamedTuple):
    point: Point
    colour: str
    tooltip: str
    radius: float = 2.5


class Label(NamedTuple):
    point: Point
    text: str
    anchor: str = "end"
    rise: float = 8


@dataclass
class Chart:
    """Points are in the units of the axes."""

    title: str
    x: PlotAxis
    y: PlotAxis
    caption: str = ""
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    def svg(self) -> str:
        return TEMPLATES.get_template("chart.svg").render(chart=self)
