"""`tilewright tune`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from tilewright import api
from tilewright.base.errors import InputError
from tilewright.base.options import JOB_KEYWORDS, Objective, Strategy
from tilewright.base.text import printable
from tilewright.cli.cluster_options import ClusterAddress, Insecure, TlsCa, TlsCert, TlsKey, cluster_of
from tilewright.cli.options import Db, Inputs, Json, MaxError, Precision, Threads, parse_shapes
from tilewright.cli.output import print_json, print_text
from tilewright.cli.progress import INTERRUPTED, showing_progress
from tilewright.cli.samples import read_inputs
from tilewright.cli.tune_result import print_report
from tilewright.compiler.arguments import budget_seconds
from tilewright.tuner.report import FleetInterrupted, FleetReport, Interrupted, Report

_SOME_FAILED = 1
_SHAPE_HELP = "An input's shape, for its free dimensions. For several sizes, repeat it or write NAME=1x16,64,256."
Budget = Annotated[str, Option(metavar="TIME", help="Wall-clock time: 90s, 2m, 1h30m, or seconds.")]
Shapes = Annotated[list[str] | None, Option(metavar="NAME=1x128", help=_SHAPE_HELP)]
Trials = Annotated[int | None, Option(metavar="N", help="Stop a model's search after this many trials.")]
Seed = Annotated[int, Option(metavar="N", help="Of the search's random choices.")]
SearchStrategy = Annotated[Strategy, Option(help="Search with the cost model, or by a baseline without it.")]
EarlyStop = Annotated[bool, Option(help="End the search of a kernel that has stopped gaining.")]
Name = Annotated[
    str | None, Option(metavar="TEXT", help="What the log calls the model, in place of its file or folder.")
]
Samples = Annotated[
    Path | None, Option(metavar="DIR", help="Real inputs, which --max-error needs: one .npz file each.")
]
SearchObjective = Annotated[Objective, Option(help="throughput: one thread, timed with a caller on every core.")]
Force = Annotated[bool, Option("--force", help="Also search kernels that the log shows as settled.")]

_TARGET_HELP = "An instruction set, such as avx2. Left out, this CPU's widest. With --cluster, also a key or 'all'."
_KEYWORDS = ("db", "budget", "target", *JOB_KEYWORDS)


def tune(
    context: Context,
    model: Annotated[
        Path | None, Argument(metavar="[MODEL]", help="An ONNX file, or a decoder's folder.", show_default=False)
    ] = None,
    config: Annotated[Path | None, Option(metavar="JOB.toml", help="Tune many models. Flags override it.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan of a job file, and tune nothing.")] = False,
    db: Db = None,
    name: Name = None,
    budget: Budget = "2m",
    shape: Shapes = None,
    inputs: Inputs = None,
    threads: Threads = None,
    target: Annotated[str | None, Option(metavar="NAME", help=_TARGET_HELP)] = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    samples: Samples = None,
    trials: Trials = None,
    seed: Seed = 0,
    strategy: SearchStrategy = "model",
    early_stop: EarlyStop = True,
    force: Force = False,
    objective: SearchObjective = "latency",
    cluster: ClusterAddress = None,
    tls_ca: TlsCa = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    insecure: Insecure = False,
    json: Json = False,
) -> None:
    """Search for faster schedules of a model's kernels, and record them in the log."""
    keywords = {name: context.params[name] for name in _KEYWORDS}
    fleet = cluster_of(cluster, tls_ca, tls_cert, tls_key, insecure)
    if config is not None:
        if model is not None or shape or inputs is not None or samples is not None or name is not None:
            raise InputError("with --config, the job file names the models, their shapes and their inputs")
        from tilewright.cli.batch import tune_all  # noqa: PLC0415 - only job files need pydantic

        flags = {name: value for name, value in keywords.items() if was_typed(context, name)}
        raise Exit(tune_all(config, flags, fleet, dry_run=dry_run, json=json))
    if model is None or dry_run or model.suffix == ".toml":
        raise InputError(
            "tune takes a model, or else a job file", "tune MODEL.onnx, or tune --config JOB.toml --dry-run"
        )
    keywords |= {"shapes": parse_shapes(shape), "inputs": read_inputs(model, inputs), "cluster": fleet}
    keywords |= {"name": name, "samples": samples}
    report = _tune_model(model, keywords)
    if json:
        print_json(report.as_dict())
    elif isinstance(report, FleetReport):
        _print_targets(report)
    else:
        print_report(report)
    if report.interrupted:
        raise Exit(INTERRUPTED)
    if isinstance(report, FleetReport) and report.errors:
        raise Exit(_SOME_FAILED)


def was_typed(context: Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def _tune_model(model: Path, keywords: dict[str, Any]) -> Report | FleetReport:
    try:
        with showing_progress(budget_seconds(keywords["budget"])) as show:
            if keywords["cluster"] is not None and keywords["target"] == "all":
                return api.tune_targets(model, targets=keywords.pop("target"), progress=show, **keywords)
            return api.tune(model, progress=show, **keywords)
    except (Interrupted, FleetInterrupted) as interrupted:
        return interrupted.report


def _print_targets(fleet: FleetReport) -> None:
    for key, report in fleet.reports.items():
        print_text(printable(f"== {key}"))
        print_report(report)
        print_text("")
    for key, error in fleet.errors.items():
        print_text(f"{printable(key)} failed: {error}")
