"""The pages of what the log holds: models, kernels and targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.base.text import show_count, show_gain, show_seconds
from tilewright.db.answers import Best, BestWithLoops, TimedTrial
from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.filters import SHOWN_DIGEST
from tilewright.inspect.report import charts, figures
from tilewright.inspect.report.page import results, section, speedups
from tilewright.inspect.report.svg import Markup, tag
from tilewright.records.setting import show_target
from tilewright.service.web.layout import (
    MOST_ROWS,
    Page,
    badge,
    facts,
    failure,
    field,
    link,
    listing,
    moment,
    note,
    table,
)
from tilewright.tuning_log import TuningLog, readable_schedule

KERNEL_FILTERS = {"model": "name or digest", "target": "avx2", "kind": "matmul", "shape": "words of a description"}
MOST_TRIALS, MOST_LISTED_TRIALS = 2000, 20

_RECORD_COLUMNS: dict[str, Callable[[Best], object]] = {
    "Kernel": lambda row: link(row.description, "kernels", row.kernel),
    "Target": lambda row: link(row.target, "targets", row.target),
    ">Threads": lambda row: row.threads,
    ">Trials": lambda row: row.trials,
    ">Default": lambda row: show_seconds(row.default_seconds),
    ">Best": lambda row: show_seconds(row.seconds),
    ">Gain": lambda row: show_gain(row.speedup),
    "In a model": lambda row: badge(row.verdict),
}


def models(log: TuningLog) -> Page:
    rows = table(
        log.models(limit=MOST_ROWS + 1),
        {
            "Model": lambda row: link(row.model, "models", row.structure),
            "Digest": lambda row: tag("code", row.structure[:SHOWN_DIGEST]),
            ">Kernels": lambda row: row.kernels,
            ">Jobs": lambda row: row.jobs,
            "Last job": lambda row: moment(row.last_job),
        },
        "No model has been tuned yet.",
    )
    return Page("Models", "Models", [rows, *speedups(log)])


def one_model(log: TuningLog, structure: str) -> Page:
    found = log.models(model=structure)
    if not found:
        raise LogError(f"no job has tuned the model {structure!r}")
    structure = found[0].structure
    links = note(
        link("Its kernels", "kernels", model=structure),
        " \N{MIDDLE DOT} ",
        tag("a", "Download its records", href=f"/v1/models/{structure}/records", download=f"{found[0].model}.jsonl"),
    )
    summary = {
        "Digest": tag("code", structure[:SHOWN_DIGEST]),
        "Kernels": max(row.kernels for row in found),
        "Jobs": sum(row.jobs for row in found),
        "Last job": moment(found[0].last_job),
    }
    sections = results(log, model=structure) or [tag("p", "No job has timed the tuned model yet.", class_="empty")]
    return Page("Models", ", ".join(row.model for row in found), [links, facts(summary), *sections])


def kernels(log: TuningLog, query: Mapping[str, str]) -> Page:
    filters: dict[str, Any] = {name: query[name].strip() for name in KERNEL_FILTERS if query.get(name, "").strip()}
    fields = [
        field(name.title(), tag("input", name=name, value=filters.get(name, ""), placeholder=example))
        for name, example in KERNEL_FILTERS.items()
    ]
    form = tag("form", *fields, tag("button", "Filter"), class_="card fields filters")
    try:
        nothing = "No record fits these filters." if filters else "No kernel has been tuned yet."
        rows = table(log.best(limit=MOST_ROWS + 1, **filters), _RECORD_COLUMNS, nothing)
    except UnavailableLogError:
        raise
    except LogError as error:
        rows = failure(error.message, error.remedy)
    return Page("Kernels", "Kernels", [note("Each kernel's best schedule, with times for one call."), form, rows])


def one_kernel(log: TuningLog, digest: str) -> Page:
    kernel = log.show(digest, limit=MOST_TRIALS)
    summary = {
        "Digest": tag("code", kernel.kernel[:SHOWN_DIGEST]),
        "Operations": _amount(kernel.flops),
        "Bytes": _amount(kernel.bytes),
        "Models": tag("span", *(link(name, "kernels", model=name) for name in kernel.models), class_="names"),
    }
    columns = {name: cell for name, cell in _RECORD_COLUMNS.items() if name != "Kernel"}
    records = table(kernel.records, columns, "No trial of it has succeeded.")
    parts = [
        facts(summary),
        section("Records", "The best schedule in each setting.", records, *map(_schedule, kernel.records)),
        section("Computation", "What each element is, whatever the schedule.", listing(kernel.computation)),
        _trials(kernel.history),
    ]
    return Page("Kernels", kernel.description, parts)


def _amount(value: object) -> str:
    return f"{value:,.0f}" if figures.is_figure(value) else "-"


def _schedule(record: BestWithLoops) -> Markup:
    schedule = tag("code", readable_schedule(record.schedule) or "(unreadable)")
    summary = tag("summary", f"{record.target}, {show_count(record.threads, 'thread')}: ", schedule)
    return tag("details", summary, listing(record.loops or "Its loops were not recorded."))


def _trials(history: Sequence[TimedTrial]) -> Markup:
    rows = table(
        history[::-1][:MOST_LISTED_TRIALS],
        {
            "Outcome": lambda trial: tag("span", badge(trial.status), title=str(trial.message)),
            "Target": lambda trial: trial.target,
            ">Time": lambda trial: show_seconds(trial.seconds),
            ">Gain": lambda trial: show_gain(1 / trial.relative if figures.is_figure(trial.relative) else None),
        },
        "Its trials have been pruned.",
    )
    parts = [section("Latest trials", "Newest first. The gain is over the default schedule.", rows)]
    if pairs := figures.predictions(history):
        about = "The cost model was right on the dashed line, and too hopeful above it."
        parts.append(section("Predicted against measured", about, charts.predictions(pairs)))
    return tag("div", *parts, class_="columns")


def targets(log: TuningLog) -> Page:
    rows = table(
        log.targets(limit=MOST_ROWS + 1),
        {
            "Target": lambda row: link(row.target, "targets", row.target),
            "CPU": lambda row: show_target(row.description),
            ">Models": lambda row: row.models,
            ">Records": lambda row: row.records,
            ">Jobs": lambda row: row.jobs,
            "Last job": lambda row: moment(row.last_job),
        },
        "Nothing has been tuned for any CPU yet.",
    )
    present = section("Present now", "What a job can be measured on.", tag("dl", id="fleet"))
    return Page("Targets", "Targets", [rows, present])


def one_target(log: TuningLog, key: str) -> Page:
    cpu = next((cpu for cpu in log.targets(target=key) if cpu.target == key), None)
    if cpu is None:
        raise LogError(f"nothing has been tuned for the target {key!r}")
    summary = {"Models": cpu.models, "Records": cpu.records, "Jobs": cpu.jobs, "Last job": moment(cpu.last_job)}
    about = note(f"{show_target(cpu.description)} \N{MIDDLE DOT} ", link("Its kernels", "kernels", target=key))
    return Page("Targets", key, [about, facts(summary), *results(log, target=key)])
