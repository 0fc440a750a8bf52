"""How the caller tells the compiler which schedules to use. The compiler itself never searches or opens a log."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Pick:
    schedule: Schedule
    status: Literal["tuned", "borrowed", "default"]
    reason: str


Picker = Callable[[Sequence[Kernel]], Sequence[Pick]]


@dataclass(frozen=True, eq=False)
class Advice:
    """Schedules and algorithm choices for inputs near one size. Code made on one advice never serves another.

    `shapes` are the inputs' shapes that it was tuned at. Where one variant can serve both those and the inputs at hand,
    it is planned for those, so that the picker meets the very kernels that were tuned.
    """

    picker: Picker
    choices: Mapping[str, str] = field(default_factory=dict)
    shapes: Shapes | None = None


Advisor = Callable[[Shapes], Advice]
