"""Whole tuning jobs: a short budget against a long one, trials per second, time over budget, and slowdowns.

A model is given as NAME.onnx, with its inputs in NAME.npz beside it. Every job starts from an empty log and code cache.
"""

import itertools
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import closing
from functools import partial
from pathlib import Path

from method import Result, Results, options, print_conditions
from tables import print_table
from tuning_cases import convolution, product, timed_in_turns

import tilewright
from tilewright.base.text import show_seconds
from tilewright.bench.rounds import Spread
from tilewright.compiler.arguments import budget_seconds
from tilewright.interop import archives
from tilewright.tuner.events import Event, PhaseStarted

MODELS = [Path(f".build/models/{name}.onnx") for name in ("minilm", "mobilenet_v2")]
SMALL_MODELS = [*MODELS, *(Path(f".build/models/{name}.onnx") for name in ("dcgan", "lstm", "minilm_int8"))]
KERNELS = {"product": partial(product, 128, 384, 1408), "convolution": partial(convolution, 28, 192, 448, 1)}


def tune(model: Path, log: Path, threads: int, budget: str, *flags: str) -> Result:
    """The command's report, and its wall time."""
    log.parent.mkdir(parents=True, exist_ok=True)
    for stale in ("", "-wal", "-shm"):
        Path(f"{log}{stale}").unlink(missing_ok=True)
    command = [sys.executable, "-m", "tilewright", "tune", model, "--inputs", model.with_suffix(".npz"), "--db", log]
    command += ["--threads", str(threads), "--budget", budget, "--json", *flags]
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
        start = time.perf_counter()
        process = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | {"TILEWRIGHT_CACHE": cache})
        wall = time.perf_counter() - start
    if process.returncode:
        raise tilewright.TilewrightError(f"tuning ended with status {process.returncode}")
    report = json.loads(process.stdout)
    return {"wall": wall, "confirmed": any(each["confirmed"] for each in report["results"])} | {
        name: report[name] for name in ("budget", "trials", "stopped", "busy")
    }


def compare(model: Path, threads: int, logs: dict[str, Path], given: Namespace) -> Result:
    """Seconds per run in each round. The untuned model is compiled twice, which shows the noise."""
    inputs = archives.read(model.with_suffix(".npz"))
    build = partial(tilewright.compile, model, inputs=inputs, threads=threads)
    models = {name: build(records="ignore") for name in ("untuned", "again")}
    models |= {name: build(db=log) for name, log in logs.items()}
    return timed_in_turns({name: partial(each.run, inputs) for name, each in models.items()}, given)


def budgets(results: Results, given: Namespace) -> None:
    rows = []
    for model in given.models:
        stem, threads = f"budgets-{model.stem}-{given.threads[-1]}", given.threads[-1]
        plans = {"short": (given.short,), "long": (given.long, "--no-early-stop")}
        logs = {name: given.results / f"{stem}-{name}-{plan[0]}.db" for name, plan in plans.items()}
        jobs = [results.obtain(log.stem, partial(tune, model, log, threads, *plans[n])) for n, log in logs.items()]
        name = f"{stem}-{given.short}-{given.long}"
        if all(jobs) and (times := results.obtain(name, partial(compare, model, threads, logs, given))):
            pairs = ("short", "untuned"), ("long", "untuned"), ("short", "long"), ("again", "untuned")
            spent = [f"{job['trials']} in {job['wall']:.0f} s" for job in jobs]
            rows.append([model.stem, threads, *spent, *(Spread.of_speed(times[a], times[b]) for a, b in pairs)])
    speeds = f"{given.short} over untuned", f"{given.long} over untuned", f"{given.short} over {given.long}", "noise"
    print_table(["model", "threads", f"trials, {given.short}", f"trials, {given.long}", *speeds], rows)


def count_trials(name: str, budget: str) -> Result:
    """Those that were compiled, checked and timed. Duplicates do not count."""
    events: list[Event] = []
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ["TILEWRIGHT_CACHE"] = folder
        log = Path(folder, "tuning.db")
        report = tilewright.tune(
            KERNELS[name](), db=log, budget=budget, threads=1, early_stop=False, progress=events.append
        )
        with closing(sqlite3.connect(log)) as connection:
            [(timed,)] = connection.execute("SELECT count(*) FROM trials WHERE status = 'ok' AND message = ''")
    phases = {event.phase: event.elapsed for event in events if isinstance(event, PhaseStarted)}
    if "confirming" not in phases:
        raise tilewright.TilewrightError(report.notes[-1])
    seconds = phases["confirming"] - phases["searching"]
    return {"kernel": report.results[0].before, "trials": timed, "searching": seconds}


def throughput(results: Results, given: Namespace) -> None:
    rows = []
    for name in KERNELS:
        if found := results.obtain(f"throughput-{name}-{given.brief}", partial(count_trials, name, given.brief)):
            rate = f"{found['trials'] / found['searching']:.1f}"
            rows.append([name, show_seconds(found["kernel"]), found["trials"], rate])
    print_table(["kernel", "time on one thread", "trials", "trials per second"], rows)


def overrun(results: Results, given: Namespace) -> None:
    rows = []
    for model, budget in itertools.product(given.models, given.budgets):
        log = given.results / "overrun.db"
        run = partial(tune, model, log, given.threads[-1], budget, "--no-early-stop")
        if job := results.obtain(f"overrun-{model.stem}-{budget}", run):
            over = f"{job['wall'] - budget_seconds(budget):+.1f} s"
            rows.append([model.stem, budget, f"{job['wall']:.1f} s", over, "yes" if job["confirmed"] else "no"])
    print_table(["model", "budget", "wall time", "over the budget", "plan confirmed"], rows)


def short_job(model: Path, threads: int, seed: int, given: Namespace) -> Result:
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        log = Path(folder, "tuning.db")
        job = tune(model, log, threads, given.brief, "--seed", str(seed))
        return job | compare(model, threads, {"tuned": log}, given)


def slowdowns(results: Results, given: Namespace) -> None:
    """The noise of a model is the largest gap that any of its jobs saw between two runs of the untuned code."""
    cases = itertools.islice(itertools.cycle(itertools.product(given.threads, given.small_models)), given.jobs)
    jobs: dict[tuple[str, int], list[Result]] = {}
    for seed, (threads, model) in enumerate(cases):
        name = f"short-{seed}-{model.stem}-{threads}-{given.brief}"
        if job := results.obtain(name, partial(short_job, model, threads, seed, given)):
            jobs.setdefault((model.stem, threads), []).append(job)
    rows, slower = [], 0
    for case, own in jobs.items():
        speeds = [Spread.of_speed(job["tuned"], job["untuned"]).median for job in own]
        noise = max(_noise(job) for job in own)
        slower += sum(speed < 1 - noise for speed in speeds)
        rows.append([*case, ", ".join(f"{speed:.3f}x" for speed in speeds), f"{noise:.1%}"])
    print_table(["model", "threads", "tuned over untuned", "noise"], rows)
    done = [job for own in jobs.values() for job in own]
    print(f"Tuned was slower than untuned beyond the noise in {slower} of {len(done)} jobs.", end=" ")
    print(f"{sum(job['confirmed'] for job in done)} confirmed a plan.", end=" ")
    print(f"The most over the budget: {max((job['wall'] - job['budget'] for job in done), default=0):+.1f} s.\n")
    print_conditions(done)


def _noise(job: Result) -> float:
    return statistics.median(abs(a / b - 1) for a, b in zip(job["again"], job["untuned"], strict=True))


ROWS = {row.__name__: row for row in (throughput, overrun, slowdowns, budgets)}


def main() -> None:
    parser = options(__doc__, threads=[1, 2], seconds=0.1)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="which to measure")
    parser.add_argument("--models", nargs="+", type=Path, default=MODELS, help="for budgets and overrun")
    parser.add_argument("--short", default="1m", help="for budgets")
    parser.add_argument("--long", default="10m", help="for budgets, with no early stop")
    parser.add_argument("--budgets", nargs="+", default=["5s", "20s"], help="for overrun")
    parser.add_argument("--small-models", nargs="+", type=Path, default=SMALL_MODELS, help="for slowdowns")
    parser.add_argument("--jobs", type=int, default=20, help="for slowdowns")
    parser.add_argument("--brief", default="8s", help="each job's budget, for throughput and slowdowns")
    parser.set_defaults(results=Path(".build/results/tuning"))
    given = parser.parse_args()
    results = Results(given)
    for name in given.rows:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as cache:
            os.environ["TILEWRIGHT_CACHE"] = cache
            ROWS[name](results, given)
    results.finish()


if __name__ == "__main__":
    main()
