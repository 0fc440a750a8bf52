"""`tilewright tune`."""

from __future__ import annotations

from typing import Annotated

from typer import Exit, Option

from tilewright import api
from tilewright.arguments import budget_seconds
from tilewright.choices import Strategy
from tilewright.cli.options import Db, Inputs, Json, ModelPath, Precision, Target, Threads, parse_shapes
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.cli.progress import showing_progress
from tilewright.cli.samples import read_inputs
from tilewright.text import printable, show_count, show_seconds
from tilewright.tuner.report import Interrupted, ModelResult, Report
from tilewright.tuner.sizes import show_shapes

_INTERRUPTED = 130  # As a shell reports a command that Ctrl-C ended.
_SHAPE_HELP = "An input's shape, for its free dimensions. For several sizes, repeat it or write NAME=1x16,64,256."


def tune(
    model: ModelPath,
    db: Db = None,
    budget: Annotated[str, Option(metavar="TIME", help="Wall-clock time: 90s, 2m, 1h30m, or seconds.")] = "2m",
    shape: Annotated[list[str] | None, Option(metavar="NAME=1x128", help=_SHAPE_HELP)] = None,
    inputs: Inputs = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = "f32",
    trials: int | None = None,
    seed: int = 0,
    strategy: Strategy = "model",
    early_stop: bool = True,
    force: bool = False,
    json: Json = False,
) -> None:
    """Search for faster schedules of a model's kernels, and record them in the log."""
    seconds, shapes, values = budget_seconds(budget), parse_shapes(shape), read_inputs(model, inputs)
    try:
        with showing_progress(seconds) as show:
            report = api.tune(
                model,
                db=db,
                budget=seconds,
                shapes=shapes,
                inputs=values,
                threads=threads,
                target=target,
                precision=precision,
                trials=trials,
                seed=seed,
                strategy=strategy,
                early_stop=early_stop,
                force=force,
                progress=show,
            )
    except Interrupted as interrupted:
        report = interrupted.report
    if json:
        print_json(report.as_dict())
    else:
        _print_report(report)
    if report.interrupted:
        raise Exit(_INTERRUPTED)


def _print_report(report: Report) -> None:
    for result in report.results:
        setting = f"{report.target}, {show_count(report.threads, 'thread')}"
        print_text(printable(f"{report.model} at {show_shapes(result.shapes)} on {setting}") + "\n")
        _print_result(result)
        print_text("")
    failures = f" ({report.failures} failed)" if report.failures else ""
    print_text(f"{show_count(report.trials, 'trial')}{failures} in {report.elapsed:.0f} s, recorded in {report.log}")
    for note in report.notes:
        print_text(note)


def _print_result(result: ModelResult) -> None:
    kernels = sorted(result.kernels, key=lambda kernel: -(kernel.before or kernel.after or 0))
    rows = [(k.description, k.launches, k.trials, *_change(k.before, k.after), k.outcome) for k in kernels]
    launches, trials = sum(kernel.launches for kernel in kernels), sum(kernel.trials for kernel in kernels)
    how = "measured" if result.confirmed else "estimated"
    whole = ("whole model", launches, trials, *_change(result.before, result.after), how)
    print_table(["kernel", ">calls", ">trials", ">before", ">after", ">gain", "outcome"], rows, footer=whole)
    for site, option in result.choices.items():
        print_text(f"chose {option} for {site}")


def _change(before: float | None, after: float | None) -> tuple[str, str, str]:
    return show_seconds(before), show_seconds(after), f"{before / after:.2f}x" if before and after else "-"
