"""Schedules that the user writes, in place of those from the log."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from tilewright.base.text import show_count
from tilewright.compiler.advice import Advice, Advisor, Pick
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.syntax import parse
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.target import Target

Schedules = str | Sequence[str | None]


def overruled(advisor: Advisor, given: Schedules, target: Target) -> Advisor:
    """`given` has a text for each kernel in the order of their launches, or None to leave one as it is advised."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not all(text is None or isinstance(text, str) for text in texts):
        raise ScheduleError("`schedule` must be text, or a list with a text or None for each kernel")
    schedules = [None if text is None else parse(text) for text in texts]

    @functools.cache
    def overrule(advice: Advice) -> Advice:
        def pick(kernels: Sequence[Kernel]) -> list[Pick]:
            if len(kernels) != len(schedules):
                raise ScheduleError(
                    f"got {show_count(len(schedules), 'schedule')} for {show_count(len(kernels), 'kernel')}",
                    "a list with a text or None for each kernel that explain('schedules') prints",
                )
            rows = enumerate(zip(kernels, schedules, advice.picker(kernels), strict=True))
            return [advised if own is None else _checked(n, kernel, own, target) for n, (kernel, own, advised) in rows]

        def identity() -> str | None:
            return (advised := advice.identity()) and repr((advised, schedules))

        return replace(advice, picker=pick, identity=identity)

    return lambda shapes: overrule(advisor(shapes))


def _checked(number: int, kernel: Kernel, schedule: Schedule, target: Target) -> Pick:
    try:
        validate(kernel, schedule, target)
    except ScheduleError as error:
        raise ScheduleError(
            f"kernel {number}: {error.message}\n{kernel.text.rstrip()}", "edit what explain('schedules') prints"
        ) from None
    return Pick(schedule, "given", "an explicit schedule")
