"""The job's side of the worker that times whole models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from tilewright.compiler.ir.kernel import Kernel
from tilewright.db.rows import Shapes
from tilewright.tuner.budget import Budget
from tilewright.tuner.contention import Watch
from tilewright.tuner.lineup import Build, Entrant, Lineup
from tilewright.tuner.model_bench import ModelBench
from tilewright.tuner.worker import Worker, WorkerError

R = TypeVar("R")
P = ParamSpec("P")


class Contests:
    """Builds lineups as they are needed. `precompile` takes kernels and a time-out, and fills the code cache."""

    def __init__(
        self,
        bench: Worker[ModelBench],
        precompile: Callable[[Sequence[Kernel], float], None],
        budget: Budget,
        watch: Watch,
    ) -> None:
        self._bench, self._precompile, self._budget, self._watch = bench, precompile, budget, watch
        self._builds: dict[Lineup, Build] = {}
        self._compiled: set[str] = set()
        self.patience = math.inf  # A call that takes longer has hung.
        self.build_seconds = 0.0  # The longest that linking a lineup and packing its weights has taken.

    def run(self, lineups: Sequence[Lineup], seconds: float) -> list[Entrant]:
        """An entrant for each distinct lineup."""
        distinct = list(dict.fromkeys(lineups))
        builds = [self.build(lineup) for lineup in distinct]
        timings = self._call(ModelBench.contest, distinct, seconds)
        self._watch.add(timings[0].usage)
        return [Entrant(*parts) for parts in zip(distinct, builds, timings, strict=True)]

    def agree(self, one: Lineup, other: Lineup) -> bool:
        self.build(one)
        self.build(other)
        return self._call(ModelBench.agree, one, other)

    def build(self, lineup: Lineup) -> Build:
        if lineup not in self._builds:
            if not lineup.schedules:
                new = [kernel for kernel in self._call(ModelBench.kernels, lineup) if kernel.key not in self._compiled]
                self._precompile(new, self._budget.left_at_most)
                self._compiled.update(kernel.key for kernel in new)
            start = self._budget.elapsed
            self._builds[lineup] = self._call(ModelBench.build, lineup)
            self.build_seconds = max(self.build_seconds, self._budget.elapsed - start)
        return self._builds[lineup]

    def keep(self, lineups: Sequence[Lineup], shapes: Shapes) -> None:
        """Drop the other builds of this size, since each holds a copy of the weights."""
        if dropped := [built for built in self._builds if dict(built.shapes) == shapes and built not in lineups]:
            self._call(ModelBench.forget, dropped)
            self._builds = {lineup: build for lineup, build in self._builds.items() if lineup not in dropped}

    def _call(self, method: Callable[Concatenate[ModelBench, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return self._bench.call(min(self._budget.left_at_most, self.patience), method, *args, **kwargs)
        except WorkerError:
            self._bench.close()
            self._builds.clear()
            raise
