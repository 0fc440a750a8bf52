"""The public functions."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from tilewright.base.errors import InputError
from tilewright.base.options import Objective, Precision, Records, SearchOptions, Strategy, threads_for
from tilewright.compiler.arguments import budget_seconds, check_by_input_name, target_named, thread_count
from tilewright.compiler.frontend.load import ModelSource, OnnxModel, load
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.draws import same_draws
from tilewright.compiler.runtime.outputs import Outputs
from tilewright.db.location import Where
from tilewright.interop.labels import labelled
from tilewright.interop.sources import Source, is_decoder_folder, resolve
from tilewright.records.lookup import advisor

if TYPE_CHECKING:
    from tilewright.inspect.explanation import Stage
    from tilewright.interop.samples import SampleSource
    from tilewright.notation.schedules import Schedules
    from tilewright.tuner.cluster.connection import Connection
    from tilewright.tuner.cluster.settings import Cluster
    from tilewright.tuner.events import Progress
    from tilewright.tuner.plan.errors import Metric
    from tilewright.tuner.report import FleetReport, Report


class Model(CompiledModel):
    """What `compile` returns. `run`, `explain`, `precision_error` and `compiles` are public."""

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Outputs:
        """New arrays, in the order of the model's outputs. Those named in `out` are written there instead.

        A classifier's string labels come as an array of objects, and what it passes through ZipMap as a list of dicts.
        """
        outputs = CompiledModel.run(self, inputs, out)
        return labelled(outputs, self.model.labels) if self.model.labels else outputs

    def explain(self, stage: Stage = "summary", *, kernel: int | None = None) -> str:
        """What has been compiled so far. The summary says of each kernel whether it is tuned, and why.

        The other stages are "graph", "kernels", "schedules", "loops", "llvm", "assembly" and "dot". `kernel` selects
        one kernel, by its number in the summary.
        """
        from tilewright.inspect.explanation import explain  # noqa: PLC0415 - it imports the compiler

        return explain(self, stage, kernel)

    def precision_error(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        """What this model's precision costs on these inputs.

        For each output, the largest difference from a run in float32, over that run's largest magnitude.
        """
        from tilewright.inspect.precision import precision_error  # noqa: PLC0415 - it imports the compiler

        with same_draws():
            return precision_error(self, inputs)

    def __repr__(self) -> str:
        return f"<tilewright.Model {self.model.name!r} for {self.target.name}, threads={self.threads}>"


def compile(
    model: Source | OnnxModel,
    *,
    db: Where = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Any = None,
    threads: int | None = None,
    target: str | None = None,
    precision: Precision = "f32",
    max_error: float | None = None,
    records: Records = "prefer",
    on_miss: Literal["compile", "error"] = "compile",
    schedule: Schedules | None = None,
) -> Model:
    """Compile a model with the best schedules in the tuning log.

    Args:
        model: ONNX as a path, an `hf://` name, bytes or a `ModelProto`; a `torch.nn.Module`; or a `notation.Kernel`.
        db: The log: a path, a SQLAlchemy URL or a service's URL. Left out, `$TILEWRIGHT_DB` or else a per-user file.
        shapes: Input shapes to compile for now. A size may be a `range`. Sizes that stay free are served at any value.
        inputs: Sample arrays by name, whose shapes serve in place of `shapes`. A PyTorch module needs its arguments.
        threads: Left out, as many as this process has physical cores.
        target: A narrower instruction set than this CPU's widest: "avx512", "avx2", "sse" or "neon".
        precision: "bf16" rounds the operands of products to bfloat16, which is faster on some CPUs and less exact.
        max_error: Take the fastest plan that `tune` has measured within this error. 0 forbids every rewrite that goes
            beyond reordering a sum.
        records: "require" fails unless the model is tuned for this CPU and thread count. "ignore" opens no log.
        on_miss: "error" forbids `run` to compile for sizes that nothing was compiled for.
        schedule: Text as `explain("schedules")` prints it, in place of the log's. For several kernels, a list.
    """
    if not isinstance(model, OnnxModel):
        model, inputs = resolve(model, inputs, shapes)
    check_by_input_name(shapes=shapes, inputs=inputs)
    numerics = Numerics(precision, max_error)
    cpu, count, loaded = target_named(target), thread_count(threads), load(model)
    advice = advisor(loaded, db=db, target=cpu, threads=count, numerics=numerics, records=records)
    if schedule is not None:
        from tilewright.notation.schedules import overruled  # noqa: PLC0415 - it imports the compiler

        advice = overruled(advice, schedule, cpu)
    return Model(
        loaded,
        target=cpu,
        threads=count,
        numerics=numerics,
        shapes=shapes,
        inputs=inputs,
        advisor=advice,
        on_miss=on_miss,
    )


def tune(
    model: Source,
    *,
    db: Where = None,
    budget: str | float = "2m",
    shapes: Mapping[str, Any] | None = None,
    inputs: Any = None,
    threads: int | None = None,
    target: str | None = None,
    precision: Precision = "f32",
    max_error: float | None = None,
    samples: SampleSource | None = None,
    metric: Metric | None = None,
    trials: int | None = None,
    seed: int = 0,
    strategy: Strategy = "model",
    early_stop: bool = True,
    force: bool = False,
    objective: Objective = "latency",
    progress: Progress | None = None,
    cluster: str | Cluster | Connection | None = None,
    name: str | None = None,
    _forgotten: dict[str, int] | None = None,
) -> Report:
    """Search for faster schedules of a model's kernels, and record them in the log for `compile` to find.

    Args:
        budget: Wall-clock time, as "90s", "2m", "1h30m" or a number of seconds.
        shapes: A size for each free dimension, or several: `(1, 128)`, `(1, [16, 128])` or `[(1, 16), (8, 128)]`.
        max_error: Also search for cheaper number formats, whose error on `samples` stays within this bound.
        samples: Real inputs: a folder of .npz files, or dicts of arrays. They also give the shapes to tune for.
        metric: `metric(got, exact)` gives the error of one sample's outputs, in place of their relative norm.
        trials: Stop after this many, if the budget lasts that long.
        seed: Of the search's random choices.
        strategy: "model" lets a cost model pick what is timed. "optuna" and "random" are baselines without one.
        early_stop: Leave a kernel alone once its search has stopped finding gains, and end when all have.
        force: Also search the kernels that the log shows as settled.
        objective: "throughput" tunes for one thread, and times it while every other core has a caller too.
        progress: Called with an event as each phase starts and each trial ends.
        cluster: Measure on a Dask cluster, given by its scheduler's address or as a `tilewright.Cluster`. `target` is
            then one of its workers', by name or by key, and `threads` left out are those workers' cores.
        name: What the log calls the model. Left out, its file's stem, or for a model.onnx its folder or Hub repository.

    The other arguments are those of `compile`.
    """
    started, model, data = _job_data(model, shapes, inputs, samples, max_error)
    search = SearchOptions(trials, seed, strategy, early_stop, force, objective)
    threads = threads_for(objective, threads)
    _check_progress(progress)
    options: dict[str, Any] = vars(search) | {"trials": None if trials is None else int(trials), "seed": int(seed)}
    options |= {"db": db, "budget": budget_seconds(budget), "progress": progress, **data}
    options |= {"numerics": Numerics(precision, max_error), "forgotten": _forgotten, "name": name, "metric": metric}
    if cluster is not None:
        from tilewright.tuner.cluster import fleet  # noqa: PLC0415 - only a cluster needs Dask

        return fleet.tune(model, cluster, target=target, threads=threads, started=started, **options)
    if target == "all":
        raise InputError("the target 'all' means every target of a cluster, and none is named", "--cluster ADDRESS")
    cpu, count = target_named(target), thread_count(threads)
    from tilewright.tuner import job  # noqa: PLC0415 - only tuning needs Optuna and XGBoost

    return job.tune(model, target=cpu, threads=count, started=started, **options)


def tune_targets(
    model: Source,
    *,
    cluster: str | Cluster,
    targets: str | Sequence[str] = "all",
    budget: str | float = "2m",
    shapes: Mapping[str, Any] | None = None,
    inputs: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> FleetReport:
    """Tune a model for several of a cluster's targets side by side, each for the whole budget.

    Args:
        targets: "all" that are present, or names of instruction sets and keys of targets.
        progress: As for `tune`. Each event's `target` says which one it is about.

    The other arguments are those of `tune`. A target that fails leaves the others alone, and is among the report's
    `errors`. If all fail, the first error is raised.
    """
    if "target" in options:
        raise InputError("`tune_targets` takes `targets`, not `target`")
    if not is_decoder_folder(model):
        model, inputs = resolve(model, inputs, shapes)
    _check_progress(progress)
    from tilewright.interop.samples import read_samples  # noqa: PLC0415 - only tuning reads samples
    from tilewright.tuner.cluster import fleet  # noqa: PLC0415 - only a cluster needs Dask

    if isinstance(options.get("samples"), Iterator):  # Each target reads them.
        options["samples"] = read_samples((), options["samples"])
    tune_one = functools.partial(tune, model, shapes=shapes, inputs=inputs, **options)
    return fleet.tune_targets(tune_one, cluster, targets, budget_seconds(budget), progress)


def _job_data(
    model: Source, shapes: Any, inputs: Any, samples: SampleSource | None, max_error: float | None
) -> tuple[float, ModelSource, dict[str, Any]]:
    """When the job's clock starts, what its workers load, and what they run that on."""
    from tilewright.interop.samples import read_samples  # noqa: PLC0415 - only tuning reads samples

    if is_decoder_folder(model):
        if shapes or inputs:
            raise InputError("a decoder's folder is tuned at a prompt and at one token", "leave out shapes and inputs")
        from tilewright.interop.generation.tuning import job_for  # noqa: PLC0415 - only a folder needs the generator

        return time.monotonic(), *job_for(model, samples, is_bounded=bool(max_error))
    source, inputs = resolve(model, inputs, shapes)
    started = time.monotonic()
    check_by_input_name(shapes=shapes, inputs=inputs)
    read = None if samples is None else read_samples(load(source).inputs, samples)
    return started, source, {"shapes": shapes, "inputs": inputs, "samples": read}


def _check_progress(progress: object) -> None:
    if progress is not None and not callable(progress):
        raise InputError(f"`progress` must be a function of one event, not a {type(progress).__name__}")
