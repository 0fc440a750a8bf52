"""All that a job asks of the machines that measure, near or far. What passes through here can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from tilewright.base.errors import TilewrightError
from tilewright.compiler.frontend.custom import Definitions
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.db.rows import Status
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.race import RaceResult
from tilewright.tuner.samples import Samples

R = TypeVar("R")
P = ParamSpec("P")


@dataclass(frozen=True)
class Setup:
    """What a job measures, and with which benches."""

    kernel_bench: Callable[[Target, int], KernelBench]
    model_bench: Callable[..., ModelBench]
    source: ModelSource
    operators: Definitions
    inputs: Mapping[str, Any]
    target: Target
    threads: int
    numerics: Numerics
    symbolic: bool
    samples: Samples | None = None

    @property
    def model_arguments(self) -> tuple[object, ...]:
        model = self.source, self.operators, self.inputs
        return *model, self.target, self.threads, self.numerics, self.symbolic, self.samples


@dataclass(frozen=True)
class Order:
    """Each of `schedules` races the incumbent, and a winner is the incumbent for those after it.

    A launch takes about `seconds`. Between two launches, the model reads `weight_bytes` of weights.
    """

    kernel: Kernel
    default: Schedule
    incumbent: Schedule
    schedules: tuple[Schedule, ...]
    seconds: float
    weight_bytes: int
    timed_codes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str


@dataclass(frozen=True)
class Duplicate:
    """It was not timed, since it generates the same `code` as a schedule that was."""

    code: str


Outcome = RaceResult | Failure | Duplicate


class UntimeableError(Exception):
    """The kernel's default or incumbent cannot be run, which is no challenger's fault."""


class MachineLostError(Exception):
    """An order is lost, or the machine that held the model. The next call finds one on which nothing is built."""


class NoMachineError(TilewrightError):
    """Nothing can measure for the job's target."""


class Runner(Protocol):
    """Orders go to any machine, and each stays on one. Calls on the whole model all go to the same machine."""

    @property
    def width(self) -> int:
        """How many schedules a machine compiles at once."""

    def capacity(self) -> int:
        """How many orders to keep under way just now, at least one. Raises `NoMachineError`."""

    def submit(self, order: Order, seconds: float) -> Future[Iterable[Outcome]]:
        """Outcomes of the first schedules: of all, if time allows. Or `UntimeableError`, or `MachineLostError`."""

    def precompile(self, kernels: Sequence[Kernel], seconds: float) -> None:
        """Put the code of these kernels' default schedules into the cache of the model's machine."""

    def call(
        self, timeout: float, method: Callable[Concatenate[ModelBench, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Raises what `Worker.call` does, `MachineLostError` or `NoMachineError`."""

    def reset(self) -> None:
        """The next call finds a new `ModelBench`."""

    def close(self) -> None: ...
