"""The service's side of a job's process: what it is told to do, and how its news continue the job's story."""

from __future__ import annotations

import json
import os
import pickle
import select
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tilewright.arguments import budget_seconds
from tilewright.batch.run import WORTHWHILE_TURN
from tilewright.db.job_queue import Json, Submission
from tilewright.service.access import READ_TOKEN, WRITE_TOKEN
from tilewright.service.job_process import STOPPING_SECONDS, Order

_COMMAND = "from tilewright.service.job_process import main; main()"


class JobProcess:
    """It inherits `lock`, so that after a kill the next service waits until this attempt is over."""

    def __init__(self, order: Order, lock: int) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in (READ_TOKEN, WRITE_TOKEN)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _COMMAND],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[lock],
            env=environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # Ctrl-C is for the service.
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unread, self._deadline = b"", float("inf")
        with suppress(OSError):  # It has died, and `read` tells how.
            self._input.write(pickle.dumps(order))
            self._input.flush()

    def read(self, timeout: float) -> list[Json]:
        """The messages that have come. The last of all has the type "end", however the process ends."""
        if time.monotonic() > self._deadline:
            self._process.kill()
        if not select.select([self._output], [], [], timeout)[0]:
            return []
        if not (data := os.read(self._output.fileno(), 2**20)):
            return [{"type": "end", **self._death(self._process.wait())}]
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def stop(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + STOPPING_SECONDS)
        with suppress(OSError):
            self._input.close()

    def close(self) -> None:
        self.stop()
        self._output.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOPPING_SECONDS)
        self._process.kill()
        self._process.wait()

    def _death(self, code: int) -> Json:
        if self._input.closed or code == -signal.SIGTERM:
            return {"status": "interrupted"}
        causes: dict[int, str] = {
            -signal.SIGALRM: "ran far beyond its budget, and was ended",
            -signal.SIGKILL: "was killed, as the system does when memory runs out",
        }
        cause = causes.get(code, f"crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}")
        return {"status": "failed", "error": f"the job's process {cause}"}


class Story:
    """A job over all its attempts: times and trial numbers run on from those of `earlier` events."""

    def __init__(self, submission: Submission, earlier: Sequence[Json]) -> None:
        self._submission, self._started = submission, time.monotonic()
        self._whole_budget = budget_seconds(submission.request["budget"])
        self.earlier_targets = sorted({event["target"] for event in earlier} - {""})
        self._earlier_trials = [event for event in earlier if event["type"] == "trial"]
        self._done = Counter(trial["target"] for trial in self._earlier_trials)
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
    def trials_left(self) -> int | None:
        """One limit serves all targets, so it is that of the one that has had the fewest."""
        limit: int | None = self._submission.request["trials"]
        return limit and max(limit - min(self._done[target] for target in self.earlier_targets or [""]), 1)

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
                    message["number"] += self._done[message["target"]]
                    self._speedups[message["target"]] = message["model_speedup"]
                    self._progress["trials"] += 1
                    self._progress["speedup"] = statistics.geometric_mean(self._speedups.values())
            if "elapsed" in message:
                events.append(message | {"elapsed": self._submission.elapsed + message["elapsed"]})
        return events

    def conclusion(self, reports: Sequence[Json]) -> Json:
        """The fields of a submission that has ended with these reports of its last attempt."""
        speedups = [report["speedup"] for report in reports if report["results"]]
        speedup = statistics.geometric_mean(speedups) if speedups else None
        return self.progress | {"reports": list(map(self._whole, reports)), "phase": None, "speedup": speedup}

    def _whole(self, report: Json) -> Json:
        own = [trial for trial in self._earlier_trials if trial["target"] in ("", report["target_key"])]
        return report | {
            "log": "the service's log",
            "budget": self._whole_budget,
            "elapsed": self._submission.elapsed + report["elapsed"],
            "trials": report["trials"] + len(own),
            "failures": report["failures"] + sum(trial["status"] != "ok" for trial in own),
        }
