"""The front of error against speed, as a chart and a list."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.base.text import show_gain
from tilewright.db.front import TradeOff, show_error
from tilewright.inspect.report.svg import ChartAxis, Markup, Plot, tag


def front(points: Sequence[TradeOff]) -> Markup:
    """The fastest point comes first. The line shows what `compile` gains at each bound."""
    x = ChartAxis("max_error", 0, 1.15 * max(point.max_error for point in points))
    plot = Plot(x, ChartAxis("speed-up", 1, 1.1 * points[0].speedup, unit="\N{MULTIPLICATION SIGN}"))
    steps = [(0.0, 1.0)]
    for point in reversed(points):
        steps += [(point.error, steps[-1][1]), (point.error, point.speedup)]
    marks = [plot.line([*steps, (x.high, steps[-1][1])], "after")]
    marks += [plot.dot(point.error, point.speedup, 4, "after", point.formats) for point in points]
    lines = (
        tag(
            "li",
            tag("strong", f"max_error={point.max_error:g}"),
            f": {show_gain(point.speedup)}, with an error of {show_error(point.error)}",
            tag("p", point.formats, class_="note"),
        )
        for point in points
    )
    return tag("div", plot.draw("Speed-up against error", marks), tag("ul", *lines, class_="jobs"), class_="columns")
