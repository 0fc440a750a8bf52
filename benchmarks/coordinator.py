"""What a trial costs the job that coordinates a cluster, and so how many workers it can feed.

A real worker first shows how long it takes for a trial. Then come many SIMULATED ones: Dask's real workers under a real
scheduler, which sleep that long and make up an outcome. The search, the log and every message are real.
"""

import argparse
import asyncio
import hashlib
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import distributed
import psutil
from tables import print_table

import tilewright
from tilewright.compiler.runtime.host import resolve_target
from tilewright.interop import archives
from tilewright.tuner.cluster import station
from tilewright.tuner.cluster.connection import connect
from tilewright.tuner.cluster.roster import ANNOUNCEMENT, announce
from tilewright.tuner.cluster.worker import DASK_CONFIGURATION
from tilewright.tuner.events import PhaseStarted, TrialFinished
from tilewright.tuner.measure.race import RaceResult


def simulated_time(schedule, default) -> float:
    """Over the default's. About one schedule in ten is faster."""
    return 1.0 if schedule == default else random.Random(schedule.to_json()).lognormvariate(0.13, 0.1)


async def simulate(address: str, count: int, trial_seconds: float) -> None:
    """The whole model is still compiled and timed for real, by one of these workers."""

    def measure(hire, order, seconds):
        outcomes, best = [], simulated_time(order.incumbent, order.default)
        for schedule in order.schedules:
            own = simulated_time(schedule, order.default)
            won, code = own < 0.99 * best or own == best == 1, hashlib.sha256(repr(schedule).encode()).hexdigest()[:16]
            samples = [(order.seconds * relative,) * (16 if won else 3) for relative in (own, best, 1)]
            outcomes.append(RaceResult(*samples[:2], samples[2] if won else (), won, code=code))
            best = own if won else best
        time.sleep(trial_seconds * len(outcomes))
        return outcomes

    station.measure = measure
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set(DASK_CONFIGURATION)
    for _ in range(count):
        told, resources = announce(resolve_target())
        options = {"nthreads": 1, "memory_limit": 0, "startup_information": {ANNOUNCEMENT: lambda _, told=told: told}}
        await distributed.Worker(
            address, host="127.0.0.1", dashboard_address="127.0.0.1:0", resources=resources, **options
        )
    await asyncio.Event().wait()


@contextmanager
def running(*command: object) -> Iterator[psutil.Process]:
    with subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def run(given: argparse.Namespace, folder: Path, count: int, trial_seconds: float | None) -> dict[str, float]:
    """Seconds for each trial of the search: on the clock, and of the coordinator's and the scheduler's CPU."""
    found, log = folder / f"{count}-{trial_seconds}.json", folder / f"{count}-{trial_seconds}.db"
    flags = "--host", "127.0.0.1", "--port", 0, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with running("-m", "distributed.cli.dask_scheduler", *flags, "--scheduler-file", found) as scheduler:
        while not (found.exists() and found.read_text().endswith("}")):
            time.sleep(0.1)
        address = json.loads(found.read_text())["address"]
        real = "-m", "tilewright", "worker", "--scheduler", address, "--host", "127.0.0.1"
        simulated = __file__, "--simulate", address, count, trial_seconds
        with running(*(real if trial_seconds is None else simulated)) as workers:
            with connect(address) as connection:
                while sum(pool.workers for pool in connection.targets()) < count:
                    if workers.status() == psutil.STATUS_ZOMBIE:
                        sys.exit("The workers ended before they joined.")
                    time.sleep(0.2)
            return search(given, address, log, scheduler)


def search(given: argparse.Namespace, address: str, log: Path, scheduler: psutil.Process) -> dict[str, float]:
    marks: list[tuple[float, ...]] = []

    def mark(event) -> None:
        if isinstance(event, PhaseStarted) and event.phase == "searching":
            marks.append((time.monotonic(), time.process_time(), sum(scheduler.cpu_times()[:2]), 0))
        if isinstance(event, TrialFinished) and time.monotonic() - marks[0][0] > given.seconds:
            marks.append((time.monotonic(), time.process_time(), sum(scheduler.cpu_times()[:2]), event.number))
            raise KeyboardInterrupt

    inputs = archives.read(given.model.with_suffix(".npz"))
    with suppress(KeyboardInterrupt):
        tilewright.tune(
            given.model, cluster=address, db=log, inputs=inputs, threads=1, budget="1h", early_stop=False, progress=mark
        )
    if len(marks) < 2:
        sys.exit("The search ended early. Take a larger model.")
    *seconds, trials = (end - start for start, end in zip(*marks, strict=True))
    return {"trials": trials} | {n: s / trials for n, s in zip(("clock", "job", "scheduler"), seconds, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", default=Path(".build/models/minilm.onnx"), help="With NAME.npz.")
    parser.add_argument("--workers", type=int, nargs="+", default=[16, 64], help="Counts of simulated workers.")
    parser.add_argument("--seconds", type=float, default=15, help="Of each search.")
    parser.add_argument("--simulate", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.simulate:
        return asyncio.run(simulate(given.simulate[0], int(given.simulate[1]), float(given.simulate[2])))
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ["TILEWRIGHT_CACHE"] = str(Path(folder, "cache"))  # No trial is to find its code compiled.
        real = run(given, Path(folder), 1, None)
        trial = real["clock"] - real["job"] - real["scheduler"]  # A lone worker waits while those two compute.
        runs = [(1, "real", real), *((n, "simulated", run(given, Path(folder), n, trial)) for n in given.workers)]
    print(f"{given.model.stem}, one thread. A real worker takes {1e3 * trial:.0f} ms for a trial.\n")
    rows = []
    for count, kind, each in runs:
        costs = [f"{1e3 * each[name]:.2f}" for name in ("job", "scheduler")]
        busy, fed = trial / each["clock"], trial / max(each["job"], each["scheduler"])
        rows.append([f"{count} {kind}", f"{1 / each['clock']:.0f}", *costs, f"{busy:.1f}", f"{fed:.0f}"])
    costs = "Coordinator's CPU, ms per trial", "Scheduler's CPU, ms per trial"
    print_table(["Workers", "Trials per second", *costs, "Workers kept busy", "Workers that this cost allows"], rows)


if __name__ == "__main__":
    main()
