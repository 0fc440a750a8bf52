"""What queries return. Times of day are in UTC, durations in seconds, and schedules are JSON text.

`kernel` and `structure` are the digests of a kernel and a model, and `target` is the key of a CPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tilewright.base.text import show_gain
from tilewright.db.account import Account, Circumstances, JobOutcome, Speedup, kernel_gain, show_speedup
from tilewright.db.front import show_numbers
from tilewright.db.rows import Accuracy, Status, Verdict

SHOWN_DIGEST = 10  # In characters, where people read one.


@dataclass(frozen=True)
class Best:
    """The fastest schedule of a kernel for one CPU, thread count and code generator. Times are per launch."""

    kernel: str
    kind: str
    description: str
    target: str
    threads: int
    codegen: int
    default_seconds: float
    seconds: float
    speedup: float
    verdict: Verdict
    trials: int
    created_at: datetime
    schedule: str
    layers: str | None

    @property
    def standing(self) -> str:
        """The verdict, unless no trial has beaten the default, which leaves nothing to confirm."""
        return "default" if self.speedup == 1 else self.verdict

    @property
    def gain(self) -> str:
        """`speedup` was timed with the kernel alone. It is shown as a gain only where a model has borne it out."""
        if self.verdict == "rejected" or not self.speedup or self.speedup <= 1:
            return "no gain"
        return show_gain(self.speedup) + ("" if self.verdict == "confirmed" else " alone")


@dataclass(frozen=True)
class TimedTrial:
    """`relative` is the time over the default schedule's, and `predicted` what the cost model expected of that."""

    id: int
    created_at: datetime
    job: int
    kernel: str
    kind: str
    description: str
    target: str
    threads: int
    codegen: int
    status: Status
    seconds: float | None
    relative: float | None
    predicted: float | None
    schedule: str
    message: str


@dataclass(frozen=True)
class Job:
    """`speedup` is that of the whole model, as a geometric mean over the sizes that the job confirmed."""

    id: int
    created_at: datetime
    finished_at: datetime | None
    model: str
    structure: str
    target: str
    threads: int
    codegen: int
    status: str
    budget: float
    trials: int
    failures: int
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    outcome: JobOutcome
    cpu: str | None
    host: str | None

    @property
    def account(self) -> Account:
        speedup = Speedup.of(self.speedup, self.speedup_low, self.speedup_high)
        return Account(self.model, self.status, self.trials, speedup)


@dataclass(frozen=True)
class Cpu:
    """A target, and how much has been tuned for it."""

    target: str
    name: str
    description: str
    jobs: int
    models: int
    records: int
    last_job: datetime
    cpu: str | None


@dataclass(frozen=True)
class TunedModel:
    """A model under one of its names, and how much it has been tuned."""

    model: str
    structure: str
    kernels: int
    jobs: int
    last_job: datetime


@dataclass(frozen=True)
class Tuning:
    """A model at one size and in one setting, as `compile` finds it. `stale` says why to tune again, if at all.

    Where no job has confirmed anything, `shapes` is empty and `outcome` is that of the latest.
    """

    model: str
    structure: str
    target: str
    cpu: str | None
    host: str | None
    threads: int
    precision: str
    shapes: str
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    outcome: JobOutcome
    tuned_at: datetime
    stale: str
    max_error: float | None = None  # It admits the fastest lossy plan.

    @property
    def numbers(self) -> str:
        return show_numbers(self.precision, self.max_error)

    @property
    def gain(self) -> str:
        speedup = Speedup.of(self.speedup, self.speedup_low, self.speedup_high)
        return self.outcome if speedup is None else show_speedup(speedup)


@dataclass(frozen=True)
class KindStats:
    """The trials of one kind of kernel, by outcome. `speedup` is the geometric mean over its records."""

    kind: str
    kernels: int
    trials: int
    ok: int
    wrong: int
    crashed: int
    timeout: int
    memory: int
    error: int
    records: int
    speedup: float | None
    best_speedup: float | None


@dataclass(frozen=True)
class KernelTime:
    """Times are per run of the model, over all launches. `flops` and `bytes` are per launch."""

    kernel: str
    kind: str
    description: str
    launches: int
    before_seconds: float | None
    after_seconds: float
    flops: float
    bytes: float
    schedule: str | None
    outcome: str | None
    speedup_low: float | None
    speedup_high: float | None
    layers: str | None

    @property
    def gain(self) -> str:
        bounds = self.speedup_low, self.speedup_high
        return kernel_gain(self.outcome, self.before_seconds, self.after_seconds, bounds)


@dataclass(frozen=True)
class TimedPlan:
    """A whole model at one size, untuned and tuned. Its slowest kernel comes first. Only a lossy one has an `error`."""

    id: int
    created_at: datetime
    job: int
    model: str
    structure: str
    target: str
    threads: int
    codegen: int
    shapes: str
    before_seconds: float | None
    after_seconds: float | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    outcome: JobOutcome
    error: float | None
    weights: str | None
    circumstances: Circumstances
    accuracy: Accuracy | None
    kernels: tuple[KernelTime, ...]

    @property
    def measured(self) -> Speedup | None:
        return Speedup.of(self.speedup, self.speedup_low, self.speedup_high)


def _front_key(plan: TimedPlan) -> tuple[object, ...]:
    metric = plan.accuracy and plan.accuracy.metric
    return plan.structure, plan.target, plan.threads, plan.codegen, plan.shapes, plan.weights, metric


def on_front_with(plan: TimedPlan, plans: Iterable[TimedPlan]) -> list[TimedPlan]:
    """The lossy plans that differ from this one in their error alone, and itself."""
    return [other for other in plans if other.weights and _front_key(other) == _front_key(plan)] or [plan]


def leading(plans: Sequence[TimedPlan]) -> list[TimedPlan]:
    """Of each front, only the fastest."""
    return [plan for plan in plans if plan is max(on_front_with(plan, plans), key=lambda each: each.speedup or 0)]


@dataclass(frozen=True)
class BestWithLoops(Best):
    """A record that came from a brief export has no `loops`."""

    loops: str


@dataclass(frozen=True)
class KernelUse:
    """What `compile` runs for a kernel in one model, at one size and in one setting."""

    model: str
    structure: str
    target: str
    threads: int
    shapes: str
    time: KernelTime


@dataclass(frozen=True)
class KernelDetails:
    """All that the log knows of a kernel. `history` holds its trials, oldest first."""

    kernel: str
    kind: str
    description: str
    flops: float
    bytes: float
    computation: str
    models: tuple[str, ...]
    uses: tuple[KernelUse, ...]
    records: tuple[BestWithLoops, ...]
    history: tuple[TimedTrial, ...]


@dataclass(frozen=True)
class Difference:
    """A kernel's time per launch on two sides, or a whole model's if `kernel` is None. `speedup` is left over right."""

    kernel: str | None
    description: str
    threads: int | None
    left_seconds: float | None
    right_seconds: float | None
    speedup: float | None
    left_schedule: str | None
    right_schedule: str | None


@dataclass(frozen=True)
class SqlResult:
    """Rows are fetched as they are iterated, once."""

    columns: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self.rows
