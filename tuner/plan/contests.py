"""The job's side of the worker that times whole models."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar

from tilewright.base.errors import TilewrightError
from tilewright.db.rows import Shapes
from tilewright.tuner.budget import Budget
from tilewright.tuner.measure.contention import ContentionMonitor
from tilewright.tuner.measure.format_bench import FormatBench
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.runner import MachineLostError, NoMachineError, Runner
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.plan.lineup import Build, Entrant, Lineup

R = TypeVar("R")
P = ParamSpec("P")


class Contests:
    """Builds lineups as they are needed, and again on another machine if the one that held them is lost."""

    def __init__(self, runner: Runner, budget: Budget, watch: ContentionMonitor) -> None:
        self._runner, self._budget, self._watch = runner, budget, watch
        self._builds: dict[Lineup, Build] = {}
        self._compiled: set[str] = set()
        self.patience = math.inf  # A call that takes longer has hung.
        self.build_seconds = 0.0  # The longest that linking a lineup and packing its weights has taken.

    def run(self, lineups: Sequence[Lineup], seconds: float) -> list[Entrant]:
        """An entrant for each distinct lineup."""
        distinct = list(dict.fromkeys(lineups))
        timings = self._once_built(distinct, lambda: self._call(ModelBench.contest, distinct, seconds))
        self._watch.add(timings[0].usage)
        return [Entrant(lineup, self._builds[lineup], timing) for lineup, timing in zip(distinct, timings, strict=True)]

    def agree(self, one: Lineup, other: Lineup) -> bool:
        return self._once_built([one, other], lambda: self._call(ModelBench.agree, one, other))

    def build(self, lineup: Lineup) -> Build:
        return self._once_built([lineup], lambda: self._builds[lineup])

    def on_formats(self, method: Callable[Concatenate[FormatBench, P], R], *args: P.args, **_: P.kwargs) -> R:
        return self._once_built([], lambda: self._call(ModelBench.on_formats, method, *args))

    def keep(self, lineups: Sequence[Lineup], shapes: Shapes) -> None:
        """Drop the other builds of this size, since each holds a copy of the weights."""
        if dropped := [built for built in self._builds if dict(built.shapes) == shapes and built not in lineups]:
            self._builds = {lineup: build for lineup, build in self._builds.items() if lineup not in dropped}
            self._once_built([], lambda: self._call(ModelBench.forget, dropped))

    @contextmanager
    def surviving(self, what: str, notes: list[str]) -> Iterator[None]:
        """The untuned model runs, so a fault in here belongs to what is being tried. Only the end of time passes."""
        try:
            yield
        except NoMachineError:
            raise
        except (WorkerError, TilewrightError) as error:
            if isinstance(error, WorkerError) and error.status == "timeout" and self._budget.left_at_most <= 0:
                raise
            notes.append(f"{what} failed and is not used: {error.message.splitlines()[-1]}")

    def _once_built(self, lineups: Sequence[Lineup], work: Callable[[], R]) -> R:
        while True:
            try:
                for lineup in lineups:
                    if lineup not in self._builds:
                        self._build(lineup)
                return work()
            except MachineLostError:
                self._builds.clear()
                self._compiled.clear()

    def _build(self, lineup: Lineup) -> None:
        if not lineup.schedules:
            new = [kernel for kernel in self._call(ModelBench.kernels, lineup) if kernel.key not in self._compiled]
            self._runner.precompile(new, self._budget.left_at_most)
            self._compiled.update(kernel.key for kernel in new)
        start = self._budget.elapsed
        self._builds[lineup] = self._call(ModelBench.build, lineup)
        self.build_seconds = max(self.build_seconds, self._budget.elapsed - start)

    def _call(self, method: Callable[Concatenate[ModelBench, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._runner.call(min(self._budget.left_at_most, self.patience), method, *args, **kwargs)
        except WorkerError:
            self._runner.reset()
            self._builds.clear()
            raise
