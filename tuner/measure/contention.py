"""Noticing a busy machine. A thread that times code never sleeps, so whatever time it did not run, others took."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

BUSY_SHARE = 0.12  # Of the time, lost to others.
WINDOW_SECONDS = 0.5  # Some systems count a thread's time in ticks of 10 ms.


@dataclass(frozen=True)
class Usage:
    """Seconds that passed, and seconds that the timing thread ran."""

    passed: float = 0.0
    ran: float = 0.0

    @staticmethod
    def so_far() -> Usage:
        return Usage(time.perf_counter(), time.thread_time())

    def __add__(self, other: Usage) -> Usage:
        return Usage(self.passed + other.passed, self.ran + other.ran)

    def __sub__(self, other: Usage) -> Usage:
        return Usage(self.passed - other.passed, self.ran - other.ran)


class ContentionMonitor:
    """Calls `alarm` once, when the machine is first found busy."""

    def __init__(self, alarm: Callable[[], None]) -> None:
        self._alarm, self._window = alarm, Usage()
        self.busy = False

    def add(self, usage: Usage) -> None:
        self._window += usage
        if self._window.passed < WINDOW_SECONDS or self.busy:
            return
        window, self._window = self._window, Usage()
        if window.ran < (1 - BUSY_SHARE) * window.passed:
            self.busy = True
            self._alarm()
