"""The one account of a job: what was measured, how surely, and how to use it. Every view takes its words from here."""

from __future__ import annotations

import json
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from tilewright.base import paired
from tilewright.base.text import show_count, show_gain

JobOutcome = Literal["queued", "running", "stopped", "failed", "not measured", "no trials", "gain", "no gain"]
Bounds = tuple[float, float]

# How a job that has not run to its end turns out, by its status in the log or in a service's queue.
UNFINISHED: dict[str, JobOutcome] = {
    "queued": "queued",
    "running": "running",
    "interrupted": "stopped",
    "cancelled": "stopped",
    "failed": "failed",
}


@dataclass(frozen=True)
class Speedup:
    """Untuned over tuned time, measured in turns. It lies between `low` and `high` with 95% confidence."""

    factor: float
    low: float
    high: float

    @staticmethod
    def of(factor: float | None, low: float | None, high: float | None) -> Speedup | None:
        return Speedup(factor, low, high) if factor and low and high and min(factor, low, high) > 0 else None

    @staticmethod
    def mean(speedups: Sequence[Speedup | None]) -> Speedup | None:
        """The geometric mean of those that were measured."""
        columns = zip(*((each.factor, each.low, each.high) for each in speedups if each), strict=True)
        means = [statistics.geometric_mean(column) for column in columns]
        return Speedup(*means) if means else None

    @property
    def is_gain(self) -> bool:
        return self.low > 1

    def __str__(self) -> str:
        if self.low == self.high == 1:
            return "no gain"
        bounds = f"95% interval {self.low:.3f}x to {self.high:.3f}x"
        return f"{self.factor:.2f}x faster ({bounds})" if self.is_gain else f"no gain beyond the noise ({bounds})"


def columns_of(speedup: Speedup | None) -> dict[str, float | None]:
    figures = (speedup.factor, speedup.low, speedup.high) if speedup else (None, None, None)
    return dict(zip(("speedup", "speedup_low", "speedup_high"), figures, strict=True))


def show_speedup(speedup: Speedup | None) -> str:
    """For a cell of a table. Noise gets no figure."""
    if speedup is None:
        return "-"
    return show_gain(speedup.factor) if speedup.is_gain else "no gain"


def kernel_gain(
    outcome: str | None, before: float | None, after: float | None, bounds: Sequence[float | None] | None
) -> str:
    """Only a kernel whose schedule was changed can have gained. Any other's times differ by noise."""
    if outcome != "tuned" or not (before and after and bounds):
        return "-"
    return show_speedup(Speedup.of(before / after, *bounds))


def bounds_of(before: object, after: object) -> Bounds | tuple[None, None]:
    """The interval of a speed-up, from samples that pair up. A damaged row has none."""
    if isinstance(before, Sequence) and isinstance(after, Sequence):
        with suppress(ValueError, TypeError, IndexError, ArithmeticError):
            return paired.interval(before, after)
    return None, None


@dataclass(frozen=True)
class Account:
    """`speedup` is that of the whole model, over the sizes at which the job confirmed it. An estimate is never one."""

    model: str
    status: str
    trials: int
    speedup: Speedup | None

    @property
    def outcome(self) -> JobOutcome:
        if self.status in UNFINISHED:
            return UNFINISHED[self.status]
        if self.speedup is None:
            return "not measured"
        if not self.trials:
            return "no trials"
        return "gain" if self.speedup.is_gain else "no gain"

    @property
    def sentence(self) -> str:
        model, trials = self.model or "the model", show_count(self.trials, "trial")
        found = "the whole model was not timed" if self.speedup is None else f"it measured {self.speedup}"
        sentences: dict[JobOutcome, str] = {
            "queued": f"The tuning of {model} waits for its turn.",
            "running": f"The tuning of {model} has run {trials}, and has not ended.",
            "stopped": f"The tuning of {model} was stopped after {trials}, and {found}.",
            "failed": f"The tuning of {model} failed after {trials}.",
            "not measured": f"The tuning of {model} ended with no timing of the whole model on record.",
            "no trials": f"The tuning of {model} tried no schedule, and {found}.",
            "gain": f"Tuning made {model} {self.speedup}.",
            "no gain": f"Tuning {model} brought {self.speedup}.",
        }
        return sentences[self.outcome]

    def as_dict(self) -> dict[str, Any]:
        """What JSON says beside the `speedup`."""
        bounds = {name: value for name, value in columns_of(self.speedup).items() if name != "speedup"}
        return bounds | {"outcome": self.outcome, "summary": self.sentence}


@dataclass(frozen=True)
class Circumstances:
    """What a result holds for. `target` is a key, and `sizes` has the inputs' shapes for each size that was tuned."""

    path: str
    sizes: Sequence[Mapping[str, Sequence[int]]]
    threads: int
    precision: str
    target: str
    cpu: str
    host: str
    max_error: float | None = None

    @property
    def machine(self) -> str:
        named = " on ".join(filter(None, (self.cpu, self.host)))
        return f"{named} ({self.target})" if named else self.target

    def code(self, db: str) -> str:
        """The line of Python that builds the model as it was measured. Several sizes share one build."""
        keywords: dict[str, object] = {"db": db}
        is_folder = self.path.endswith("/")
        if len(self.sizes) == 1 and self.sizes[0] and not is_folder:
            keywords["shapes"] = {name: tuple(shape) for name, shape in self.sizes[0].items()}
        keywords |= {"threads": self.threads, "target": self.target.rpartition("-")[0]}
        if self.precision != "f32":
            keywords["precision"] = self.precision
        if self.max_error is not None:
            keywords["max_error"] = self.max_error
        arguments = [repr(self.path), *(f"{name}={value!r}" for name, value in keywords.items())]
        call = "generator = tilewright.Generator" if is_folder else "model = tilewright.compile"
        return f"{call}({', '.join(arguments)})"


def precision_of(description: str) -> str:
    """From a target's description."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        return str(json.loads(description)["precision"])
    return "f32"
