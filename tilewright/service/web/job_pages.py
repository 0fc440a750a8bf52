"""The pages of the queue, and of one job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from tilewright.base.options import Precision
from tilewright.base.text import show_count, show_duration, show_gain, show_shape
from tilewright.inspect.report import charts, figures
from tilewright.inspect.report.page import legend, section
from tilewright.inspect.report.svg import Markup, tag
from tilewright.service.messages import Job
from tilewright.service.web.layout import Page, badge, facts, failure, field, link, live, moment, note, table
from tilewright.service.web.recap import Event, Recap


def queue(jobs: Sequence[Job]) -> Page:
    rows = table(
        jobs,
        {
            "Model": lambda job: link(job.name, "jobs", job.id),
            "Status": _status,
            "Budget used": _progress,
            "Target": lambda job: job.request.target or "default",
            ">Trials": lambda job: job.trials,
            ">Speed-up": lambda job: show_gain(job.speedup),
            "Submitted": lambda job: moment(job.created_at),
        },
        "No job yet. Submit a model here, or with tilewright submit.",
    )
    return Page("Jobs", "Jobs", [_form(), live("jobs", rows)])


def _form() -> Markup:
    main = tag(
        "div",
        field("ONNX model", tag("input", type="file", name="model", required="")),
        field("Shapes, if any are free", tag("input", name="shapes", placeholder="input_ids=1x128")),
        field("Target", tag("input", name="target", placeholder="default", list="targets", autocomplete="off")),
        field("Budget", tag("input", name="budget", value="2m", required="")),
        tag("button", "Tune", class_="primary"),
        class_="fields first",
    )
    more = tag(
        "div",
        field("External data", tag("input", type="file", name="data", multiple="")),
        field("Sample inputs (.npz)", tag("input", type="file", name="inputs")),
        field("Threads", tag("input", type="number", name="threads", min=1, placeholder="all cores")),
        field("Most trials", tag("input", type="number", name="trials", min=1, placeholder="no limit")),
        field("Precision", tag("select", *(tag("option", each) for each in get_args(Precision)), name="precision")),
        class_="fields more",
    )
    details = tag("details", tag("summary", "More options"), more)
    return tag("form", main, details, tag("datalist", id="targets"), tag("output"), id="submit", class_="card")


def _status(job: Job) -> Markup:
    return badge("stopping" if job.cancelling and job.status == "running" else job.status)


def _progress(job: Job) -> Markup:
    used = show_duration(job.elapsed) if job.elapsed >= 1 else "0s"
    bar = tag("progress", value=100 * job.elapsed / job.budget, max=100, aria_label="Budget used")
    return tag("span", bar, f"{used} of {show_duration(job.budget)}", class_="budget")


def one_job(job: Job, recap: Recap) -> Page:
    is_open = job.status in ("queued", "running")
    lines, curves = recap.so_far()
    summary = {
        "Status": tag("span", _status(job), f" {job.phase or ''}" if job.status == "running" else ""),
        "Budget used": _progress(job),
        "Trials": job.trials,
        "Speed-up" if job.status == "finished" else "Estimated speed-up": show_gain(job.speedup),
        "Submitted": moment(job.created_at),
    }
    restarts = f", resumed {show_count(job.attempts - 1, 'time')}" if job.attempts > 1 else ""
    about = [f"Job {job.id}{restarts}. "]
    if job.structure and job.trials:
        about.append(link("All results of this model", "models", job.structure))
    parts = [note(*about), facts(summary)]
    if job.error:
        parts.append(failure(job.error, job.remedy or ""))
    parts += [_result(report, result) for report in job.reports for result in report["results"]]
    parts += [note(text) for text in dict.fromkeys(t for each in job.reports for t in (each["ending"], *each["notes"]))]
    columns = [_convergence(curves)] if curves else []
    parts.append(tag("div", *columns, *([_news(lines)] if lines else []), class_="columns"))
    # Apart, so that a refresh does not replace the button between a press and its release.
    cancel = [tag("button", "Cancel job", data_cancel=job.id), tag("output")] if is_open and not job.cancelling else []
    return Page("Jobs", job.name, [live("actions", *cancel, changing=is_open), live("job", *parts, changing=is_open)])


def _result(report: Mapping[str, Any], result: Mapping[str, Any]) -> Markup:
    shapes = " ".join(f"{name}={show_shape(shape)}" for name, shape in result["shapes"].items())
    kernels = [charts.Change(kernel["description"], kernel["before"], kernel["after"]) for kernel in result["kernels"]]
    changes = [charts.Change("whole model", result["before"], result["after"]), *figures.slowest(kernels)]
    return section(
        f"{report['target_key']}, {show_count(report['threads'], 'thread')}",
        f"At {shapes or 'its one size'}: {result['verdict']}.",
        legend({"before": "untuned", "after": "tuned"}),
        tag("div", charts.before_and_after(changes), class_="wide"),
    )


def _convergence(curves: Sequence[charts.Curve]) -> Markup:
    keys = [legend({f"c{at}": curve.label for at, curve in enumerate(curves[: charts.COLOURS])})] * (len(curves) > 1)
    return section("Convergence", "What the kernels' best trials add up to.", charts.convergence(curves), *keys)


def _news(lines: Sequence[Event]) -> Markup:
    rows = table(lines, {">Time": lambda event: f"{event['elapsed']:.1f} s", "Event": _describe}, "")
    return section("Latest events", "Phases, gains and failures, newest first.", rows)


def _describe(event: Event) -> Markup:
    match event["type"]:
        case "trial":
            outcome = f"now {show_gain(event['speedup'])}" if event["status"] == "ok" else event["status"]
            parts = [tag("strong", outcome), f" {event['kernel']}"]
        case "phase":
            parts = [tag("strong", event["phase"]), f" {event['detail']}"]
        case _:
            parts = [event["text"]]
    return tag("span", *parts, tag("small", f" {event.get('target', '')}"))
