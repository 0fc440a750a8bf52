"""A job's events, boiled down to what its page shows."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING

from tilewright.db.job_queue import Json
from tilewright.inspect.report.charts import Curve

if TYPE_CHECKING:
    from tilewright.service.jobs import Jobs

MOST_LINES = 12


class Recap:
    """A page is fetched again and again, and a job may have a million events, so each is read only once."""

    def __init__(self, jobs: Jobs, job: str) -> None:
        self._jobs, self._job, self._seen = jobs, job, 0
        self._lock = threading.Lock()
        self._lines: deque[Json] = deque(maxlen=MOST_LINES)
        self._corners: dict[str, list[tuple[int, float]]] = {}
        self._trials: dict[str, int] = {}

    def so_far(self) -> tuple[list[Json], list[Curve]]:
        """The latest phases, gains and failures, newest first, and a curve for each target."""
        with self._lock:
            while events := self._jobs.events(self._job, after=self._seen):
                for event in events:
                    self._add(event)
            curves = [
                Curve(target or "estimate", (*corners, (self._trials[target], corners[-1][1])))
                for target, corners in self._corners.items()
            ]
            return list(reversed(self._lines)), curves

    def _add(self, event: Json) -> None:
        self._seen = event["sequence"]
        if event["type"] != "trial" or event["improved"] or event["status"] != "ok":
            self._lines.append(event)
        if event["type"] == "trial":
            target = event.get("target", "")
            self._trials[target] = self._trials.get(target, 0) + 1
            corners = self._corners.setdefault(target, [(0, 1.0)])
            if event["model_speedup"] > corners[-1][1]:
                corners.append((self._trials[target], event["model_speedup"]))
