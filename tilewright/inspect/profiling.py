"""Where a model's time goes, as measured in native code between the launches of real runs."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.program import Launch, Loop, Step
from tilewright.compiler.model import CompiledModel
from tilewright.inspect.explanation import Entry, entries_of

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 5, 200, 0.5


@dataclass(frozen=True)
class Cost:
    """Per run of the model, over all of a kernel's launches. `gflops` is NaN where data decides how often they run."""

    entry: Entry
    seconds: float
    share: float
    gflops: float


def profile(model: CompiledModel, inputs: Mapping[str, Any]) -> list[Cost]:
    """Slowest first. The model must be compiled for these very shapes, since operations are counted at its hints."""
    laps = _median_laps(model, inputs)
    regions = model.variant_for(inputs).regions
    repeats = {launch: count for region in regions for launch, count in _repeats(region.program.steps, 1)}
    total, costs = sum(laps.values()), []
    for entry in entries_of(model):
        if launches := [launch for launch in entry.launches if launch in laps]:
            seconds = sum(laps[launch] for launch in launches)
            flops = entry.kernel.flops * sum(repeats[launch] for launch in launches)
            costs.append(
                Cost(entry, seconds, seconds / total, flops / seconds / 1e9) if seconds else Cost(entry, 0, 0, 0)
            )
    return sorted(costs, key=lambda cost: -cost.seconds)


def _median_laps(model: CompiledModel, inputs: Mapping[str, Any]) -> dict[Launch, float]:
    launches = [launch for launch, _ in model.profile(inputs)]  # This run also warms up.
    runs: list[list[float]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
        runs.append([seconds for _, seconds in model.profile(inputs)])
    return dict(zip(launches, map(statistics.median, zip(*runs, strict=True)), strict=True))


def _repeats(steps: Sequence[Step], count: float) -> Iterator[tuple[Launch, float]]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _repeats(step.body, count * (dim.value_of(step.trips) if step.proceed is None else math.nan))
        elif isinstance(step, Launch):
            yield step, count
