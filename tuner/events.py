"""What a job tells its caller while it runs. `elapsed` is in seconds since its start.

Where several targets are tuned side by side, `target` is the key of the one that the event is about.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

BUSY = "The machine is busy with other work. Times are noisy, so small gains may be missed."


@dataclass(frozen=True)
class PhaseStarted:
    elapsed: float
    phase: str  # "profiling", "narrowing", "searching" or "confirming"
    detail: str
    target: str = ""


@dataclass(frozen=True)
class TrialFinished:
    """`speedup` is this kernel's best so far over its default, and `model_speedup` what all the bests would give."""

    elapsed: float
    number: int
    kernel: str
    status: str  # "ok", "crashed", "timeout", "memory", "wrong" or "error"
    seconds: float | None
    improved: bool
    speedup: float
    model_speedup: float
    target: str = ""


@dataclass(frozen=True)
class Notice:
    elapsed: float
    text: str
    target: str = ""


Event = PhaseStarted | TrialFinished | Notice
Progress = Callable[[Event], None]
