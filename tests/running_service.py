"""A real `tilewright serve` in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


class Service:
    """Its log is `folder`/log.db unless the flags name one. `prefix` goes before the command, as `nsenter` would."""

    def __init__(self, folder, *flags, env=None, host="127.0.0.1", prefix=()):
        self.folder, self.port, self.process = Path(folder), 0, None
        self.db, self.data, self.errors = (self.folder / name for name in ("log.db", "data", "service.err"))
        own = ["--host", host, "--db", self.db, "--data", self.data]
        self._command, self._env = [*prefix, sys.executable, "-m", "tilewright", "serve", *own, *flags], env or {}

    def start(self):
        """On the same port as before."""
        self.folder.mkdir(parents=True, exist_ok=True)
        command = [*map(str, self._command), "--port", str(self.port)]
        with open(self.errors, "a") as errors:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | self._env
            )
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith("serving on "), self.errors.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """As a supervisor would. Returns the exit status."""
        self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(60)
        finally:
            self.kill()


@contextmanager
def running_service(folder, *flags, **options):
    service = Service(folder, *flags, **options)
    try:
        service.start()
        yield service
    finally:
        if service.process is not None:
            service.stop()
