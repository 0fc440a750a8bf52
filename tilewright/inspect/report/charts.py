"""Charts: plots as inline SVG, and bars as HTML, which wraps on a narrow screen.

They know nothing of the log or of the page, and need only `STYLE` beside them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.text import show_seconds
from tilewright.inspect.report.svg import ChartAxis, Markup, Plot, shortened, tag

# The colours are Okabe and Ito's, which people with any common colour blindness tell apart.
STYLE = """
.chart { width: 100%; height: auto; display: block; font-size: 12px; fill: currentColor }
.chart .faint { opacity: .68 } .chart .middle { text-anchor: middle } .chart .end { text-anchor: end }
.chart .strong { font-weight: 600 }
.chart .grid { stroke: currentColor; opacity: .12 }
.chart polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
.chart .guide { stroke: currentColor; stroke-width: 1; stroke-dasharray: 4 3; opacity: .7 }
.chart .move { stroke-width: 1; opacity: .4 }
.chart circle { opacity: .75 } .chart circle.cloud { opacity: .35 }
.before { color: #9aa3ad } .after, .c0 { color: #1683c4 } .c1 { color: #e69f00 } .c2 { color: #009e73 }
.c3 { color: #cc79a7 } .c4 { color: #d55e00 } .c5 { color: #56b4e9 }
.chart rect, .chart circle { fill: currentColor } .chart circle.stray { fill: none; stroke: currentColor }
.bars { list-style: none; margin: 6px 0; padding: 0; font-size: 13px }
.bars li {
  display: grid; grid-template-columns: minmax(0, 5fr) minmax(0, 4fr) 11.5em 4.5em; gap: 1px 12px;
  align-items: center; padding: 4px 0; border-top: 1px solid #8882;
}
.bars .label { overflow-wrap: anywhere } .bars small { display: block; font-size: 12px; opacity: .7 }
.bars i { display: block; height: 7px; margin: 2px 0; border-radius: 2px; background: currentColor }
.bars .times, .bars strong { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.bars .times { opacity: .75 }
@media (max-width: 700px) {
  .bars li { grid-template-columns: minmax(0, 1fr) 11.5em 4.5em; column-gap: 6px } .bars .label { grid-column: 1 / -1 }
}
@media (max-width: 480px) { .chart { font-size: 15px } }
"""
COLOURS = 6

_STRAYS = 0.035  # At each end, the share of values that may not stretch an axis.
_TIMES = "\N{MULTIPLICATION SIGN}"
_LABEL_LENGTH = 120


@dataclass(frozen=True)
class Change:
    """Seconds before and after tuning. A kernel that only one of two algorithms launches has no time in the other.

    `gain` is in words, since two times may differ by noise alone. The label is a link if there is an `address`.
    """

    label: str
    before: float | None
    after: float | None
    gain: str = "-"
    detail: str = ""
    address: str = ""

    @property
    def longest(self) -> float:
        return max(self.before or 0, self.after or 0)


@dataclass(frozen=True)
class Curve:
    """The speed-up after so many trials, wherever it changed."""

    label: str
    points: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class RooflinePoint:
    """What a kernel does in one run of a model, and the seconds that it takes."""

    label: str
    flops: float
    bytes: float
    before: float | None
    after: float

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes


def before_and_after(title: str, changes: Sequence[Change], *, each_to_scale: bool = False) -> Markup:
    """Two bars for each change, on one scale unless `each_to_scale`."""
    longest = max(change.longest for change in changes)
    rows = (_row(change, change.longest if each_to_scale else longest) for change in changes)
    return tag("ul", *rows, class_="bars", aria_label=title)


def _row(change: Change, longest: float) -> Markup:
    name = shortened(change.label, _LABEL_LENGTH)
    label = tag("a", name, href=change.address) if change.address else name
    times = {"before": change.before, "after": change.after}
    bars = (tag("i", class_=side, style=f"width: {(time or 0) / (longest or 1):.1%}") for side, time in times.items())
    return tag(
        "li",
        tag("span", label, tag("small", shortened(change.detail, 2 * _LABEL_LENGTH)), class_="label"),
        tag("span", *bars),
        tag("span", f"{show_seconds(change.before)} \N{RIGHTWARDS ARROW} {show_seconds(change.after)}", class_="times"),
        tag("strong", change.gain if change.before and change.after else "new" if change.after else "gone"),
    )


def convergence(curves: Sequence[Curve], title: str = "confirmed speed-up of the model") -> Markup:
    """The curves take the colours `c0`, `c1` and so on."""
    counts, gains = zip(*(point for curve in curves for point in curve.points), strict=True)
    top = 1 + max(1.08 * (max(gains) - 1), 0.05)
    plot = Plot(ChartAxis("trials", 0, max(*counts, 6)), ChartAxis(title, 1, top, unit=_TIMES))
    lines = []
    for at, curve in enumerate(curves):
        steps = [curve.points[0]]
        for count, gain in curve.points[1:]:
            steps += [(count, steps[-1][1]), (count, gain)]
        lines.append(plot.line(steps, f"c{at % COLOURS}", curve.label))
    return plot.draw("Speed-up over the trials", lines)


def ceilings(works: Sequence[RooflinePoint]) -> tuple[float, float]:
    """The most GFLOP/s, and the most GB/s, that any of the kernels reached."""
    rates = [
        (work.flops / seconds, work.bytes / seconds)
        for work in works
        for seconds in (work.before, work.after)
        if seconds
    ]
    return max(flops for flops, _ in rates) / 1e9, max(traffic for _, traffic in rates) / 1e9


def roofline(works: Sequence[RooflinePoint]) -> Markup:
    """A dot's area grows with the kernel's time, and a line leads to it from its untuned rate."""
    peak, bandwidth = ceilings(works)
    ridge, longest = peak / bandwidth, max(work.after for work in works)
    x = ChartAxis.around("operations per byte", [ridge, *(work.intensity for work in works)])
    rates = [work.flops / seconds / 1e9 for work in works for seconds in (work.before, work.after) if seconds]
    plot = Plot(x, ChartAxis.around("GFLOP/s", [*rates, x.low * bandwidth]))
    marks = [plot.line([(x.low, x.low * bandwidth), (ridge, peak), (x.high, peak)], "guide")]
    for work in works:
        after = work.intensity, work.flops / work.after / 1e9
        if work.before:
            before = work.intensity, work.flops / work.before / 1e9
            marks += [plot.line([before, after], "move"), plot.dot(*before, 2, "before")]
        tip = f"{shortened(work.label, _LABEL_LENGTH)}: {after[1]:.3g} GFLOP/s, {show_seconds(work.after)}"
        marks.append(plot.dot(*after, 2.5 + 6 * (work.after / longest) ** 0.5, "after", tip))
    return plot.draw("Roofline", marks)


def predictions(pairs: Sequence[tuple[float, float]]) -> Markup:
    """Pairs of a predicted and a measured time, each over the default schedule's. Strays lie hollow on the edge."""
    values = sorted(value for pair in pairs for value in pair)
    strays = int(_STRAYS * len(values))
    x = ChartAxis.around(
        "predicted time, over the default schedule's", [1, values[strays], values[-1 - strays]], _TIMES
    )
    plot = Plot(x, dataclasses.replace(x, title="measured time, over the default schedule's"))
    marks = [plot.line([(x.low, x.low), (x.high, x.high)], "guide")]
    for pair in pairs:
        across, up = (min(max(value, x.low), x.high) for value in pair)
        marks.append(plot.dot(across, up, 2.5, "after cloud" if (across, up) == pair else "after stray"))
    return plot.draw("Predicted against measured time", marks)
