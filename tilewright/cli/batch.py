"""`tilewright tune --config`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tilewright.base.errors import InputError
from tilewright.base.text import printable, show_count, show_duration, show_seconds, show_shapes
from tilewright.batch.job import Item, read_job
from tilewright.batch.preview import Preview, preview
from tilewright.batch.run import JobReport, run_job
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.cli.progress import INTERRUPTED, showing_progress
from tilewright.db.front import show_numbers
from tilewright.tuner.cluster.settings import Cluster
from tilewright.tuner.events import BUSY

_SOME_FAILED = 1


def tune_all(config: Path, flags: dict[str, Any], cluster: Cluster | None, *, dry_run: bool, json: bool) -> int:
    """Returns the exit status."""
    if dry_run and cluster is not None:
        raise InputError("--dry-run plans for this machine, not for a cluster", "leave out --cluster")
    job = read_job(config, on_cluster=cluster is not None, **flags)
    if dry_run:
        plan = preview(job)
        print_json(plan.as_dict()) if json else _print_preview(plan)
        return _SOME_FAILED if plan.failed else 0
    with showing_progress(job.budget) as show:
        if cluster is None:
            report = run_job(job, show)
        else:
            from tilewright.batch.spread import run_on_cluster  # noqa: PLC0415 - only a cluster needs Dask

            report = run_on_cluster(job, cluster, show)
    print_json(report.as_dict()) if json else _print_report(report)
    return INTERRUPTED if report.interrupted else _SOME_FAILED if report.failed else 0


def _print_preview(plan: Preview) -> None:
    rows = []
    for each in plan.items:
        sizes = "; ".join(map(show_shapes, each.sizes))
        figures = show_duration(each.budget), each.kernels, each.shared, each.tuned, each.settled
        rows.append((*_named(each.item), *((sizes, *figures) if each.error is None else ("fails", *"-----"))))
    print_table(["model", ">threads", "sizes", ">budget", ">kernels", ">shared", ">tuned", ">settled"], rows)
    kernels = show_count(plan.kernels, "distinct kernel")
    print_text(f"\nThe job would tune {kernels} for up to {show_duration(plan.budget)}, into {printable(plan.log)}.")
    _print_errors({each.item.name: each.error for each in plan.items if each.error})


def _print_report(report: JobReport) -> None:
    rows: list[tuple[object, ...]] = []
    for outcome in report.outcomes:
        found = [
            (show_shapes(each.shapes), show_seconds(each.before), show_seconds(each.after), each.verdict)
            for each in (outcome.report.results if outcome.report else ())
        ]
        first, *others = found or [("-", "-", "-", "-")]
        rows.append((*_named(outcome.item), outcome.status, outcome.trials, show_duration(outcome.elapsed), *first))
        rows += [("", "", "", "", "", *other) for other in others]
    print_table(["model", ">threads", "status", ">trials", ">time", "size", ">before", ">after", "result"], rows)
    trials = show_count(sum(outcome.trials for outcome in report.outcomes), "trial")
    spent = f"{show_duration(report.elapsed)} of {show_duration(report.budget)}"
    print_text(f"\n{trials} in {spent}, recorded in {printable(report.log)}")
    for outcome in report.outcomes:
        for note in outcome.turns[-1].notes if outcome.turns else ():
            print_text(printable(f"{outcome.item}: {note}"))
    if any(turn.busy for outcome in report.outcomes for turn in outcome.turns):
        print_text(BUSY)
    _print_errors({each.item.name: each.error for each in report.outcomes if each.error})
    if not report.interrupted and any(each.status in ("out of time", "not started") for each in report.outcomes):
        print_text("The budget was too short for some models. Raise it, or run the job again to go on.")


def _named(item: Item) -> tuple[str, int]:
    name = item.name + ("" if item.pool is None else f" on {item.pool.key}")
    numbers = show_numbers(item.precision, item.max_error)
    return name + ("" if numbers == "f32" else f" ({numbers})"), item.threads


def _print_errors(errors: dict[str, str]) -> None:
    for name, error in errors.items():
        print_text(f"{printable(name)} failed: {error}")
