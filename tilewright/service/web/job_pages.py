"""The pages of the queue, and of one job."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import get_args

from tilewright.base.options import Precision
from tilewright.base.text import show_count, show_duration, show_gain, show_shapes
from tilewright.db.account import show_speedup
from tilewright.db.answers import leading
from tilewright.db.job_queue import OPEN, Json
from tilewright.inspect.report import charts, figures, fronts, outcome
from tilewright.inspect.report.page import convergence, curve_of, legend, section
from tilewright.inspect.report.svg import Markup, tag
from tilewright.service.messages import QueuedJob
from tilewright.service.web.layout import Page, address, badge, facts, failure, field, link, live, moment, note, table
from tilewright.service.web.recap import Recap
from tilewright.tuner.report import ModelResult, Report
from tilewright.tuning_log import TuningLog

_NEXT_STEPS = {
    "failed": "Correct the job here. Its files are uploaded already.",
    "stopped": "Its finished trials are kept. Another run goes on from them, and confirms what they found.",
    "not measured": "Give it a larger budget. It goes on from the trials that it has.",
    "no trials": "Its kernels were settled already, or the budget was too short to search.",
    "gain": "Another run goes on from these trials, or tunes for other sizes, threads or CPUs.",
    "no gain": "A larger budget goes on from these trials, and may find more.",
}


def queue(jobs: Sequence[QueuedJob], more: Markup) -> Page:
    rows = table(
        jobs,
        {
            "Model": lambda job: link(job.name, "jobs", job.id),
            "Outcome": _status,
            "Budget used": _progress,
            "Target": lambda job: job.request.target or "default",
            ">Trials": lambda job: job.trials,
            ">Speed-up": lambda job: show_speedup(job.account.speedup),
            "Submitted": lambda job: moment(job.created_at),
        },
        "No job yet. Submit a model here, or with tilewright submit.",
        key=lambda job: f"job-{job.id}",
    )
    return Page("Jobs", "Jobs", [_form(), live("jobs", rows, more)])


def _form(earlier: QueuedJob | None = None) -> Markup:
    """The script fills it from an earlier job, whose uploads then serve unless other files are chosen."""
    label = "ONNX model" if earlier is None else "Another ONNX model"
    main = tag(
        "div",
        field(label, tag("input", type="file", name="model", **({} if earlier else {"required": ""}))),
        field("Name", tag("input", name="title", placeholder="the file's")),
        field("Target", tag("input", name="target", placeholder="default", list="targets", autocomplete="off")),
        field("Budget", tag("input", name="budget", value="2m", required="")),
        class_="fields first",
    )
    more = tag(
        "div",
        field("Whole shapes", tag("input", name="shapes", placeholder="input_ids=1x128")),
        field("External data", tag("input", type="file", name="data", multiple="")),
        field("Sample inputs (.npz)", tag("input", type="file", name="inputs")),
        field("Threads", tag("input", type="number", name="threads", min=1, placeholder="all cores")),
        field("Most trials", tag("input", type="number", name="trials", min=1, placeholder="no limit")),
        field("Precision", tag("select", *(tag("option", each) for each in get_args(Precision)), name="precision")),
        field("Error bound", tag("input", type="number", name="max_error", min=0, step="any", placeholder="none")),
        field("Samples for it (.npz)", tag("input", type="file", name="samples", multiple="")),
        class_="fields more",
    )
    details = tag("details", tag("summary", "More options"), more)
    button = tag("button", "Tune" if earlier is None else "Run again", class_="primary")
    parts = main, tag("div", id="sizes"), details, button, tag("datalist", id="targets"), tag("output")
    request = "{}" if earlier is None else json.dumps(earlier.request.model_dump())
    return tag("form", *parts, id="submit", class_="card", data_request=request)


def _status(job: QueuedJob) -> Markup:
    """That a job has finished says little, so such a job shows how."""
    if job.status == "finished":
        return badge(job.outcome)
    return badge("stopping" if job.cancelling and job.status == "running" else job.status)


def _progress(job: QueuedJob) -> Markup:
    used = show_duration(job.elapsed) if job.elapsed >= 1 else "0s"
    bar = tag("progress", value=100 * job.elapsed / job.budget, max=100, aria_label="Budget used")
    return tag("span", bar, f"{used} of {show_duration(job.budget)}", class_="budget")


def one_job(job: QueuedJob, recap: Recap, log: TuningLog, url: str) -> Page:
    is_open, reports = job.status in OPEN, [Report.from_dict(report) for report in job.reports]
    opening = [outcome.sentence(job.summary)]
    if job.error:
        opening.append(failure(job.error, job.remedy or ""))
    opening += [outcome.how_to_use(report.circumstances, url) for report in reports if report.account.speedup]
    again = [] if is_open else [section("Run it again", _NEXT_STEPS[job.outcome], _form(job))]
    if job.account.speedup is None:  # With no result to show, that is the next step.
        opening, again = opening + again, []
    lines, estimates = recap.so_far()
    parts = [_facts(job), _about(job)]
    parts += [_result(report, result) for report in reports for result in report.results if result.confirmed]
    parts += [note(text) for text in dict.fromkeys(t for each in reports for t in (each.ending, *each.notes)) if text]
    columns = _estimates(estimates) if is_open else _convergence(log, reports)
    parts.append(tag("div", *columns, *([_news(lines)] if lines else []), class_="columns"))
    cancel = [tag("button", "Cancel job", data_cancel=job.id), tag("output")] if is_open and not job.cancelling else []
    contents = {"actions": cancel, "outcome": opening, "job": parts + again}
    return Page("Jobs", job.name, [live(name, *content, changing=is_open) for name, content in contents.items()])


def _facts(job: QueuedJob) -> Markup:
    return facts(
        {
            "Outcome": tag("span", _status(job), f" {job.phase or ''}" if job.status == "running" else ""),
            "Budget used": _progress(job),
            "Trials": job.trials,
            "Measured speed-up": show_speedup(job.account.speedup),
            "Submitted": moment(job.created_at),
        }
    )


def _about(job: QueuedJob) -> Markup:
    restarts = f", resumed {show_count(job.attempts - 1, 'time')}" if job.attempts > 1 else ""
    more = [link("All results of this model", "models", job.structure)] if job.structure and job.trials else []
    return note(f"Job {job.id}{restarts}. ", *more)


def _result(report: Report, result: ModelResult) -> Markup:
    kernels = []
    for kernel in result.kernels:
        words = kernel.gain, figures.kernel_detail(kernel.launches, kernel.outcome, kernel.layers)
        times = kernel.before, kernel.after
        kernels.append(charts.Change(kernel.description, *times, *words, address("kernels", kernel.key)))
    whole = charts.Change("whole model", result.before, result.after, show_speedup(result.measured))
    return section(
        f"{report.target_key}, {show_count(report.threads, 'thread')}",
        f"At {show_shapes(result.shapes)}: {result.verdict}.",
        legend({"before": "untuned", "after": "tuned"}),
        charts.before_and_after("Time of each kernel", [whole, *figures.slowest(kernels)]),
        *([fronts.front(result.front)] if result.front else []),
    )


def _convergence(log: TuningLog, reports: Sequence[Report]) -> list[Markup]:
    plans = leading([plan for report in reports if report.job for plan in log.plans(job=report.job)])[: charts.COLOURS]
    return [convergence([curve_of(log, plan) for plan in plans])] if plans else []


def _estimates(curves: Sequence[charts.Curve]) -> list[Markup]:
    if not curves:
        return []
    keys = [legend({f"c{at}": curve.label for at, curve in enumerate(curves[: charts.COLOURS])})] * (len(curves) > 1)
    about = "What the kernels' records would add up to. The whole model is timed at the end, and may gain less."
    return [section("Estimate so far", about, charts.convergence(curves, "estimated speed-up"), *keys)]


def _news(lines: Sequence[Json]) -> Markup:
    rows = table(lines, {">Time": lambda event: f"{event['elapsed']:.1f} s", "Event": _describe}, "")
    return section("Latest events", "Phases, records and failures, newest first.", rows)


def _describe(event: Json) -> Markup:
    match event["type"]:
        case "trial":
            news = f"{show_gain(event['speedup'])} alone" if event["status"] == "ok" else event["status"]
            parts = [tag("strong", news), f" {event['kernel']}"]
        case "phase":
            parts = [tag("strong", event["phase"]), f" {event['detail']}"]
        case _:
            parts = [event["text"]]
    return tag("span", *parts, tag("small", f" {event.get('target', '')}"))
