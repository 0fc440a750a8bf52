"""Charts as inline SVG. They know nothing of the log or of the page, and need only `STYLE` beside them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.text import show_seconds
from tilewright.inspect.report.svg import ChartAxis, Markup, Plot, drawing, shortened, tag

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
"""
COLOURS = 6

_STRAYS = 0.035  # At each end, the share of values that may not stretch an axis.
_TIMES = "\N{MULTIPLICATION SIGN}"
_ROW_WIDTH, _ROW_HEIGHT, _LABEL_WIDTH, _BAR_WIDTH, _LABEL_LENGTH = 1000, 26, 450, 340, 60


@dataclass(frozen=True)
class Change:
    """Seconds before and after tuning. A kernel that only one of two algorithms launches has no time in the other."""

    label: str
    before: float | None
    after: float | None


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


def speedups(changes: Sequence[Change]) -> Markup:
    """A bar for each ratio, across a line at 1."""
    ratios = [(change.before or 1) / (change.after or 1) for change in changes]
    scale = _BAR_WIDTH / max(*ratios, 1)
    rows = [_row(at, change, _bar(5, 16, ratios[at] * scale, "after")) for at, change in enumerate(changes)]
    one, height = _LABEL_WIDTH + scale, len(rows) * _ROW_HEIGHT
    guide = tag("line", x1=one, x2=one, y1=0, y2=height + 2, class_="guide")
    caption = tag("text", "untuned", x=one, y=height + 15, class_="faint middle")
    return drawing("Speed-up of each model", _ROW_WIDTH, height + 20, *rows, guide, caption)


def before_and_after(changes: Sequence[Change]) -> Markup:
    scale = _BAR_WIDTH / max(max(change.before or 0, change.after or 0) for change in changes)
    rows = [
        _row(
            at, each, _bar(4, 8, (each.before or 0) * scale, "before"), _bar(13, 8, (each.after or 0) * scale, "after")
        )
        for at, each in enumerate(changes)
    ]
    return drawing("Time of each kernel, before and after tuning", _ROW_WIDTH, len(rows) * _ROW_HEIGHT, *rows)


def _bar(top: float, height: float, width: float, style: str) -> Markup:
    return tag("rect", x=_LABEL_WIDTH, y=top, width=width, height=height, rx=1.5, class_=style)


def _row(position: int, change: Change, *bars: Markup) -> Markup:
    before, after = change.before, change.after
    gain = f"{before / after:.2f}{_TIMES}" if before and after else "new" if after else "gone"
    times = f"{show_seconds(before)} \N{RIGHTWARDS ARROW} {show_seconds(after)}"
    return tag(
        "g",
        tag("title", shortened(change.label, 8 * _LABEL_LENGTH)),
        tag("text", shortened(change.label, _LABEL_LENGTH), x=_LABEL_WIDTH - 10, y=17, class_="end"),
        *bars,
        tag("text", times, x=_ROW_WIDTH - 62, y=17, class_="faint end"),
        tag("text", gain, x=_ROW_WIDTH - 2, y=17, class_="strong end"),
        transform=f"translate(0 {position * _ROW_HEIGHT})",
    )


def convergence(curves: Sequence[Curve]) -> Markup:
    """The curves take the colours `c0`, `c1` and so on."""
    counts, gains = zip(*(point for curve in curves for point in curve.points), strict=True)
    top = 1 + max(1.08 * (max(gains) - 1), 0.05)
    plot = Plot(
        ChartAxis("trials", 0, max(*counts, 6)), ChartAxis("estimated speed-up of the model", 1, top, unit=_TIMES)
    )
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
        tip = f"{shortened(work.label, 2 * _LABEL_LENGTH)}: {after[1]:.3g} GFLOP/s, {show_seconds(work.after)}"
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
