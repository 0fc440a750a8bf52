"""Measures one engine on one model, in a fresh process that ends before the next one starts.

An idle engine is not quiet: its workers spin for a while after each run, and would slow the one being timed.
This module imports no numerical library, so that the process can report what those cost.
"""

from __future__ import annotations

import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.bench.engines import Engine, Workload
from tilewright.errors import TilewrightError

LEAST_RUNS = 5
WARM_UP_SHARE = 0.25  # Of the timed span: enough for clocks, caches and thread pools to settle.


@dataclass(frozen=True)
class Probe:
    """Start-up runs from the model's path to its first result. It and the peak are net of imports."""

    import_seconds: float
    import_bytes: int
    startup_seconds: float
    peak_bytes: int
    run_seconds: float | None  # The median, if runs were timed.
    outputs: Mapping[str, Any]


def probe(engine: Engine, workload: Workload, seconds: float = 0) -> Probe:
    """Start up, and then, if `seconds` is not 0, time runs for at least that long."""
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        request, reply = Path(folder, "request"), Path(folder, "reply")
        request.write_bytes(pickle.dumps((engine, seconds)) + pickle.dumps(workload))
        command = [sys.executable, "-P", "-m", __name__, str(request), str(reply)]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode != 0:
            last_words = "".join(process.stderr.splitlines()[-1:])
            raise TilewrightError(f"{engine.name} ended with status {process.returncode}. {last_words}".rstrip())
        result: dict[str, Any] | TilewrightError = pickle.loads(reply.read_bytes())
    if isinstance(result, TilewrightError):
        raise result
    return Probe(**result)


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    """Warm up, then take the median of at least `LEAST_RUNS` runs and at least `seconds`."""
    _timed_runs(run, 2, seconds * WARM_UP_SHARE)
    return statistics.median(_timed_runs(run, LEAST_RUNS, seconds))


def _timed_runs(run: Callable[[], object], count: int, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < count or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "linux":  # There, getrusage starts from the parent's peak.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _measure(request: Path) -> Probe:
    with request.open("rb") as file:
        engine, seconds = pickle.load(file)
        start = time.perf_counter()
        engine.import_libraries()
        import_seconds, import_bytes = time.perf_counter() - start, peak_memory()
        workload = pickle.load(file)
    start = time.perf_counter()
    run = engine.load(workload)
    run()
    startup_seconds = time.perf_counter() - start
    outputs = run()  # An engine may plan its memory from the first run, and allocate it in the second.
    peak_bytes = peak_memory() - import_bytes
    run_seconds = median_seconds(run, seconds) if seconds else None
    return Probe(import_seconds, import_bytes, startup_seconds, peak_bytes, run_seconds, outputs)


def _serve(request: Path, reply: Path) -> None:
    try:
        reply.write_bytes(pickle.dumps(vars(_measure(request))))
    except TilewrightError as error:
        reply.write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), Path(sys.argv[2]))
