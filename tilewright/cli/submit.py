"""`tilewright submit`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Exit, Option

from tilewright.base.errors import ModelError, TilewrightError
from tilewright.base.options import JOB_KEYWORDS, SearchOptions
from tilewright.cli import tune as flags
from tilewright.cli.options import Inputs, Json, MaxError, ModelPath, Precision, parse_shapes
from tilewright.cli.output import print_json, print_text, tell
from tilewright.cli.progress import INTERRUPTED, showing_progress
from tilewright.cli.samples import read_inputs
from tilewright.cli.tune_result import print_report
from tilewright.compiler.arguments import budget_seconds
from tilewright.compiler.frontend.load import external_files, load
from tilewright.compiler.frontend.weights import Initializers
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.numerics import Numerics
from tilewright.interop import sources
from tilewright.interop.samples import read_samples, sample_files
from tilewright.records.client import jobs
from tilewright.records.client.connection import Service
from tilewright.tuner.events import Event, Notice, PhaseStarted, TrialFinished
from tilewright.tuner.report import Report, known_part
from tilewright.tuner.samples import Samples, with_samples
from tilewright.tuner.sizes import sizes_to_tune

NOT_FINISHED = 1  # The exit status, if the job failed or was cancelled.

_EVENTS: dict[str, type[Event]] = {"phase": PhaseStarted, "trial": TrialFinished, "notice": Notice}
_PASSED_ON = ("budget", "target", *JOB_KEYWORDS)
_TARGET_HELP = "An instruction set that the service can measure, or all for each of them."


def submit(
    context: Context,
    model: ModelPath,
    server: Annotated[str, Option(metavar="URL", help="The service. Its token, if any, is $TILEWRIGHT_TOKEN.")],
    wait: Annotated[bool, Option("--wait", help="Show the job's progress, and then its result.")] = False,
    name: flags.Name = None,
    budget: flags.Budget = "2m",
    shape: flags.Shapes = None,
    inputs: Inputs = None,
    threads: Annotated[int | None, Option(metavar="N", help="Left out, the measuring machine's cores.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help=_TARGET_HELP)] = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    samples: flags.Samples = None,
    trials: flags.Trials = None,
    seed: flags.Seed = 0,
    strategy: flags.SearchStrategy = "model",
    early_stop: flags.EarlyStop = True,
    force: flags.Force = False,
    objective: flags.SearchObjective = "latency",
    json: Json = False,
) -> None:
    """Have a tuning service tune a model."""
    service, shapes = Service(server), parse_shapes(shape)
    budget_seconds(budget)  # What is wrong is better found before gigabytes have travelled.
    SearchOptions(trials, seed, strategy, early_stop, force)
    path = sources.locate(model)
    loaded = load(path)
    given = None if samples is None else read_samples(loaded.inputs, samples)
    Samples.under(Numerics(precision, max_error), loaded, given)
    sizes_to_tune(loaded, *with_samples(loaded, shapes, read_inputs(path, inputs), given))
    typed = [key for key in _PASSED_ON if flags.was_typed(context, key)]  # An older service knows fewer.
    request = {key: context.params[key] for key in typed} | {"name": name or loaded.name, "shapes": shapes}
    if samples is not None:
        request["samples"] = [jobs.upload(service, file) for file in sample_files(samples)]
    job = jobs.submit(service, request | _upload(service, path, inputs))
    page = f"{service.url}/jobs/{job['id']}"
    tell(f"Submitted job {job['id']}: {page}")
    if wait:
        job = _follow(service, job, page)
    if json:
        print_json(job)
    elif wait:
        for report in job["reports"]:
            print_report(Report.from_dict(report | {"log": service.url}))
    else:
        print_text(job["id"])
    if wait and job["status"] != "finished":
        failure = TilewrightError(f"error: the job failed: {job['error']}", job["remedy"] or "")
        tell(str(failure) if job["status"] == "failed" else "The job was cancelled. Its finished trials are kept.")
        raise Exit(NOT_FINISHED)


def _upload(service: Service, model: Path, inputs: Path | None) -> dict[str, object]:
    locations = external_files(model)
    try:
        for location in locations:
            Initializers(path=model).file(location)  # A model must not send off files from outside its folder.
    except OperandError as error:
        raise ModelError(f"a tensor of '{model}' is invalid: {error}") from None
    return {
        "model": jobs.upload(service, model),
        "external_data": {location: jobs.upload(service, model.parent / location) for location in locations},
        "inputs": inputs and jobs.upload(service, inputs),
    }


def _follow(service: Service, job: jobs.Job, page: str) -> jobs.Job:
    try:
        with showing_progress(job["budget"], queued=True) as progress:

            def show(event: Mapping[str, Any]) -> None:
                if event["type"] in _EVENTS:
                    progress(known_part(_EVENTS[event["type"]], event))

            return jobs.follow(service, job, show, tell)
    except KeyboardInterrupt:
        tell(f"The job goes on. Follow or cancel it at {page}")
        raise Exit(INTERRUPTED) from None
