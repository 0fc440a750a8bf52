"""How the log's rows look in a terminal."""

# The compiler is loaded only for the tables that need its words.
# ruff: noqa: PLC0415

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from datetime import datetime
from operator import attrgetter
from textwrap import indent
from typing import TYPE_CHECKING

from tilewright.base.text import printable, show_count, show_gain, show_seconds
from tilewright.cli.listing import Layout, print_tables
from tilewright.cli.output import print_table, print_text
from tilewright.db.account import show_speedup
from tilewright.db.answers import SHOWN_DIGEST, Best, Cpu, Difference, Job, KernelDetails, KindStats, TimedTrial, Tuning
from tilewright.tuning_log import readable_schedule, schedule_in_use

if TYPE_CHECKING:
    from tilewright.coverage import Coverage

_STATEMENTS_SHOWN = 4  # Of each straight run in a loop nest.


def _moment(moment: datetime | None) -> str:
    return "-" if moment is None else f"{moment:%Y-%m-%d %H:%M}"


def _duration(job: Job) -> str:
    return show_seconds(None if job.finished_at is None else (job.finished_at - job.created_at).total_seconds())


def _short(digest: str | None) -> str:
    return (digest or "")[:SHOWN_DIGEST]


def _setting(row: Best | TimedTrial) -> str:
    return f"{row.target}, {show_count(row.threads, 'thread')}, code generator {row.codegen}"


def _schedule(text: str) -> str:
    return readable_schedule(text) or "(unreadable)"


def _cpu(cpu: Cpu) -> str:
    from tilewright.compiler.runtime.host import runnable_targets
    from tilewright.records.setting import read_target, show_target

    found = read_target(cpu.description)
    is_here = found is not None and found[0] in runnable_targets()
    return " ".join(filter(None, (cpu.cpu, show_target(cpu.description)))) + ", this CPU" * is_here


def _outcome(trial: TimedTrial) -> str:
    return ": ".join(filter(None, [trial.status, str(trial.message).partition("\n")[0]]))


BEST = Layout(
    Best,
    "records",
    {
        "digest": lambda row: _short(row.kernel),
        "kernel": lambda row: row.description,
        ">trials": lambda row: row.trials,
        ">default": lambda row: show_seconds(row.default_seconds),
        ">best": lambda row: show_seconds(row.seconds),
        ">gain": lambda row: row.gain,
        "in a model": lambda row: row.standing,
        "schedule": lambda row: _schedule(row.schedule),
        "layers": lambda row: row.layers or "",
    },
    heading=_setting,
)

_MEASURED: dict[str, Callable[[TimedTrial], object]] = {
    ">time": lambda row: show_seconds(row.seconds),
    ">of default": lambda row: show_gain(row.relative),
    ">predicted": lambda row: show_gain(row.predicted),
    "status": _outcome,
}

TRIALS = Layout(
    TimedTrial,
    "trials",
    {
        "when (UTC)": lambda row: _moment(row.created_at),
        ">job": lambda row: row.job,
        "digest": lambda row: _short(row.kernel),
        "kernel": lambda row: row.description,
        "target": lambda row: row.target,
        ">threads": lambda row: row.threads,
        **_MEASURED,
    },
)

_HISTORY = Layout(
    TimedTrial,
    "trials",
    {
        "when (UTC)": lambda row: _moment(row.created_at),
        ">job": lambda row: row.job,
        **_MEASURED,
        "schedule": lambda row: _schedule(row.schedule),
    },
    heading=lambda row: f"History on {_setting(row)}",
)

JOBS = Layout(
    Job,
    "jobs",
    {
        ">job": lambda row: row.id,
        "started (UTC)": lambda row: _moment(row.created_at),
        "model": lambda row: row.model,
        "digest": lambda row: _short(row.structure),
        "target": lambda row: row.target,
        ">threads": lambda row: row.threads,
        "status": lambda row: row.status,
        ">took": _duration,
        ">trials": lambda row: row.trials,
        ">failed": lambda row: row.failures,
        ">gain": lambda row: show_speedup(row.account.speedup),
        "outcome": lambda row: row.outcome,
    },
)

MODELS = Layout(
    Tuning,
    "models",
    {
        "model": lambda row: row.model,
        "digest": lambda row: _short(row.structure),
        "target": lambda row: row.target,
        "CPU": lambda row: " on ".join(filter(None, (row.cpu, row.host))),
        ">threads": lambda row: row.threads,
        "format": lambda row: row.numbers,
        "size": lambda row: row.shapes,
        ">gain": lambda row: row.gain,
        "tuned (UTC)": lambda row: _moment(row.tuned_at),
        "stale": lambda row: row.stale,
    },
)

TARGETS = Layout(
    Cpu,
    "targets",
    {
        "target": lambda row: row.target,
        "CPU": _cpu,
        ">models": lambda row: row.models,
        ">jobs": lambda row: row.jobs,
        ">records": lambda row: row.records,
        "last job (UTC)": lambda row: _moment(row.last_job),
    },
)

_COUNTS = ("kernels", "trials", "ok", "wrong", "crashed", "timeout", "memory", "error", "records")

STATS = Layout(
    KindStats,
    "kinds of kernel",
    {
        "kind": lambda row: row.kind,
        **{f">{name}": attrgetter(name) for name in _COUNTS},
        ">mean gain": lambda row: show_gain(row.speedup),
        ">best gain": lambda row: show_gain(row.best_speedup),
    },
)


def differences(left: str, right: str) -> Layout[Difference]:
    return Layout(
        Difference,
        "times to compare",
        {
            "digest": lambda row: _short(row.kernel),
            "what": lambda row: row.description if row.kernel else f"model {row.description}",
            ">threads": lambda row: row.threads or "",
            f">{left}": lambda row: show_seconds(row.left_seconds),
            f">vs {right}": lambda row: show_seconds(row.right_seconds),
            ">gain": lambda row: show_gain(row.speedup),
            "schedule": _same_schedule,
        },
    )


def _same_schedule(row: Difference) -> str:
    if row.kernel is None or row.speedup is None:
        return ""
    return "same" if row.left_schedule == row.right_schedule else "differs"


def print_kernel(details: KernelDetails) -> None:
    print_text(f"{printable(details.description)}\ndigest {details.kernel}")
    print_text(printable(f"in {', '.join(details.models) or 'no model'}"))
    print_text(f"\nComputation ({details.flops or 0:,.0f} operations on {details.bytes or 0:,.0f} bytes)\n")
    print_text(indent(details.computation or "(A brief export left it out.)", "  "))
    for use in details.uses:
        where = f"{use.model} at {use.shapes or 'its only size'}, {use.target}, {show_count(use.threads, 'thread')}"
        print_text("\n" + printable(f"In {where}, compile runs: {schedule_in_use(use.time)}"))
    for record in details.records:
        gain = f"{show_seconds(record.default_seconds)} -> {show_seconds(record.seconds)}, {record.gain}"
        if record.verdict == "rejected":
            print_text(f"\nRejected on {_setting(record)}: its fastest schedule alone was no faster inside a model.")
            continue
        print_text(f"\nBest on {_setting(record)}: {gain}, {record.verdict}\n\n  {_schedule(record.schedule)}\n")
        print_text(indent(_folded(record.loops) or "(The log holds no loop nest for this record.)", "  "))
    print_text("" if details.history else "\nNo trials found.")
    print_tables(_HISTORY, sorted(details.history, key=_setting))


def _folded(loops: str) -> str:
    """A register tile repeats each statement dozens of times, with other numbers. The first stands for all."""
    lines = []
    for (margin, opens), group in itertools.groupby(loops.splitlines(), _place_in_nest):
        run = list(group)
        forms: dict[str, str] = {}
        for line in run:
            forms.setdefault(re.sub(r"( [+-] )?\d+", "", line), line)
        shown = run if opens else list(forms.values())[:_STATEMENTS_SHOWN]
        lines += shown
        if len(run) > len(shown):
            lines.append(f"{' ' * margin}... and {len(run) - len(shown)} more")
    return "\n".join(lines)


def _place_in_nest(line: str) -> tuple[int, bool]:
    return len(line) - len(line.lstrip()), line.endswith(":")


def print_coverage(coverage: Coverage) -> None:
    rows = [
        (_short(k.kernel), k.description, k.launches, show_seconds(k.seconds), f"{k.share:.1%}", k.status, k.reason)
        for k in coverage.kernels
    ]
    print_table(["digest", "kernel", ">calls", ">time", ">share", "schedule", "why"], rows)
    where = f"{coverage.target}, {show_count(coverage.threads, 'thread')}"
    print_text(f"\n{coverage.tuned:.1%} of the time of {printable(coverage.model)} is tuned for {where}.")
    shares = {"tuned, but by an older code generator": coverage.stale, "borrowed from other records": coverage.borrowed}
    for reason, share in (shares | coverage.missing).items():
        if share:
            print_text(f"{share:7.1%}  {reason}")
