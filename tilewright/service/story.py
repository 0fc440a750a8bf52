"""How the news of one attempt continue a job that may have had others."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tilewright.batch.run import WORTHWHILE_TURN
from tilewright.compiler.arguments import budget_seconds
from tilewright.db.account import Speedup, columns_of
from tilewright.db.job_queue import Json, Submission
from tilewright.tuner.report import Report


class Story:
    """A job over all its attempts: times and trial numbers run on from those of `earlier` events."""

    def __init__(self, submission: Submission, earlier: Sequence[Json]) -> None:
        self._submission, self._started = submission, time.monotonic()
        self._whole_budget = budget_seconds(submission.request["budget"])
        self.earlier_targets = sorted({event["target"] for event in earlier} - {""})
        self._earlier_trials = [event for event in earlier if event["type"] == "trial"]
        self.trials_done = Counter(trial["target"] for trial in self._earlier_trials)
        searches = (event["elapsed"] for event in earlier if event.get("phase") == "searching")
        self._preparing_seconds: float = next(searches, self._whole_budget)
        self._speedups: dict[str, float] = {}
        self._progress: Json = {"trials": submission.trials, "phase": "loading"}

    @property
    def budget_left(self) -> float:
        """Never too little to profile the model again and to confirm what has been found."""
        least = min(self._whole_budget, WORTHWHILE_TURN * self._preparing_seconds)
        return max(self._whole_budget - self._submission.elapsed, least)

    @property
    def progress(self) -> Json:
        """Fields of the submission."""
        return self._progress | {"elapsed": self._submission.elapsed + time.monotonic() - self._started}

    def follow(self, messages: Sequence[Json]) -> list[Json]:
        """The events among these messages."""
        events = []
        for message in messages:
            match message["type"]:
                case "model":
                    self._progress["structure"] = message["structure"]
                case "phase":
                    self._progress["phase"] = message["phase"]
                case "trial":
                    message["number"] += self.trials_done[message["target"]]
                    self._speedups[message["target"]] = message["model_speedup"]
                    self._progress["trials"] += 1
                    self._progress["speedup"] = statistics.geometric_mean(self._speedups.values())
            if "elapsed" in message:
                events.append(message | {"elapsed": self._submission.elapsed + message["elapsed"]})
        return events

    def conclusion(self, reports: Sequence[Json]) -> Json:
        """The fields of a submission that has ended with these reports of its last attempt."""
        whole = [self._whole(Report.from_dict(report)) for report in reports]
        speedup = Speedup.mean([report.account.speedup for report in whole])
        return self.progress | {"reports": [report.as_dict() for report in whole], "phase": None, **columns_of(speedup)}

    def _whole(self, report: Report) -> Report:
        own = [trial for trial in self._earlier_trials if trial["target"] in ("", report.target_key)]
        return replace(
            report,
            log="the service's log",
            budget=self._whole_budget,
            elapsed=self._submission.elapsed + report.elapsed,
            trials=report.trials + len(own),
            failures=report.failures + sum(trial["status"] != "ok" for trial in own),
        )
