"""Measures one engine on one model: its start-up, its memory and the time of a run."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from tilewright.bench.engines import BenchCase, Engine, Values
from tilewright.bench.process import Process, Session, peak_memory

LEAST_RUNS = 5
WARM_UP_SHARE = 0.1  # Of the timed span: enough for clocks, caches and thread pools to settle.


@dataclass(frozen=True)
class Probe:
    """Start-up runs from before the engine's import to the first result. The peak is net of imports."""

    import_seconds: float
    import_bytes: int
    startup_seconds: float
    peak_bytes: int
    outputs: Values


def probe(engine: Engine, workload: BenchCase) -> Probe:
    """Start up in a fresh process."""
    with closing(Process(engine)) as process:
        return start(process, workload)


def start(process: Process, workload: BenchCase) -> Probe:
    """Load a model in place of the last. Start-up and memory mean something only for a process's first."""
    seconds, peak, outputs = process.ask(_start, workload)
    startup = process.import_seconds + seconds
    return Probe(process.import_seconds, process.import_bytes, startup, peak - process.import_bytes, outputs)


def _start(session: Session, workload: BenchCase) -> tuple[float, int, Values]:
    begun = time.perf_counter()
    session.workload, session.run = workload, session.engine.open(workload)
    session.run(workload.inputs)
    seconds = time.perf_counter() - begun
    outputs = session.run(workload.inputs)  # An engine may plan memory in its first run, and allocate in the second.
    session.engine.settle(session.run, workload)
    return seconds, peak_memory(), dict(outputs)


def run_seconds(session: Session, seconds: float) -> float:
    return median_seconds(partial(session.run, session.workload.inputs), seconds)


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    return statistics.median(warm_runs(run, seconds))


def warm_runs(run: Callable[[], object], seconds: float) -> list[float]:
    """Warm up, then time at least `LEAST_RUNS` runs and at least `seconds`."""
    _timed_runs(run, 1, seconds * WARM_UP_SHARE)
    return _timed_runs(run, LEAST_RUNS, seconds)


def _timed_runs(run: Callable[[], object], count: int, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < count or time.perf_counter() < deadline:
        begun = time.perf_counter()
        run()
        times.append(time.perf_counter() - begun)
    return times
