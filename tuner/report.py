"""What a job found, as measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from tilewright.db.account import Account, Circumstances, Speedup, kernel_gain
from tilewright.db.front import TradeOff

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")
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
    layers: str = ""
    interval: tuple[float, float] | None = None

    @property
    def gain(self) -> str:
        return kernel_gain(self.outcome, self.before, self.after, self.interval)


@dataclass(frozen=True)
class ModelResult:
    """The model at one set of input shapes. Unless it is `confirmed`, `after` adds up kernels timed on their own.

    `interval` holds a confirmed `speedup` with 95% confidence. Only a lossy plan has an `error`. Under a bound,
    `front` has the plans that no other is both faster and more exact than, the fastest first.
    """

    shapes: dict[str, tuple[int, ...]]
    before: float
    after: float
    confirmed: bool
    choices: dict[str, str]
    kernels: tuple[KernelResult, ...]
    interval: tuple[float, float] | None = None
    error: float | None = None
    front: tuple[TradeOff, ...] = ()

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> ModelResult:
        kernels = tuple(known_part(KernelResult, each) for each in data["kernels"])
        front = tuple(known_part(TradeOff, each) for each in data.get("front", ()))
        return known_part(ModelResult, {**data, "kernels": kernels, "front": front})

    @property
    def speedup(self) -> float:
        return self.before / self.after

    @property
    def measured(self) -> Speedup | None:
        return None if self.interval is None else Speedup(self.speedup, *self.interval)

    @property
    def is_gain(self) -> bool:
        return self.measured is not None and self.measured.is_gain

    @property
    def verdict(self) -> str:
        return str(self.measured or f"an estimated {self.speedup:.2f}x, not confirmed in the model")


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
    precision: str = "f32"
    cpu: str = ""
    host: str = ""
    path: str = ""
    job: int | None = None  # Its number in the log.
    max_error: float | None = None

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> Report:
        return known_part(Report, {**data, "results": tuple(map(ModelResult.from_dict, data["results"]))})

    @property
    def account(self) -> Account:
        speedup = Speedup.mean([result.measured for result in self.results])
        return Account(self.model, "interrupted" if self.interrupted else "finished", self.trials, speedup)

    @property
    def circumstances(self) -> Circumstances:
        setting = self.threads, self.precision, self.target_key, self.cpu, self.host, self.max_error
        return Circumstances(self.path or f"{self.model}.onnx", [each.shapes for each in self.results], *setting)

    @property
    def speedup(self) -> float:
        """The geometric mean over the sizes that were confirmed, and 1 if none was."""
        measured = self.account.speedup
        return 1.0 if measured is None else measured.factor

    def as_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        results = [
            asdict(result) | {"speedup": result.speedup, "is_gain": result.is_gain, "verdict": result.verdict}
            for result in self.results
        ]
        return asdict(self) | {"speedup": self.speedup, **self.account.as_dict(), "results": results}


def known_part(kind: type[T], data: Mapping[str, Any]) -> T:
    """From JSON. A newer release may say more than this one knows of."""
    return kind(**{field.name: data[field.name] for field in fields(kind) if field.name in data})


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
