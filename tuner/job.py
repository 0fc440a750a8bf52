"""Sets a tuning job up: checks what it is given, starts its workers, and opens its log."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

from tilewright.base.errors import InputError
from tilewright.base.options import Objective, Strategy
from tilewright.compiler.frontend import custom
from tilewright.compiler.frontend.load import ModelSource, OnnxModel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.target import Target
from tilewright.db.location import Location, Where
from tilewright.db.rows import Machine, ModelRow
from tilewright.db.writer import open_job
from tilewright.records.setting import setting_of, target_row
from tilewright.tuner.budget import Budget
from tilewright.tuner.events import Progress
from tilewright.tuner.machine import this_machine
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.local_runner import LocalRunner
from tilewright.tuner.measure.model_bench import Derivation, ModelBench, derived
from tilewright.tuner.measure.runner import Runner, Setup
from tilewright.tuner.phases import JobOptions, Phases
from tilewright.tuner.plan.errors import Metric
from tilewright.tuner.plan.formats import Goal
from tilewright.tuner.report import Interrupted, Report
from tilewright.tuner.samples import Inputs, Samples, with_samples
from tilewright.tuner.sizes import sizes_to_tune


def tune(
    source: ModelSource,
    *,
    db: Where,
    budget: float,
    target: Target,
    threads: int,
    numerics: Numerics = FLOAT_ROUNDING,
    name: str | None = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    samples: Sequence[Inputs] | None = None,
    metric: Metric | None = None,
    derive: Derivation | None = None,
    folder: str | None = None,
    seed: int = 0,
    trials: int | None = None,
    strategy: Strategy = "model",
    early_stop: bool = True,
    force: bool = False,
    objective: Objective = "latency",
    forgotten: dict[str, int] | None = None,
    progress: Progress | None = None,
    started: float | None = None,
    machine: Machine | None = None,
    submission: str | None = None,
    open_runner: Callable[[Setup, Budget, Progress], Runner] = lambda setup, *_: LocalRunner(setup),
) -> Report:
    """Tune for `budget` seconds from `started`, by `time.monotonic`, or for at most so many `trials`.

    At one size the kernels are static, and at several they are symbolic. Ctrl-C raises `Interrupted`.
    Jobs that share `forgotten` force each kernel only once between them. A service names its `submission`, so that a
    job that resumes stays one job. Its model's path means nothing to others. What is tuned of a decoder's `folder` is
    the model that `derive` makes of its file.
    """
    clock = Budget(budget, time.monotonic() if started is None else started)
    operators, progress = custom.registered(), progress or (lambda _: None)
    location, model = Location.of(db), derived(source, operators, derive)
    parts = Samples.under(numerics, model, samples)
    goal = _goal(model, numerics.max_error, parts, metric)
    shapes, inputs = with_samples(model, shapes or {}, inputs or {}, samples)
    options = JobOptions(sizes_to_tune(model, shapes, inputs), trials, seed, strategy, early_stop, force, objective)
    name = model.name if name is None else _checked_name(name)
    portable = bytes(source) if isinstance(source, memoryview) else source
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) and submission is None else ""
    subject = ModelRow(model.structure, name, os.path.join(folder, "") if folder else path)
    machine = machine or this_machine()
    rows = subject, target_row(target, numerics.precision)
    codegen, symbolic = setting_of(target, threads).codegen, len(options.sizes) > 1
    benches = (
        functools.partial(KernelBench, objective=objective),
        functools.partial(ModelBench, objective=objective, derive=derive),
    )
    setup = Setup(*benches, portable, operators, dict(inputs), target, threads, numerics, symbolic, parts)
    with (
        closing(open_runner(setup, clock, progress)) as runner,
        open_job(
            location,
            *rows,
            threads=threads,
            codegen=codegen,
            budget=budget,
            options=asdict(options) | {"max_error": numerics.max_error},
            machine=machine,
            submission=submission,
        ) as log,
    ):
        job = Phases(log, runner, clock, setup, options, model.structure, goal, progress)
        try:
            job.run(forgotten)
        except KeyboardInterrupt:
            raise Interrupted(job.report(subject, machine, location, interrupted=True)) from None
        return job.report(subject, machine, location, interrupted=False)


def _goal(model: OnnxModel, bound: float | None, samples: Samples | None, metric: Metric | None) -> Goal | None:
    if not bound or samples is None:
        if metric is not None:
            raise InputError("a metric serves an error bound, and none is given", "max_error=0.02")
        return None
    if metric is not None and not callable(metric):
        raise InputError(f"`metric` must be a function of two dicts of outputs, not a {type(metric).__name__}")
    if not model.weights_digest:
        raise InputError("a lossy plan cannot be bound to a ModelProto of over 2 GB", "save it, and give its path")
    return Goal(float(bound), metric, model.weights_digest, samples.digest)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a model's name must be text, not {name!r}", "--name encoder")
    return name
