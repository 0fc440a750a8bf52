"""Picking each kernel's schedule."""

from __future__ import annotations

import warnings

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.target import Target


class DamagedRecordWarning(UserWarning):
    """A schedule in the log was skipped."""


def stored_schedule(text: str, kernel: Kernel, target: Target) -> Schedule | None:
    """The only way from the log to code generation. None, and a warning, if the text is damaged or does not fit."""
    try:
        schedule = Schedule.from_json(text)
        validate(kernel, schedule, target)
    except ScheduleError:
        problem = f"a schedule of kernel {kernel.key[:12]} in the tuning log is damaged or does not fit, and is skipped"
        warnings.warn(f"{problem}. Tune the model again.", DamagedRecordWarning, stacklevel=1)
        return None
    return schedule
