"""What a job tells its caller while it runs. `elapsed` is in seconds since its start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class PhaseStarted:
    elapsed: float
    phase: str  # "profiling", "searching" or "confirming"
    detail: str


@dataclass(frozen=True)
class TrialFinished:
    """`speedup` is this kernel's best so far over its default, and `model_speedup` what all the bests would give."""

    elapsed: float
    number: int
    kernel: str
    status: str  # "ok", "crashed", "timeout", "wrong" or "error"
    seconds: float | None
    improved: bool
    speedup: float
    model_speedup: float


Event = PhaseStarted | TrialFinished
Progress = Callable[[Event], None]
