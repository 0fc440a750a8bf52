"""The results of reference.py as bars that start from ONNX Runtime's speed, so that a loss points the other way."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator
from method import Result
from reference_tables import Rows, by_threads, mean_speed, speed

from tilewright.base.text import show_count

GAIN, LOSS, INK = "#7fb2dc", "#e8875c", "#222222"
MARKS = {
    "untuned": {"marker": "o", "markerfacecolor": "white", "label": "Untuned"},
    "pytorch": {"marker": "x", "label": "PyTorch"},
}
TICKS = (0.125, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, 4, 6, 8)
MARGIN = 1.12


def draw(rows: Rows, path: Path) -> None:
    groups, names = by_threads(rows), list(dict.fromkeys(name for name, _ in rows))
    figure = Figure(figsize=(1.6 + 4 * len(groups), 1.5 + 0.32 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for panel, (threads, results) in zip(panels, groups.items(), strict=True):
        title = f"{show_count(threads, 'thread')}: geometric mean {mean_speed(results, 'tuned'):.2f}x"
        panel.set_title(title, fontsize=11)
        _draw_models(panel, names, results)
        _draw_axes(panel, names, rows)
    engines = [engine for engine in MARKS if any(engine in result["timings"] for result in rows.values())]
    keys = [Patch(color=GAIN, label="Tuned, with the range of the rounds"), Patch(color=LOSS, label="Slower")]
    keys += [Line2D([], [], linestyle="", color=INK, **MARKS[engine]) for engine in engines]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
    with matplotlib.rc_context({"svg.hashsalt": "tilewright", "svg.fonttype": "none"}):  # Small and reproducible.
        figure.savefig(path, metadata={"Date": None})


def _draw_models(panel: Axes, names: Sequence[str], results: Mapping[str, Result]) -> None:
    for name, result in results.items():
        row, tuned = names.index(name), speed(result, "tuned")
        panel.barh(row, tuned.median - 1, left=1, height=0.66, color=GAIN if tuned.median >= 1 else LOSS)
        panel.plot([tuned.low, tuned.high], [row, row], color=INK, linewidth=1)
        panel.text(1.01, row, f"{tuned.median:.2f}x", va="center", transform=panel.get_yaxis_transform())
        for engine in MARKS:
            if engine in result["timings"]:
                panel.plot(speed(result, engine).median, row, color=INK, markersize=5, **MARKS[engine])


def _draw_axes(panel: Axes, names: Sequence[str], rows: Rows) -> None:
    spreads = [speed(result, engine) for result in rows.values() for engine in result["timings"]]
    tuned = [end for result in rows.values() for end in (speed(result, "tuned").low, speed(result, "tuned").high)]
    shown = [*tuned, *(spread.median for spread in spreads)]
    panel.set_xscale("log")
    panel.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set(xlim=(min(shown) / MARGIN, max(shown) * MARGIN), xlabel="Speed over ONNX Runtime")
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    panel.axvline(1, color=INK, linewidth=1)
    panel.grid(axis="x", color="#e4e4e4")
    panel.set_axisbelow(True)
    panel.spines[["top", "right", "left"]].set_visible(False)
