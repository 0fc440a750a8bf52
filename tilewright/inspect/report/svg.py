"""Markup in which text stays text, and the axes that the charts share."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tilewright.base.text import printable

WIDTH, HEIGHT = 480, 330
LEFT, RIGHT, TOP, BOTTOM = 76, WIDTH - 16, 12, HEIGHT - 44

_VOID = ("input", "link", "meta")  # These have no end tag.


class Markup(str):
    """Text that is markup already. `tag` escapes any other."""


def tag(name: str, /, *children: str, **attributes: str | float) -> Markup:
    """`class_` is written `class`, and `aria_label` is written `aria-label`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, Markup) else _escaped(child) for child in children)
    return Markup(f"<{name}{pairs}>" if name in _VOID else f"<{name}{pairs}>{content}</{name}>")


def _escaped(value: str | float) -> str:
    return html.escape(printable(value)) if isinstance(value, str) else f"{round(value, 1):g}"


def drawing(label: str, width: float, height: float, *parts: Markup) -> Markup:
    return tag("svg", *parts, viewBox=f"0 0 {width} {height}", role="img", aria_label=label, class_="chart")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}"


@dataclass(frozen=True)
class ChartAxis:
    title: str
    low: float
    high: float
    logarithmic: bool = False
    unit: str = ""

    @staticmethod
    def around(title: str, values: Sequence[float], unit: str = "") -> ChartAxis:
        """Logarithmic, with some room at both ends."""
        low, high = min(values), max(values)
        room = max((high / low) ** 0.06, 1.05)
        return ChartAxis(title, low / room, high * room, logarithmic=True, unit=unit)

    def fraction(self, value: float) -> float:
        scale: Callable[[float], float] = math.log if self.logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    @property
    def ticks(self) -> list[float]:
        """A handful of round values."""
        if self.logarithmic and self.high > 4 * self.low:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            factors = (1, 2, 5) if self.high < 300 * self.low else (1,)
            values = [factor * 10.0**power for power in powers[:: len(powers) // 9 + 1] for factor in factors]
        else:
            rough = (self.high - self.low) / 6
            power = 10.0 ** math.floor(math.log10(rough))
            step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
            values = [step * (math.floor(self.low / step) + count) for count in range(9)]
        return [value for value in values if self.low <= value <= self.high]


@dataclass(frozen=True)
class Plot:
    """Turns values into marks between two axes."""

    x: ChartAxis
    y: ChartAxis

    def at(self, x: float, y: float) -> tuple[float, float]:
        return LEFT + self.x.fraction(x) * (RIGHT - LEFT), BOTTOM - self.y.fraction(y) * (BOTTOM - TOP)

    def line(self, points: Iterable[tuple[float, float]], style: str, tip: str = "") -> Markup:
        corners = " ".join("{:.1f},{:.1f}".format(*self.at(*point)) for point in points)
        return tag("polyline", *_tip(tip), points=corners, class_=style)

    def dot(self, x: float, y: float, radius: float, style: str, tip: str = "") -> Markup:
        across, down = self.at(x, y)
        return tag("circle", *_tip(tip), cx=across, cy=down, r=radius, class_=style)

    def draw(self, label: str, marks: Iterable[Markup]) -> Markup:
        parts = []
        for tick in self.x.ticks:
            across, _ = self.at(tick, self.y.low)
            parts.append(tag("line", x1=across, x2=across, y1=TOP, y2=BOTTOM, class_="grid"))
            parts.append(tag("text", f"{tick:g}{self.x.unit}", x=across, y=BOTTOM + 16, class_="faint middle"))
        for tick in self.y.ticks:
            _, down = self.at(self.x.low, tick)
            parts.append(tag("line", x1=LEFT, x2=RIGHT, y1=down, y2=down, class_="grid"))
            parts.append(tag("text", f"{tick:g}{self.y.unit}", x=LEFT - 6, y=down + 4, class_="faint end"))
        parts.append(tag("text", self.x.title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 6, class_="middle"))
        parts.append(tag("text", self.y.title, x=-(TOP + BOTTOM) / 2, y=14, transform="rotate(-90)", class_="middle"))
        return drawing(label, WIDTH, HEIGHT, *parts, *marks)


def _tip(text: str) -> list[Markup]:
    return [tag("title", text)] if text else []
