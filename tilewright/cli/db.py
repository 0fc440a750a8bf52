"""`tilewright db`."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from tilewright.cli.options import Db, Json
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.compiler.backend.emit import CODEGEN_VERSION
from tilewright.compiler.backend.host import runnable_targets
from tilewright.compiler.frontend.load import load
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.db.rows import Best
from tilewright.text import show_count, show_seconds

app = Typer(no_args_is_help=True, help="Look into a tuning log.")

_MODEL_HELP = "Only this model's kernels: an ONNX file, or the name that it was tuned under."


@app.command()
def best(
    model: Annotated[str | None, Argument(metavar="[MODEL]", help=_MODEL_HELP)] = None,
    db: Db = None,
    threads: Annotated[int | None, Option(metavar="N", min=1, help="Only records for this thread count.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Only records for this target's name or key.")] = None,
    json: Json = False,
) -> None:
    """List the best schedule of each kernel, slowest kernel first."""
    from tilewright.db.log import open_log  # noqa: PLC0415 - the other commands can do without SQLAlchemy

    if model is not None and (os.path.isfile(model) or model.endswith(".onnx")):
        model = load(model).structure
    with open_log(db) as log:
        records = log.best(model, runnable_targets()[0].key if target == "native" else target, threads)
    if json:
        print_json([asdict(record) | {"speedup": record.speedup} for record in records])
    else:
        _print_records(records)


def _print_records(records: list[Best]) -> None:
    groups: dict[str, list[tuple[object, ...]]] = {}
    for r in records:
        times = show_seconds(r.default_seconds), show_seconds(r.seconds), f"{r.speedup:.2f}x"
        groups.setdefault(_setting(r), []).append((r.description, r.trials, *times, r.verdict, _readable(r.schedule)))
    for setting, rows in groups.items():
        print_text(f"{setting}\n")
        print_table(["kernel", ">trials", ">default", ">best", ">gain", "in a model", "schedule"], rows)
        print_text("")
    print_text(show_count(len(records), "record"))


def _setting(record: Best) -> str:
    whose = "this" if any(record.target_key == target.key for target in runnable_targets()) else "another"
    stale = "" if record.codegen == CODEGEN_VERSION else f", code generator {record.codegen} (not this version's)"
    return f"{record.target_key} ({whose} CPU), {show_count(record.threads, 'thread')}{stale}"


def _readable(schedule: str) -> str:
    with suppress(ScheduleError):
        return str(Schedule.from_json(schedule))
    return "(unreadable)"
