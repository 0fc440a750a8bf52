"""The public functions."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, Literal

from tilewright import explanation
from tilewright.arguments import budget_seconds, check_by_input_name, target_named, thread_count
from tilewright.choices import Precision, Records, Search, Strategy
from tilewright.compiler.errors import InputError
from tilewright.compiler.frontend.load import ModelSource, load
from tilewright.compiler.runtime.model import CompiledModel
from tilewright.db.location import Where
from tilewright.precision import precision_error
from tilewright.tuner.events import Progress
from tilewright.tuner.lookup import advisor
from tilewright.tuner.report import Report


class Model(CompiledModel):
    """What `compile` returns. `run`, `explain`, `precision_error` and `compiles` are public."""

    def explain(self, stage: explanation.Stage = "summary", *, kernel: int | None = None) -> str:
        """What has been compiled so far. The summary says of each kernel whether it is tuned, and why.

        The other stages are "graph", "kernels", "schedules", "loops", "llvm", "assembly" and "dot". `kernel` selects
        one kernel, by its number in the summary.
        """
        return explanation.explain(self, stage, kernel)

    def precision_error(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        """What this model's precision costs on these inputs.

        For each output, the largest difference from a run in float32, over that run's largest magnitude.
        """
        return precision_error(self, inputs)

    def __repr__(self) -> str:
        return f"<tilewright.Model {self.model.name!r} for {self.target.name}, threads={self.threads}>"


def compile(
    model: ModelSource,
    *,
    db: Where = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
    target: str | None = None,
    precision: Precision = "f32",
    records: Records = "prefer",
    on_miss: Literal["compile", "error"] = "compile",
) -> Model:
    """Compile an ONNX model, given as a path, bytes or a `ModelProto`, with the best schedules in the tuning log.

    Args:
        db: The log, as a path or a SQLAlchemy URL. Left out, it is `$TILEWRIGHT_DB` or else a per-user file.
        shapes: Input shapes to compile for now. A size may be a `range`. Sizes that stay free are served at any value.
        inputs: Sample arrays, whose shapes serve in place of `shapes`.
        threads: Left out, as many as this process has cores.
        target: A narrower instruction set than this CPU's widest: "avx512", "avx2", "sse" or "neon".
        precision: "bf16" rounds the operands of products to bfloat16, which is faster on some CPUs and less exact.
        records: "require" fails unless the model is tuned for this CPU and thread count. "ignore" opens no log.
        on_miss: "error" forbids `run` to compile for sizes that nothing was compiled for.
    """
    check_by_input_name(shapes=shapes, inputs=inputs)
    cpu, count, loaded = target_named(target, precision), thread_count(threads), load(model)
    advice = advisor(loaded, db=db, target=cpu, threads=count, records=records)
    return Model(loaded, target=cpu, threads=count, shapes=shapes, inputs=inputs, advisor=advice, on_miss=on_miss)


def tune(
    model: ModelSource,
    *,
    db: Where = None,
    budget: str | float = "2m",
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    threads: int | None = None,
    target: str | None = None,
    precision: Precision = "f32",
    trials: int | None = None,
    seed: int = 0,
    strategy: Strategy = "model",
    early_stop: bool = True,
    force: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Search for faster schedules of a model's kernels, and record them in the log for `compile` to find.

    Args:
        budget: Wall-clock time, as "90s", "2m", "1h30m" or a number of seconds.
        shapes: A size for each free dimension, or several: `(1, 128)`, `(1, [16, 128])` or `[(1, 16), (8, 128)]`.
        trials: Stop after this many, if the budget lasts that long.
        seed: Of the search's random choices.
        strategy: "model" lets a cost model pick what is timed. "optuna" and "random" are baselines without one.
        early_stop: Leave a kernel alone once its search has stopped finding gains, and end when all have.
        force: Also search the kernels that the log shows as settled.
        progress: Called with an event as each phase starts and each trial ends.

    The other arguments are those of `compile`.
    """
    started = time.monotonic()
    check_by_input_name(shapes=shapes, inputs=inputs)
    seconds, cpu, count = budget_seconds(budget), target_named(target, precision), thread_count(threads)
    search = Search(trials, seed, strategy, early_stop, force)
    if progress is not None and not callable(progress):
        raise InputError(f"`progress` must be a function of one event, not a {type(progress).__name__}")
    from tilewright.tuner import job  # noqa: PLC0415 - only tuning needs Optuna and XGBoost

    return job.tune(
        model,
        db=db,
        budget=seconds,
        target=cpu,
        threads=count,
        shapes=shapes,
        inputs=inputs,
        trials=None if search.trials is None else int(search.trials),
        seed=int(search.seed),
        strategy=search.strategy,
        early_stop=search.early_stop,
        force=search.force,
        progress=progress,
        started=started,
    )
