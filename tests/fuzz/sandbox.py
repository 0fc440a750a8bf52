"""A worker process, so that a crash or a hang in native code costs one call rather than the whole run."""

import gc
import multiprocessing


class WorkerError(Exception):
    """The worker crashed or hung. The next call starts another."""


def _serve(connection):
    gc.set_threshold(200_000)  # Compiling makes many small objects, and frequent collections add up.
    while True:
        function, arguments = connection.recv()
        connection.send(function(*arguments))


class Sandbox:
    def __init__(self, seconds=120):
        self.seconds, self.process, self.connection = seconds, None, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def call(self, function, *arguments):
        if self.process is None:
            self._start()
        self.connection.send((function, arguments))
        if not self.connection.poll(self.seconds):
            self._stop()
            raise WorkerError("hang")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            status = self.process.exitcode
            self._stop()
            raise WorkerError(f"crash with status {status}") from None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def _stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None
