"""A SQLite log of a million trials: a model's lookup, each query command, and the memory of export and import.

One short real job gives the log a real model. Copies of its rows, and of its shortest trial, make up the rest: 200
models of 50 kernels, on two CPUs. Everything is measured in fresh processes, with the file in the page cache.
"""

import argparse
import json
import shlex
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import onnx
from tables import print_machine, print_table

import tilewright
from tilewright.base.text import show_bytes, show_seconds

MODELS, KERNELS_EACH, KERNELS, OUTLINES, JOBS = 200, 50, 5000, 100, 2000
FIRST = 1000  # The copies' ids start here, after those of the real job.

# Job j tunes model j mod 200, on one of two CPUs. A model shares half of its kernels with the next one.
_KERNEL_OF = f"{FIRST} + (({{model}} - {FIRST}) * {KERNELS // MODELS} + {{number}} % {KERNELS_EACH}) % {KERNELS}"
_DIGEST = "lower(hex(randomblob(16)))"
COPIES = f"""
INSERT INTO targets SELECT 2, 'avx2-0123456789ab', 'avx2', description FROM targets;
INSERT INTO models SELECT {FIRST} + n, {_DIGEST}, 'model-' || n FROM numbers WHERE n < {MODELS};
INSERT INTO kernels SELECT {FIRST} + n, {_DIGEST}, family, hints, 'outline-' || (n / {KERNELS // OUTLINES}), extents,
    free, iif(n % 2, 'conv 3x3 s1 ' || n || '->64 56x56 +bias +relu', 'matmul ' || n || 'x64x64'), text, flops, bytes
    FROM numbers, (SELECT * FROM kernels LIMIT 1) WHERE n < {KERNELS};
INSERT INTO model_kernels SELECT m.id, {_KERNEL_OF.format(model="m.id", number="n")}, '/layer/' || n
    FROM models m, numbers WHERE m.id >= {FIRST} AND n < {KERNELS_EACH};
INSERT INTO jobs SELECT {FIRST} + n, {_DIGEST}, datetime('now', (n - {JOBS}) || ' hours') || '.000000',
    {FIRST} + n % {MODELS}, 1 + n / {MODELS} % 2, threads, codegen, budget, options, status, finished_at,
    cpu, host, path
    FROM numbers, (SELECT * FROM jobs LIMIT 1) WHERE n < {JOBS};
INSERT INTO trials SELECT NULL, {_DIGEST}, j.created_at, j.id, {_KERNEL_OF.format(model="j.model_id", number="n")},
    j.target_id, j.threads, j.codegen, schedule, point, iif(n % 97 = 96, 'crashed', 'ok'),
    iif(n % 97 = 96, NULL, seconds * (1 + n % 7)), iif(n % 97 = 96, NULL, 1 - n % 11 / 20.0), 0.9,
    samples, rival_samples, message, features
    FROM real_trial CROSS JOIN jobs j CROSS JOIN numbers WHERE j.id >= {FIRST} AND n < {{each}};
INSERT INTO plans SELECT j.id, {_DIGEST}, j.created_at, j.id, j.model_id, j.target_id, j.threads, j.codegen,
    shapes, symbolic, choices, before_samples, after_samples, before_seconds, after_seconds, speedup_low, speedup_high,
    error, weights, accuracy
    FROM jobs j, (SELECT * FROM plans LIMIT 1) WHERE j.id >= {FIRST};
INSERT INTO plan_kernels SELECT p.id, kernel_id, (SELECT schedule FROM real_trial), 1, 0.002, 0.001, 'tuned', 1.9, 2.1
    FROM plans p JOIN model_kernels USING (model_id) WHERE p.id >= {FIRST};
INSERT INTO records SELECT kernel_id, target_id, threads, codegen, max(id), 'confirmed', ''
    FROM trials WHERE job_id >= {FIRST} AND status = 'ok' GROUP BY kernel_id, target_id, threads, codegen;
"""

LOOKUP = """
import json, sys, time, numpy, tilewright
marks = [time.perf_counter()]
from tilewright.db.log import open_log
from tilewright.db.rows import Setting
marks.append(time.perf_counter())
db, structure, *setting = json.loads(sys.argv[1])
with open_log(db) as log:
    assert log.plans(structure, Setting(*setting))[0].kernels and log.planned_settings(structure)
marks.append(time.perf_counter())
with open_log(db) as log:
    assert log.records([f"outline-{n}" for n in range(10)])
marks.append(time.perf_counter())
print(json.dumps([end - start for start, end in zip(marks, marks[1:])]))
"""
LOOKUP_STEPS = (
    "import the reader, once, with the compiler",
    "open the log, read a model's plan",
    "open the log, read ten outlines' records",
)

# A child's own `ru_maxrss` starts from its parent's.
WITH_PEAK = """
import atexit, sys
from tilewright.cli.app import main
atexit.register(lambda: print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line)))
main(sys.argv[1:])
"""


def tune_a_model(model: Path, db: Path) -> None:
    graph = "net (float[64, 96] x) => (float[64, 96] y) { a = MatMul(x, w)  b = Relu(a)  y = Softmax(b) }"
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}')
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((96, 96), np.float32), "w"))
    onnx.save(proto, model)
    tilewright.tune(model, db=db, budget=40, trials=6, threads=1)


def grow(seed: Path, db: Path, trials: int) -> Path:
    with closing(sqlite3.connect(seed)) as source, closing(sqlite3.connect(db, isolation_level=None)) as log:
        source.backup(log)
        indexes = log.execute("SELECT name, sql FROM sqlite_master WHERE name LIKE 'ix_trials%'").fetchall()
        log.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000;
            CREATE TEMP TABLE numbers (n INTEGER PRIMARY KEY);
            INSERT INTO numbers WITH r(n) AS (SELECT 0 UNION SELECT n + 1 FROM r WHERE n < {KERNELS}) SELECT n FROM r;
            CREATE TEMP TABLE real_trial AS SELECT * FROM trials WHERE status = 'ok'
                ORDER BY length(schedule || point || samples || rival_samples) LIMIT 1;
            {"".join(f"DROP INDEX {name};" for name, _ in indexes)}
            {COPIES.format(each=max(1, trials // JOBS))}
            {"".join(f"{create};" for _, create in indexes)}
            PRAGMA journal_mode = WAL;""")
    return db


def run(*arguments: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed: {done.stderr}")
    return time.perf_counter() - start, done.stdout


def print_lookup(db: Path, repeats: int) -> None:
    log = tilewright.TuningLog(db)
    [job] = log.jobs(job=FIRST)
    wanted = json.dumps([str(db), job.structure, job.target, job.threads, job.codegen])
    runs = [json.loads(run("-c", LOOKUP, wanted)[1]) for _ in range(repeats)]
    medians = [statistics.median(step) for step in zip(*runs, strict=True)]
    rows = [(step, show_seconds(seconds)) for step, seconds in zip(LOOKUP_STEPS, medians, strict=True)]
    total = ("both reads", show_seconds(sum(medians[1:])))
    print_table(["Lookup in a fresh process", "Median"], [*rows, total])


def print_queries(db: Path, model: Path, repeats: int) -> None:
    commands = [
        *(["best"], ["best", "--model", "model-7"], ["trials"], ["trials", "--model", "model-7"]),
        *(["trials", "--status", "crashed", "--kind", "conv"], ["models"], ["jobs"], ["targets"], ["stats"]),
        *(["stats", "--since", "30d"], ["show", "matmul 8x64x64"], ["coverage", model.name, "--threads", "1"]),
        ["diff", str(FIRST), str(FIRST + MODELS)],
        ["sql", "SELECT kind, avg(speedup) FROM v_best GROUP BY kind"],
        ["report", "--model", "model-7", "-o", "report.html"],
        ["export", "best.jsonl", "--best", "--model", "model-7"],
    ]
    rows = []
    for command in commands:
        seconds = statistics.median(run("-m", "tilewright", "db", *command, "--db", db)[0] for _ in range(repeats))
        rows.append((f"`db {shlex.join(command)}`", show_seconds(seconds)))
    print_table(["Command, with the interpreter's start", "Median"], rows)


def exchange(db: Path, trials: int) -> list[object]:
    file, copy = db.with_suffix(".jsonl"), db.with_suffix(".copy.db")
    row: list[object] = [f"{trials:,}"]
    for command in (["export", file, "--db", db], ["import", file, "--db", copy]):
        seconds, output = run("-c", WITH_PEAK, "db", *command)
        row += [show_seconds(seconds), show_bytes(1024 * int(output.split()[-1]))]
    return [*row, show_bytes(file.stat().st_size)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--exchanged", type=int, nargs="*", default=[20_000, 200_000], help="sizes to export")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine("sqlalchemy")
    with tempfile.TemporaryDirectory() as name, chdir(name):
        model, seed = Path(name, "net.onnx"), Path(name, "seed.db")
        tune_a_model(model, seed)
        logs = {size: grow(seed, Path(name, f"{size}.db"), size) for size in {options.trials, *options.exchanged}}
        db = logs[options.trials]
        print(f"{options.trials:,} trials, {show_bytes(db.stat().st_size)}, SQLite {sqlite3.sqlite_version}.\n")
        print_lookup(db, options.repeats)
        print_queries(db, model, options.repeats)
        headers = ["Trials", "Export", "Its peak memory", "Import", "Its peak memory", "File"]
        print_table(headers, (exchange(logs[size], size) for size in options.exchanged))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    main()
