"""The pages of what the log holds: models, kernels and targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.base.text import show_count, show_seconds
from tilewright.db.answers import Best, BestWithLoops, KernelDetails, KernelUse
from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.filters import SHOWN_DIGEST
from tilewright.inspect.report import charts, figures
from tilewright.inspect.report.page import results, section
from tilewright.inspect.report.svg import Markup, tag
from tilewright.records.setting import show_target
from tilewright.service.web.layout import (
    Page,
    Paging,
    address,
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
from tilewright.tuning_log import TuningLog, readable_schedule, schedule_in_use

KERNEL_FILTERS = {"model": "name or digest", "target": "avx2", "kind": "matmul", "shape": "words of a description"}
MOST_TRIALS, MOST_LISTED_TRIALS = 2000, 20

_RECORD_COLUMNS: dict[str, Callable[[Best], object]] = {
    "Kernel": lambda row: _with_detail(link(row.description, "kernels", row.kernel), row.layers),
    "Target": lambda row: link(row.target, "targets", row.target),
    ">Threads": lambda row: row.threads,
    ">Trials": lambda row: row.trials,
    ">Default": lambda row: show_seconds(row.default_seconds),
    ">Best": lambda row: show_seconds(row.seconds),
    ">Gain": lambda row: row.gain,
    "In a model": lambda row: badge(row.standing),
}


def _with_detail(text: str, detail: str | None) -> Markup:
    return tag("span", text, tag("small", detail or "", class_="detail"))


def models(log: TuningLog, query: Mapping[str, str]) -> Page:
    paging = Paging(query)
    found, more = paging.cut(log.tunings(limit=paging.limit))
    rows = table(
        found,
        {
            "Model": lambda row: _with_detail(link(row.model, "models", row.structure), row.structure[:SHOWN_DIGEST]),
            "Tuned for": lambda row: _with_detail(link(row.target, "targets", row.target), row.cpu),
            ">Threads": lambda row: row.threads,
            "Format": lambda row: row.numbers,
            "Shapes": lambda row: row.shapes or "-",
            ">Gain": lambda row: row.gain,
            "When": lambda row: _with_detail(moment(row.tuned_at), row.stale and f"Stale: {row.stale}"),
        },
        "No model has been tuned yet.",
    )
    return Page("Models", "Models", [note("Where each model is tuned, and what compile gains there."), rows, more])


def one_model(log: TuningLog, structure: str, url: str) -> Page:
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
    sections = results(log, url, address, model=structure)
    return Page("Models", ", ".join(row.model for row in found), [links, *sections, facts(summary)])


def kernels(log: TuningLog, query: Mapping[str, str]) -> Page:
    filters: dict[str, Any] = {name: query[name].strip() for name in KERNEL_FILTERS if query.get(name, "").strip()}
    fields = [
        field(name.title(), tag("input", name=name, value=filters.get(name, ""), placeholder=example))
        for name, example in KERNEL_FILTERS.items()
    ]
    form = tag("form", *fields, tag("button", "Filter"), class_="card fields filters")
    try:
        nothing = "No record fits these filters." if filters else "No kernel has been tuned yet."
        paging = Paging(query)
        found, more = paging.cut(log.best(limit=paging.limit, **filters))
        rows = tag("div", table(found, _RECORD_COLUMNS, nothing), more)
    except UnavailableLogError:
        raise
    except LogError as error:
        rows = failure(error.message, error.remedy)
    return Page("Kernels", "Kernels", [note("Each kernel's best schedule, with times for one call."), form, rows])


def one_kernel(log: TuningLog, digest: str, query: Mapping[str, str]) -> Page:
    kernel = log.show(digest, limit=MOST_TRIALS)
    summary = {
        "Digest": tag("code", kernel.kernel[:SHOWN_DIGEST]),
        "Operations": _amount(kernel.flops),
        "Bytes": _amount(kernel.bytes),
        "Models": ", ".join(kernel.models),
    }
    columns = {name: cell for name, cell in _RECORD_COLUMNS.items() if name != "Kernel"}
    records = table(kernel.records, columns, "No trial of it has succeeded.")
    parts = [
        facts(summary),
        section("What compile runs", "In each model, with the time of all its calls there.", _uses(kernel.uses)),
        section(
            "Records", "The fastest schedule in each setting, timed alone.", records, *map(_schedule, kernel.records)
        ),
        section("Computation", "What each element is, whatever the schedule.", listing(kernel.computation)),
        _trials(log, kernel, Paging(query, MOST_LISTED_TRIALS)),
    ]
    return Page("Kernels", kernel.description, parts)


def _amount(value: object) -> str:
    return f"{value:,.0f}" if figures.is_figure(value) else "-"


def _uses(uses: Sequence[KernelUse]) -> Markup:
    return table(
        uses,
        {
            "Model": lambda use: _with_detail(link(use.model, "models", use.structure), use.time.layers),
            "Setting": lambda use: _with_detail(f"{use.target}, {show_count(use.threads, 'thread')}", use.shapes),
            "Schedule": lambda use: tag("code", schedule_in_use(use.time)),
            ">Time": lambda use: show_seconds(use.time.after_seconds),
            ">Gain": lambda use: use.time.gain,
        },
        "No job has timed it inside a model. Compile takes its record only if that gains much alone.",
    )


def _schedule(record: BestWithLoops) -> Markup:
    if record.verdict == "rejected":
        return note(f"On {record.target}, that schedule was no faster inside a model, so compile does not use it.")
    schedule = tag("code", readable_schedule(record.schedule) or "(unreadable)")
    summary = tag("summary", f"{record.target}, {show_count(record.threads, 'thread')}: ", schedule)
    return tag("details", summary, listing(record.loops or "Its loops were not recorded."))


def _trials(log: TuningLog, kernel: KernelDetails, paging: Paging) -> Markup:
    found, more = paging.cut(list(log.trials(kernel=kernel.kernel, limit=paging.limit)), "#trials")
    rows = table(
        found,
        {
            "Outcome": lambda trial: tag("span", badge(trial.status), title=str(trial.message)),
            "Target": lambda trial: trial.target,
            ">Time": lambda trial: show_seconds(trial.seconds),
            ">Of default": lambda trial: f"{trial.relative:.0%}" if figures.is_figure(trial.relative) else "-",
        },
        "Its trials have been pruned.",
    )
    parts = [section("Trials", "Newest first, each timed alone. One trial's time is noisy.", rows, more)]
    if pairs := figures.predictions(kernel.history):
        about = "The cost model was right on the dashed line, and too hopeful above it."
        parts.append(section("Predicted against measured", about, charts.predictions(pairs)))
    return tag("div", *parts, class_="columns", id="trials")


def targets(log: TuningLog) -> Page:
    rows = table(
        log.targets(),
        {
            "Target": lambda row: link(row.target, "targets", row.target),
            "CPU": lambda row: _with_detail(row.cpu or row.name, show_target(row.description)),
            ">Models": lambda row: row.models,
            ">Records": lambda row: row.records,
            ">Jobs": lambda row: row.jobs,
            "Last job": lambda row: moment(row.last_job),
        },
        "Nothing has been tuned for any CPU yet.",
    )
    present = section("Present now", "What a job can be measured on.", tag("dl", id="fleet"))
    return Page("Targets", "Targets", [rows, present])


def one_target(log: TuningLog, key: str, url: str) -> Page:
    cpu = next((cpu for cpu in log.targets(target=key) if cpu.target == key), None)
    if cpu is None:
        raise LogError(f"nothing has been tuned for the target {key!r}")
    summary = {"Models": cpu.models, "Records": cpu.records, "Jobs": cpu.jobs, "Last job": moment(cpu.last_job)}
    about = note(f"{show_target(cpu.description)} \N{MIDDLE DOT} ", link("Its kernels", "kernels", target=key))
    return Page("Targets", key, [about, facts(summary), *results(log, url, address, target=key)])
