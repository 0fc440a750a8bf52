"""What a job found, as measured."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any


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
    """The model at one set of input shapes. Unless it is `confirmed`, `after` adds up kernels timed on their own."""

    shapes: dict[str, tuple[int, ...]]
    before: float
    after: float
    confirmed: bool
    choices: dict[str, str]
    kernels: tuple[KernelResult, ...]

    @property
    def speedup(self) -> float:
        return self.before / self.after


@dataclass(frozen=True)
class Report:
    """`results` has an entry for each size, unless the job ended before the model ran at it. `notes` are for people."""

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

    @property
    def speedup(self) -> float:
        """The geometric mean over the sizes."""
        return math.prod(result.speedup for result in self.results) ** (1 / max(len(self.results), 1))

    def as_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        results = [asdict(result) | {"speedup": result.speedup} for result in self.results]
        return asdict(self) | {"speedup": self.speedup, "results": results}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the job. Every finished trial is in the log, and `report` tells how far it got."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
