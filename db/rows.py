"""What goes into the log and comes out of it. A schedule is JSON text here: only the compiler knows what it says."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["ok", "crashed", "timeout", "memory", "wrong", "error"]
Verdict = Literal["unconfirmed", "confirmed", "rejected"]
Shapes = dict[str, tuple[int, ...]]

# Of a model's plans in one setting that agree in these columns, the newest replaces the others.
PLAN_SLOT = ("shapes", "symbolic")


@dataclass(frozen=True)
class Setting:
    """What a time depends on, besides the kernel and its schedule."""

    target: str
    threads: int
    codegen: int


@dataclass(frozen=True)
class TargetRow:
    key: str
    name: str
    description: str


@dataclass(frozen=True)
class Machine:
    """Where a job measured, for people to read."""

    cpu: str = ""
    host: str = ""


@dataclass(frozen=True)
class ModelRow:
    structure: str
    name: str
    path: str = ""


@dataclass(frozen=True)
class KernelPattern:
    """A kernel apart from its sizes, as a `digest`, and then its `extents`. Those at positions `free` are hints."""

    digest: str
    extents: tuple[int, ...]
    free: tuple[int, ...]


@dataclass(frozen=True)
class KernelRow:
    key: str
    family: str
    hints: tuple[int, ...]
    pattern: KernelPattern
    description: str
    text: str
    flops: int
    bytes: int
    layers: str = ""  # Where the job's model has it.


@dataclass(frozen=True)
class Trial:
    """One schedule, timed in turns with the best before it, its rival. A failure has a status and no time.

    A machine's speed drifts, so `seconds` of two trials do not compare. `relative`, the time over the default
    schedule's, does. `point` holds the knobs that gave the schedule, and `predicted` what was expected of `relative`.
    `features` are what the cost model saw, in a form of its own.
    """

    schedule: str
    status: Status
    seconds: float | None = None
    relative: float | None = None
    samples: tuple[float, ...] = ()
    rival_samples: tuple[float, ...] = ()
    point: dict[str, str] = field(default_factory=dict)
    predicted: float | None = None
    message: str = ""
    features: str = ""


@dataclass(frozen=True)
class Record:
    """The trial that has beaten all others of a kernel in one setting, and how it fared inside a whole model."""

    key: str
    pattern: KernelPattern
    setting: Setting
    schedule: str
    relative: float
    verdict: Verdict
    point: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class PlannedKernel:
    """Without a schedule, the kernel has not been tuned. Times are per run of the model, over all its launches."""

    key: str
    pattern: KernelPattern
    schedule: str | None
    launches: int
    before: float | None
    after: float
    outcome: str | None = field(default=None, compare=False)
    interval: tuple[float, float] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Plan:
    """How to compile one model at one size, and the samples of whole runs, untuned and tuned, that confirmed it."""

    shapes: Shapes
    symbolic: bool
    choices: dict[str, str]
    kernels: tuple[PlannedKernel, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]
