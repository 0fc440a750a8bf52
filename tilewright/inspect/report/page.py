"""The report: one HTML page that needs no script and loads nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tilewright.base.errors import TilewrightError
from tilewright.base.files import replacing
from tilewright.base.text import show_count
from tilewright.db.account import show_speedup
from tilewright.db.answers import Job, TimedPlan, TimedTrial, leading, on_front_with
from tilewright.db.front import front_of
from tilewright.inspect.report import charts, figures, fronts, outcome
from tilewright.inspect.report.svg import Markup, shortened, tag
from tilewright.tuning_log import TuningLog

MOST_PLANS = 40
MOST_LISTED_JOBS = 20
MOST_OPEN = 3
MOST_ROOFLINES = 4
MOST_TRIALS = 4800  # For all curves together.
MOST_JOBS, MOST_JOBS_WITH_TRIALS = 30, 4  # For each curve.

_NOTHING = "No tuned model to show. Run tilewright tune first."
_GO_ON = "tilewright tune MODEL.onnx --budget 10m   # goes on from the trials that the log holds"
_LONGEST_NAME = 120
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>Tilewright tuning report</title>
"""
_PAGE_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1040px; margin: 0 auto; padding: 24px 20px 48px }
a { color: #1683c4; text-decoration: none } h1 { font-size: 26px; margin: 0 } h2 { font-size: 19px; margin: 32px 0 4px }
"""
_SECTION_STYLE = """
p, figcaption { margin: 4px 0 10px; overflow-wrap: anywhere } .note, figcaption { font-size: 13px; opacity: .75 }
.columns { display: grid; grid-template-columns: 1fr; gap: 0 40px }
@media (min-width: 860px) { .columns { grid-template-columns: 1fr 1fr } } .columns .chart { max-width: 560px }
.columns > * { min-width: 0 } .jobs { padding-left: 0; list-style: none; font-size: 14px; overflow-wrap: anywhere }
details { border-top: 1px solid #8884; padding: 8px 0 } summary { cursor: pointer; overflow-wrap: anywhere }
.keys { font-size: 13px } .key { margin-right: 16px; display: inline-block }
.key i { display: inline-block; width: 14px; height: 8px; margin-right: 6px; background: currentColor }
"""
STYLE = _SECTION_STYLE + outcome.STYLE + charts.STYLE


class ReportError(TilewrightError):
    """The page cannot be written."""


def write_report(log: TuningLog, path: Path, **filters: Any) -> None:
    """Whole or not at all. Of the files that exist, only a web page is replaced."""
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not _is_replaceable(real):
            raise ReportError(f"{path} exists and is not a web page, so it stays as it is", "-o report.html")
        page = render(log, **filters)
        with replacing(real) as draft:
            draft.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ReportError(f"cannot write the report {path}: {error.strerror or error}") from None


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(14).lower() in (b"", b"<!doctype html")


def render(log: TuningLog, **filters: Any) -> str:
    body = [
        tag("h1", "Tuning report"),
        *(results(log, str(log.location), _in_this_page, **filters) or [outcome.sentence(_NOTHING)]),
        tag("p", f"From {log.location}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC", class_="note"),
    ]
    return "\n".join([_HEAD, f"<style>{_PAGE_STYLE}{STYLE}</style>", tag("main", *body), "</html>\n"])


def _in_this_page(kind: str, digest: str) -> str:
    return f"#{digest}" if kind == "models" else ""


def results(log: TuningLog, db: str, address: figures.Address, **filters: Any) -> list[Markup]:
    """The report's parts, which need `STYLE` beside them. `db` is how the reader's code names the log."""
    every, cut = _newest_plans(log, filters)
    plans = leading(every)
    jobs = log.jobs(limit=MOST_LISTED_JOBS, **filters)
    if not plans:
        return [outcome.sentence(jobs[0].account.sentence), outcome.code(_GO_ON), _jobs(jobs)] if jobs else []
    opening = outcome.sentence(_summary(plans, jobs)), outcome.how_to_use(plans[0].circumstances, db)
    return [*opening, *cut, *_fronts(plans, every), *_sections(log, plans, db, address), _jobs(jobs)]


def _summary(plans: Sequence[TimedPlan], jobs: Sequence[Job]) -> str:
    newest = plans[0]
    if jobs and all(plan.job == jobs[0].id for plan in plans):
        return jobs[0].account.sentence
    if len(plans) == 1:
        return f"For {newest.model}, the tuning that compile uses measured {newest.measured}."
    gains = sum(plan.outcome == "gain" for plan in plans)
    return f"Tuning gained in {gains} of {len(plans)} results, and the newest is {newest.model}: {newest.measured}."


def _jobs(jobs: Sequence[Job]) -> Markup:
    lines = [
        tag("li", job.account.sentence, tag("span", f" Job {job.id}, {job.created_at:%Y-%m-%d}", class_="note"))
        for job in jobs
    ]
    return section("Latest jobs", "Newest first.", tag("ul", *lines, class_="jobs"))


def _newest_plans(log: TuningLog, filters: Mapping[str, Any]) -> tuple[list[TimedPlan], list[Markup]]:
    """With a remark, if there are more."""
    found = sorted(
        log.plans(limit=MOST_PLANS + 1, **filters), key=lambda plan: (plan.created_at, plan.id), reverse=True
    )
    plans = [
        p for p in found[:MOST_PLANS] if figures.is_figure(p.before_seconds) and figures.is_figure(p.after_seconds)
    ]
    more = f"These are the {MOST_PLANS} newest results. For others, filter by model, target or thread count."
    return plans, [tag("p", more)] * (len(found) > MOST_PLANS)


def _sections(log: TuningLog, plans: Sequence[TimedPlan], db: str, address: figures.Address) -> list[Markup]:
    labels = _labels(plans)
    followed = list(zip(labels, plans, strict=True))[: charts.COLOURS]
    histories = [_history(log, plan, MOST_TRIALS // len(followed)) for _, plan in followed]
    curves = [figures.curve(*each, trials) for each, trials in zip(followed, histories, strict=True)]
    settings = list(dict.fromkeys(map(_setting, plans)))
    small = [convergence(curves), _predictions([trial for trials in histories for trial in trials])]
    small += [_roofline(name, [p for p in plans if _setting(p) == name]) for name in settings[:MOST_ROOFLINES]]
    return [
        _speedups(labels, plans, address),
        _kernels(labels, plans, db, address),
        tag("div", *small, class_="columns"),
    ]


def curve_of(log: TuningLog, plan: TimedPlan) -> charts.Curve:
    return figures.curve(f"{plan.target} {plan.shapes}", plan, _history(log, plan, MOST_TRIALS))


def _history(log: TuningLog, plan: TimedPlan, most: int) -> list[TimedTrial]:
    """The trials of the model's latest jobs, oldest first. Asking by job spares a scan of the whole log."""
    jobs = log.jobs(model=plan.structure, target=plan.target, threads=plan.threads, limit=MOST_JOBS)
    trials: list[TimedTrial] = []
    for job in [job for job in jobs if job.trials and job.codegen == plan.codegen and job.id <= plan.job][
        :MOST_JOBS_WITH_TRIALS
    ]:
        if len(trials) < most:
            trials += log.trials(job=job.id, limit=most - len(trials))
    return trials[::-1]


def _setting(plan: TimedPlan) -> str:
    return shortened(f"{plan.target}, {show_count(plan.threads, 'thread')}", _LONGEST_NAME)


def _labels(plans: Sequence[TimedPlan]) -> list[str]:
    """A model's name, and whatever sets it apart from the other results."""
    labels = []
    for plan in plans:
        parts = [
            plan.model,
            plan.structure[:8] if any(o.model == plan.model and o.structure != plan.structure for o in plans) else "",
            show_count(plan.threads, "thread") if len({other.threads for other in plans}) > 1 else "",
            plan.target if len({other.target for other in plans}) > 1 else "",
            f"code generator {plan.codegen}" if plan.codegen != max(other.codegen for other in plans) else "",
            f"max_error={plan.circumstances.max_error:g}" if plan.circumstances.max_error else "",
            plan.shapes if any(o.structure == plan.structure and o.shapes != plan.shapes for o in plans) else "",
        ]
        labels.append(", ".join(shortened(part, _LONGEST_NAME) for part in parts if part))
    return labels


def section(title: str, note: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", note, class_="note"), *content)


def legend(labels: dict[str, str]) -> Markup:
    return tag(
        "p", *(tag("span", tag("i", class_=style), text, class_="key") for style, text in labels.items()), class_="keys"
    )


def _fronts(plans: Sequence[TimedPlan], every: Sequence[TimedPlan]) -> list[Markup]:
    parts = []
    for label, plan in zip(_labels(plans), plans, strict=True):
        if points := front_of((p.accuracy, p.speedup or 0) for p in on_front_with(plan, every) if p.accuracy):
            parts += [tag("p", tag("strong", label)), fronts.front(points)]
    note = "Each error was measured on samples that played no part in calibrating or in choosing the formats."
    return [section("Error against speed", note, *parts)] if parts else []


def _speedups(labels: Sequence[str], plans: Sequence[TimedPlan], address: figures.Address) -> Markup:
    changes = []
    for label, plan in sorted(zip(labels, plans, strict=True), key=lambda pair: -(pair[1].speedup or 0)):
        words = show_speedup(plan.measured), str(plan.measured or "not measured")
        times = plan.before_seconds, plan.after_seconds
        changes.append(charts.Change(label, *times, *words, address("models", plan.structure)))
    note = "One run of the whole model, untuned and as compile builds it, timed in turns."
    chart = charts.before_and_after("Speed-up of each model", changes, each_to_scale=True)
    return section("Speed-up per model", note, legend({"before": "untuned", "after": "tuned"}), chart)


def _kernels(labels: Sequence[str], plans: Sequence[TimedPlan], db: str, address: figures.Address) -> Markup:
    parts = []
    for position, (label, plan) in enumerate(zip(labels, plans, strict=True)):
        if changes := figures.kernel_changes(plan, address):
            facts = f" {show_count(len(plan.kernels), 'kernel')}"
            summary = tag("summary", tag("strong", label), tag("span", facts, class_="note"))
            use = [outcome.how_to_use(plan.circumstances, db)] if position else []  # The first opens the page.
            chart = charts.before_and_after("Time of each kernel", changes)
            attributes = {"open": ""} if position < MOST_OPEN else {}
            if all(plan.structure != earlier.structure for earlier in plans[:position]):
                attributes["id"] = plan.structure
            parts.append(tag("details", summary, *use, chart, **attributes))
    note = "Time inside one run of the model, over all of a kernel's calls. A new kernel comes from another algorithm."
    return section("Time per kernel", note, *parts)


def convergence(curves: Sequence[charts.Curve]) -> Markup:
    note = "A step is the trial that found a schedule now in use, by what that saves inside the model."
    keys = legend({f"c{position}": curve.label for position, curve in enumerate(curves)})
    return section("Convergence", note, charts.convergence(curves), keys)


def _predictions(trials: Sequence[TimedTrial]) -> Markup:
    title, pairs = "Predicted against measured", figures.predictions(trials)
    if not pairs:
        return section(title, "No trial of these models has a prediction.")
    note = (
        f"What the cost model expected of {show_count(len(pairs), 'schedule')} before they were timed. It was right "
        f"on the dashed line and too hopeful above it. Half of them are within {figures.typical_miss(pairs):.0%}."
    )
    return section(title, note, charts.predictions(pairs), tag("p", "Rings are off the scale.", class_="keys"))


def _roofline(setting: str, plans: Sequence[TimedPlan]) -> Markup:
    works = figures.works(plans)
    if not works:
        return section("Roofline", f"On {setting}, no kernel that takes time does arithmetic.")
    peak, bandwidth = charts.ceilings(works)
    note = (
        f"On {setting}. The ceilings are the highest rates that any kernel here reached, {peak:.4g} GFLOP/s and "
        f"{bandwidth:.4g} GB/s, and not the hardware's limits. Bytes count each operand once, wherever it is cached."
    )
    keys = legend({"before": "untuned", "after": "tuned, larger for more time"})
    return section("Roofline", note, charts.roofline(works), keys)
