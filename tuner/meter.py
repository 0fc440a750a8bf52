"""All that the search asks of a machine: time these schedules of a kernel. Everything here can be pickled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.db.rows import Status
from tilewright.tuner.race import Result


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


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str


@dataclass(frozen=True)
class Duplicate:
    """It was not timed, since it generates the same code as `twin`, which was."""

    twin: Schedule


Outcome = Result | Failure | Duplicate


class UntimeableError(Exception):
    """The kernel's default or incumbent cannot be run, which is no challenger's fault."""


class Meter(Protocol):
    def measure(self, order: Order, seconds: float) -> Iterator[Outcome]:
        """An outcome for each schedule, in order, or for as many as finish in time. May raise `UntimeableError`."""
