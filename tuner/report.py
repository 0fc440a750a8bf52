"""What a job found, as measured."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

Stop = Literal["settled", "budget", "trials", "interrupted"]


@dataclass(frozen=True)
class KernelResult:
    """Times are seconds per run of the model, over all of this kernel's launches.

    A kernel that only the untuned algorithm launches has no time after, and one that only the tuned has none before.
    """

    key: str
    description: str
    launches: int
    trials: int
    before: float | None
    after: float | None
    schedule: str
    outcome: str


@dataclass(frozen=True)
class ModelResult:
    """The model at one set of input shapes. Unless it is `confirmed`, `after` adds up kernels timed on their own.

    `interval` holds a confirmed `speedup` with 95% confidence.
    """

    shapes: dict[str, tuple[int, ...]]
    before: float
    after: float
    confirmed: bool
    choices: dict[str, str]
    kernels: tuple[KernelResult, ...]
    interval: tuple[float, float] | None = None

    @property
    def speedup(self) -> float:
        return self.before / self.after

    @property
    def is_gain(self) -> bool:
        return self.interval is not None and self.interval[0] > 1

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return f"an estimated {self.speedup:.2f}x, not confirmed in the model"
        if self.speedup == 1:
            return "no gain"
        bounds = f"95% interval {self.interval[0]:.3f}x to {self.interval[1]:.3f}x"
        return f"{self.speedup:.2f}x faster ({bounds})" if self.is_gain else f"no gain beyond the noise ({bounds})"


@dataclass(frozen=True)
class Report:
    """`results` has an entry for each size, unless the job ended before the model ran at it.

    `stopped` is why the search ended, and `ending` says so in a sentence. `notes` are for people too. The machine was
    `busy` if other work took the cores while something was timed.
    """

    model: str
    target: str
    threads: int
    log: str
    budget: float
    elapsed: float
    trials: int
    failures: int
    interrupted: bool
    results: tuple[ModelResult, ...]
    notes: tuple[str, ...]
    stopped: Stop = "budget"
    ending: str = ""
    busy: bool = False
    target_key: str = ""

    @property
    def speedup(self) -> float:
        """The geometric mean over the sizes."""
        return math.prod(result.speedup for result in self.results) ** (1 / max(len(self.results), 1))

    def as_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        results = [
            asdict(result) | {"speedup": result.speedup, "is_gain": result.is_gain, "verdict": result.verdict}
            for result in self.results
        ]
        return asdict(self) | {"speedup": self.speedup, "results": results}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the job. Every finished trial is in the log, and `report` tells how far it got."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


@dataclass(frozen=True)
class FleetReport:
    """One model on several targets. Each target, by its key, has a report or else an error."""

    reports: dict[str, Report]
    errors: dict[str, str]
    interrupted: bool = False

    def as_dict(self) -> dict[str, Any]:
        reports = [report.as_dict() for report in self.reports.values()]
        return {"interrupted": self.interrupted, "errors": self.errors, "reports": reports}


class FleetInterrupted(KeyboardInterrupt):
    """As `Interrupted`, for several targets."""

    def __init__(self, report: FleetReport) -> None:
        super().__init__()
        self.report = report
