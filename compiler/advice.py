"""How the caller tells the compiler which schedules to use. The compiler itself never searches or opens a log."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from tilewright.compiler.target import Target

if TYPE_CHECKING:
    from tilewright.compiler.ir.kernel import Kernel
    from tilewright.compiler.schedule.schedule import Schedule

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Pick:
    schedule: Schedule
    status: Literal["tuned", "borrowed", "default", "given"]
    reason: str
    evidence: str = field(default="", compare=False)  # What it rests on, in a form of the advisor's own.


Picker = Callable[[Sequence["Kernel"]], Sequence[Pick]]


@dataclass(frozen=True, eq=False)
class Advice:
    """Schedules and algorithm choices for inputs near one size.

    `shapes` are the inputs' shapes that it was tuned at. Where one variant can serve both those and the inputs at hand,
    it is planned for those, so that the picker meets the very kernels that were tuned.

    A stored variant serves, in any process, if `identity` gives the same text and the evidence of its picks
    `still_holds`. If `identity` gives None, variants are neither read from the cache nor stored there.
    """

    picker: Picker
    choices: Mapping[str, str] = field(default_factory=dict)
    shapes: Shapes | None = None
    identity: Callable[[], str | None] = lambda: None
    still_holds: Callable[[Sequence[str]], bool] = lambda _: True
    remarks: tuple[str, ...] = ()  # Lines about its plan, for people.

    @property
    def is_tuned(self) -> bool:
        return self.shapes is not None


Advisor = Callable[[Shapes], Advice]  # For the same tuned size, it gives the very same advice.


def default_advisor(target: Target, threads: int) -> Advisor:
    def pick(kernels: Sequence[Kernel]) -> list[Pick]:
        from tilewright.compiler.build.picks import default_schedules  # noqa: PLC0415 - only a cold compile picks

        return [Pick(each, "default", "no log was given") for each in default_schedules(kernels, target, threads)]

    advice = Advice(pick, identity=lambda: "no log was given")
    return lambda _: advice
