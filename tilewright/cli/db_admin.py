"""The `tilewright db` commands that move, shrink, check and upgrade a log."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from tilewright.base.text import show_count
from tilewright.cli.options import Db, Json
from tilewright.cli.output import print_json, print_text, tell
from tilewright.tuning_log import TuningLog

DAMAGED = 1

_COUNTED = ("trial", "record", "plan", "job", "kernel", "model", "target")


def export(
    file: Annotated[str, Argument(metavar="FILE", help="Where to write, such as log.jsonl. - is standard output.")],
    db: Db = None,
    best: Annotated[bool, Option("--best", help="Only what `compile` uses: small, and in a stable order.")] = False,
    model: Annotated[str | None, Option(metavar="NAME|FILE|DIGEST", help="Only this model and its kernels.")] = None,
    json: Json = False,
) -> None:
    """Write the log as JSON Lines, which `db import` takes and `--db` reads."""
    counts = TuningLog(db).export(sys.stdout if file == "-" else file, best=best, model=model)
    if file == "-":
        tell(f"Exported {_summary(counts)}.")
    else:
        _report(counts, json, f"Exported {_summary(counts)} to {file}.")


def import_(
    source: Annotated[str, Argument(metavar="FILE|URL", help="An export, or another log.")],
    db: Db = None,
    json: Json = False,
) -> None:
    """Add an export or another log to this one, all of it or nothing."""
    log = TuningLog(db)
    counts = log.import_(source)
    changed = f"Imported {_summary(counts)} into {log.location}."
    _report(counts, json, changed if any(counts.values()) else f"Nothing is new to {log.location}.")


def prune(
    db: Db = None,
    before: Annotated[str | None, Option(metavar="DATE", help="Keep all that is from this date on.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count what would go.")] = False,
    json: Json = False,
) -> None:
    """Remove losing trials and replaced plans. Every best record and current plan stays."""
    counts = TuningLog(db).prune(before=before, dry_run=dry_run)
    _report(counts, json, f"{'Would remove' if dry_run else 'Removed'} {_summary(counts)}.")


def check(db: Db = None, json: Json = False) -> None:
    """Read the whole log, and list what is damaged. The exit status is 1 if there is any."""
    log = TuningLog(db)
    problems = log.check()
    verdict = show_count(len(problems), "problem") if problems else "sound"
    _report({"sound": not problems, "problems": problems}, json, "\n".join([*problems, f"{log.location}: {verdict}."]))
    if problems:
        raise Exit(DAMAGED)


def upgrade(db: Db = None, json: Json = False) -> None:
    """Bring the log to this release's format. A SQLite file is backed up first."""
    log = TuningLog(db)
    done = log.upgrade()
    backup = None if done.backup is None else str(done.backup)
    text = f"{log.location} {'already' if done.before == done.after else 'now'} has format {done.after}."
    _report(asdict(done) | {"backup": backup}, json, f"{text} Its backup is {backup}." if backup else text)


COMMANDS = (("export", export), ("import", import_), ("prune", prune), ("check", check), ("upgrade", upgrade))


def _summary(counts: Mapping[str, int]) -> str:
    parts = [show_count(counts[f"{noun}s"], noun) for noun in _COUNTED if counts.get(f"{noun}s")]
    return ", ".join(parts) or show_count(sum(counts.values()), "row")


def _report(data: object, as_json: bool, text: str) -> None:
    if as_json:
        print_json(data)
    else:
        print_text(text)
