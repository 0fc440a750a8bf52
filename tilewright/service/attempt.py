"""The service's side of a job's process: it starts it, hears its news, and sees to its end."""

from __future__ import annotations

import json
import os
import pickle
import select
import signal
import subprocess
import time
from contextlib import suppress

from tilewright.base import processes
from tilewright.db.job_queue import Json
from tilewright.service.access import READ_TOKEN, WRITE_TOKEN
from tilewright.service.job_process import STOPPING_SECONDS, JobOrder, main


class JobProcess:
    """It inherits `lock`, so that after a kill the next service waits until this attempt is over."""

    def __init__(self, order: JobOrder, lock: int) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in (READ_TOKEN, WRITE_TOKEN)}
        self._process = processes.launch(main, lock, environment=environment)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._unread = b""
        self._deadline = self._overdue = time.monotonic() + order.longest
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
        if time.monotonic() > self._overdue:
            cause = "ran far beyond its budget, and was ended"
        elif code == -signal.SIGKILL:
            cause = "was killed, as the system does when memory runs out"
        else:
            cause = f"crashed: {processes.show_ending(code)}"
        return {"status": "failed", "error": f"the job's process {cause}"}
