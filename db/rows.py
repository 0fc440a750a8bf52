"""What goes into the log and comes out of it. A schedule is JSON text here: only the compiler knows what it says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Status = Literal["ok", "crashed", "timeout", "memory", "wrong", "error"]
Verdict = Literal["unconfirmed", "confirmed", "rejected"]
Shapes = dict[str, tuple[int, ...]]

# Of a model's plans in one setting that agree in these columns, the newest replaces the others.
PLAN_SIZE = ("shapes", "symbolic")
PLAN_SLOT = (*PLAN_SIZE, "weights", "error")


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


class LayerFormat(NamedTuple):
    """`seconds` are per run, before any schedule was tuned. `share` is its part of the plan's squared error."""

    name: str
    format: str
    seconds: float
    share: float


class Accuracy(NamedTuple):
    """A lossy plan's `error`, which holds only for the `weights` of this digest.

    It was sought within `bound`, on the `samples` of this digest, by the user's `metric` if that has a name. The search
    is `settled` if it had time for every format.
    """

    error: float
    weights: str
    bound: float
    samples: str
    metric: str
    settled: bool
    layers: tuple[LayerFormat, ...]

    def details(self) -> dict[str, Any]:
        """What has no column of its own."""
        return {name: value for name, value in self._asdict().items() if name not in PLAN_SLOT}

    @staticmethod
    def of(error: float, weights: str, details: Mapping[str, Any]) -> Accuracy:
        layers = (LayerFormat(str(a), str(b), float(c), float(d)) for a, b, c, d in details["layers"])
        sought = float(details["bound"]), str(details["samples"]), str(details["metric"]), bool(details["settled"])
        return Accuracy(float(error), str(weights), *sought, tuple(layers))


@dataclass(frozen=True)
class Plan:
    """How to compile one model at one size, and the samples of whole runs, untuned and tuned, that confirmed it.

    Only one whose `choices` give layers a lossy format has an `accuracy`.
    """

    shapes: Shapes
    symbolic: bool
    choices: dict[str, str]
    kernels: tuple[PlannedKernel, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]
    accuracy: Accuracy | None = None
