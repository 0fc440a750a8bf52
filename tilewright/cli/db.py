"""`tilewright db`: questions to the log. The commands that change or copy a log are in `db_admin`."""

# Most of these commands answer in less time than the compiler takes to load.
# ruff: noqa: PLC0415

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option, Typer

from tilewright.base.errors import TilewrightError
from tilewright.cli import db_admin, options
from tilewright.cli import db_layouts as layouts
from tilewright.cli.listing import DEFAULT_LIMIT, Layout, RowListing
from tilewright.cli.options import Db, Json
from tilewright.cli.output import print_json, tell
from tilewright.tuning_log import Filters, TuningLog

T = TypeVar("T")

app = Typer(no_args_is_help=True, help="Ask a tuning log, share it, and keep it in order.")

_MODEL = "Only this model: an ONNX file, the name that it was tuned under, or the start of its digest."
_KERNEL = "The start of a kernel's digest, its description, or words of that."
_VIEWS = "v_best, v_trials, v_jobs, v_plans, v_plan_kernels, v_kernels, v_model_kernels, v_targets"
_DATE = "A date or time in UTC, such as 2025-03-31 or 2025-03-31T14:00, or an age, such as 12h or 7d."

Model = Annotated[str | None, Option("--model", metavar="MODEL", help=_MODEL)]
Kernel = Annotated[str | None, Option("--kernel", metavar="KERNEL", help=_KERNEL)]
Kind = Annotated[str | None, Option("--kind", metavar="KIND", help="Only conv, matmul, ...: `db stats` lists them.")]
Sizes = Annotated[str | None, Option(metavar="SIZES", help="Only kernels described with these: 56x56, '3x3 64->64'.")]
Target = Annotated[str | None, Option(metavar="NAME", help="Only this target: its name, its key, or native.")]
Threads = Annotated[int | None, Option(metavar="N", help="Only this thread count.")]
JobNumber = Annotated[int | None, Option(metavar="N", help="Only this job, by its number in `db jobs`.")]
Status = Annotated[
    str | None, Option(metavar="WORD", help="Only trials or jobs of this status, or records of this verdict.")
]
Since = Annotated[str | None, Option(metavar="WHEN", help=_DATE)]
Until = Annotated[str | None, Option(metavar="WHEN", help="Like --since. A date includes its whole day.")]
Limit = Annotated[int | None, Option(metavar="N", min=1, max=10**9, help="At most this many rows.")]
Everything = Annotated[bool, Option("--all", help=f"Every row. Tables and trials otherwise stop at {DEFAULT_LIMIT}.")]
Csv = Annotated[bool, Option("--csv", help="Print the result as CSV.")]


def _add_listing(
    query: Callable[..., Iterable[T]], layout: Layout[T], summary: str, *, name: str = "", endless: bool = False
) -> None:
    @app.command(name or query.__name__, help=summary)
    def command(
        of_model: Annotated[str | None, Argument(metavar="[MODEL]", help="Short for --model.")] = None,
        db: Db = None,
        model: Model = None,
        kernel: Kernel = None,
        kind: Kind = None,
        shape: Sizes = None,
        target: Target = None,
        threads: Threads = None,
        job: JobNumber = None,
        status: Status = None,
        since: Since = None,
        until: Until = None,
        limit: Limit = None,
        everything: Everything = False,
        json: Json = False,
        csv: Csv = False,
    ) -> None:
        if model is not None and of_model is not None:
            raise TilewrightError(f"two models are given: {of_model!r} and {model!r}", "one of them")
        listing = RowListing.of(json=json, csv=csv, limit=limit, everything=everything, endless=endless)
        filters = Filters(model=of_model if model is None else model, kernel=kernel, kind=kind, shape=shape)
        filters |= Filters(target=target, threads=threads, job=job, status=status, since=since, until=until)
        listing.print(layout, query(TuningLog(db), limit=listing.to_fetch, **filters))


_add_listing(
    TuningLog.tunings, layouts.MODELS, "List each model: where it is tuned, the gain, what is stale.", name="models"
)
_add_listing(TuningLog.best, layouts.BEST, "List the best schedule of each kernel, slowest kernel first.")
_add_listing(TuningLog.trials, layouts.TRIALS, "List the timed schedules, newest first.", endless=True)
_add_listing(TuningLog.jobs, layouts.JOBS, "List the tuning jobs, newest first.")
_add_listing(TuningLog.targets, layouts.TARGETS, "List the CPUs that have been tuned for.")
_add_listing(TuningLog.stats, layouts.STATS, "Count trials, failures and gains for each kind of kernel.")


@app.command(no_args_is_help=True)
def show(
    kernel: Annotated[str, Argument(metavar="KERNEL", help=_KERNEL, show_default=False)],
    db: Db = None,
    model: Model = None,
    target: Target = None,
    threads: Threads = None,
    limit: Limit = None,
    everything: Everything = False,
    json: Json = False,
) -> None:
    """Show a kernel's computation, its best schedules with their loop nests, and its history."""
    listing = RowListing.of(json=json, csv=False, limit=limit, everything=everything, endless=True)
    details = TuningLog(db).show(kernel, limit=listing.limit, model=model, target=target, threads=threads)
    if json:
        print_json(asdict(details))
    else:
        layouts.print_kernel(details)
    if len(details.history) == listing.limit and sum(record.trials for record in details.records) > listing.limit:
        tell(f"Only the latest {listing.limit} trials are shown. For more, give --limit N or --all.")


@app.command(no_args_is_help=True)
def coverage(
    model: options.ModelPath,
    db: Db = None,
    shape: options.Shape = None,
    inputs: options.Inputs = None,
    threads: options.Threads = None,
    target: options.Target = None,
    precision: options.Precision = "f32",
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Show what share of a model's time is tuned for this CPU, and why the rest is not. It runs the model."""
    from tilewright.cli.samples import complete_inputs
    from tilewright.coverage import KernelCoverage

    listing = RowListing.of(json=json, csv=csv, limit=None, everything=True)
    values = complete_inputs(model, inputs, shape, "coverage")
    result = TuningLog(db).coverage(model, inputs=values, threads=threads, target=target, precision=precision)
    if json:
        print_json(asdict(result))
    elif csv:
        listing.print(Layout(KernelCoverage, "kernels", {}), result.kernels)
    else:
        layouts.print_coverage(result)


@app.command(no_args_is_help=True)
def diff(
    left: Annotated[str, Argument(metavar="LEFT", help="A job's number, or a target.", show_default=False)],
    right: Annotated[str, Argument(metavar="RIGHT", help="Another of the same sort.", show_default=False)],
    db: Db = None,
    model: Model = None,
    kind: Kind = None,
    shape: Sizes = None,
    threads: Threads = None,
    limit: Limit = None,
    everything: Everything = False,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Compare two jobs or two targets, model by model and kernel by kernel. A gain above 1 favours RIGHT."""
    listing = RowListing.of(json=json, csv=csv, limit=limit, everything=everything)
    one, other = (int(side) if side.isdecimal() else side for side in (left, right))
    rows = TuningLog(db).diff(one, other, model=model, kind=kind, shape=shape, threads=threads)
    listing.print(layouts.differences(*(f"job {s}" if s.isdecimal() else s for s in (left, right))), rows)


@app.command(no_args_is_help=True, epilog=f"The views: {_VIEWS}.")
def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT.", show_default=False)],
    db: Db = None,
    limit: Limit = None,
    everything: Everything = False,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Run a read-only query over the log's views."""
    listing = RowListing.of(json=json, csv=csv, limit=limit, everything=everything)
    result = TuningLog(db).sql(query)
    listing.print_values(result.columns, result, "rows")


@app.command()
def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.html", help="The page to write.")],
    db: Db = None,
    model: Model = None,
    target: Target = None,
    threads: Threads = None,
) -> None:
    """Write one self-contained HTML page on what tuning has gained."""
    from tilewright.inspect.report.page import write_report

    write_report(TuningLog(db), output, model=model, target=target, threads=threads)
    tell(f"Wrote {output}")


for name, function in db_admin.COMMANDS:
    app.command(name)(function)
