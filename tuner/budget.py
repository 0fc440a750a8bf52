"""A job's wall-clock time."""

from __future__ import annotations

import time
from dataclasses import dataclass

# Only work that must finish runs past the budget, and by no more than this. It leaves time to store the result.
GRACE_SHARE = 0.08
GRACE_SECONDS = 4.0
LEAST_SEARCH_SECONDS = 1.0


@dataclass(frozen=True)
class Budget:
    seconds: float
    started: float  # By `time.monotonic`.

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    @property
    def left_at_most(self) -> float:
        """The time-out for work that must finish."""
        return self.left + max(GRACE_SHARE * self.seconds, GRACE_SECONDS)

    def search_end(self, reserve: float) -> float:
        """The elapsed time at which searching stops, if `reserve` seconds of work follow it."""
        wanted = max(self.left - reserve, self.left / 3, LEAST_SEARCH_SECONDS)
        return self.elapsed + min(wanted, self.left_at_most - reserve)
