"""What `tilewright tune` prints when it has tuned one model."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tilewright.base.text import printable, show_count, show_gain, show_seconds, show_shapes
from tilewright.cli.output import print_table, print_text
from tilewright.db.account import show_speedup
from tilewright.db.front import show_error
from tilewright.tuner.events import BUSY
from tilewright.tuner.report import KernelResult, ModelResult, Report

_LEAST_SHARE = 0.01  # Of the model's time, for a kernel to have a row of its own.
_FEWEST_ROWS, _MOST_ROWS = 8, 20
_WIDEST_DESCRIPTION, _WIDEST_LAYER = 44, 32


def print_report(report: Report) -> None:
    """It ends with the outcome and the code that uses it, where a terminal leaves them in view."""
    for result in report.results:
        setting = f"{report.target}, {show_count(report.threads, 'thread')}"
        print_text(printable(f"{report.model} at {show_shapes(result.shapes)} on {setting}") + "\n")
        _print_result(result)
        print_text("")
    failures = f" ({report.failures} failed)" if report.failures else ""
    print_text(f"{show_count(report.trials, 'trial')}{failures} in {report.elapsed:.0f} s, recorded in {report.log}")
    for note in filter(None, (report.ending, BUSY if report.busy else "", *report.notes)):
        print_text(note)
    print_text(f"\n{printable(report.account.sentence)}")
    if report.account.speedup is not None:
        held = report.circumstances
        numbers = f"within an error of {held.max_error}" if held.max_error else f"in {held.precision}"
        print_text(printable(f"That holds for {show_count(held.threads, 'thread')} {numbers}, on {held.machine}:"))
        print_text(f"  {held.code(report.log)}")


def _print_result(result: ModelResult) -> None:
    kernels = sorted(result.kernels, key=lambda kernel: -_seconds(kernel))
    count = _count_listed([_seconds(kernel) for kernel in kernels])
    rows = [
        (_shortened(k.description), *_figures([k], k.before, k.after), k.gain, k.outcome, _clipped(k.layers))
        for k in kernels[:count]
    ]
    if rest := kernels[count:]:
        before, after = sum(map(_seconds, rest)), sum(kernel.after or 0 for kernel in rest)
        rows.append((f"{len(rest)} other kernels", *_figures(rest, before or None, after or None), "-", "", ""))
    how = "measured" if result.confirmed else "estimated"
    whole = "whole model", *_figures(kernels, result.before, result.after), show_speedup(result.measured), how, ""
    print_table(["kernel", ">calls", ">trials", ">before", ">after", ">gain", "outcome", "layers"], rows, footer=whole)
    for site, option in result.choices.items():
        print_text(f"chose {option} for {site}")
    error = "" if result.error is None else f", with an error of {show_error(result.error)}"
    print_text(f"whole model: {result.verdict}{error}")
    if result.front:
        print_text("")
        front = [
            (each.max_error, show_error(each.error), show_gain(each.speedup), each.formats) for each in result.front
        ]
        print_table([">max_error", ">error", ">gain", "layers"], front)


def _seconds(kernel: KernelResult) -> float:
    return kernel.before or kernel.after or 0


def _count_listed(seconds: Sequence[float]) -> int:
    """Of kernels with these times, slowest first. One that is left over takes no more room than a summary of it."""
    least = _LEAST_SHARE * sum(seconds)
    count = min(max(sum(own >= least for own in seconds), _FEWEST_ROWS), _MOST_ROWS)
    return count + (len(seconds) == count + 1)


def _shortened(description: str) -> str:
    return textwrap.shorten(description, _WIDEST_DESCRIPTION, placeholder=" ...", break_on_hyphens=False)


def _clipped(layers: str) -> str:
    """The first layer. The ends of such names differ most."""
    first = layers.partition(" and ")[0]
    return first if len(first) <= _WIDEST_LAYER else f"...{first[3 - _WIDEST_LAYER :]}"


def _figures(kernels: Sequence[KernelResult], before: float | None, after: float | None) -> tuple[object, ...]:
    counts = sum(kernel.launches for kernel in kernels), sum(kernel.trials for kernel in kernels)
    return *counts, show_seconds(before), show_seconds(after)
