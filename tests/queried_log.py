"""A small log whose every figure is known, written the way that jobs write."""

from contextlib import closing, suppress
from datetime import datetime

from sqlalchemy import update

from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.db import schema
from tilewright.db.database import Database
from tilewright.db.location import Location
from tilewright.db.rows import KernelPattern, KernelRow, ModelRow, Plan, PlannedKernel, TargetRow, Trial
from tilewright.db.writer import open_job

CONV, MATMUL, WIDE = "abcd01" + "0" * 18, "abcd02" + "0" * 18, "ef0123" + "0" * 18
DESCRIPTIONS = {
    CONV: "conv 3x3 s1 64->64 56x56 +bias +relu",
    MATMUL: "matmul 128 64->64 +bias",
    WIDE: "matmul 128 64->640",
}
# A formula, Rich's markup, a terminal's escape sequence, SQL's quote, and the wildcards of LIKE.
AWKWARD = "=cmd|' /c calc'!A0 [bold]x[/red] \x1b[2J\r\n100%_\"; --"
VISION, TEXT = ModelRow("1234aa" + "0" * 18, "vision"), ModelRow("1234bb" + "0" * 18, AWKWARD)
X86, ARM = (
    TargetRow(target.key, target.name, target.to_json())
    for target in (
        Target("x86_64", frozenset({"sse4.2"}), "Acme", 1024, 4096),
        Target("aarch64", frozenset({"neon"}), "Acme", 1024, 4096),
    )
)

# Job n runs at noon on March n. A kernel has its default's time in ms, then each trial's relative time or its failure.
_JOBS = [
    (VISION, X86, 1, {CONV: (8, [1, "crashed", 0.5, 0.75]), MATMUL: (2, [1, "wrong"])}),
    (VISION, X86, 1, {CONV: (8, [0.25]), MATMUL: (2, [2])}),
    (VISION, ARM, 1, {CONV: (6, [1]), MATMUL: (1, [1])}),
    (TEXT, X86, 2, {MATMUL: (1, [1]), WIDE: (10, [1, 0.5, "error"])}),  # This one is interrupted.
]
TRIALS = 14


def schedule(relative):
    return Schedule((("i0", round(100 * relative)),), 0, 1, ()).to_json()


def loops(relative):
    return "\n".join([f"for i0 in tiles of {relative}:", *(f"  acc{n} = x[i0 + {n}]" for n in range(12))])


def write_sample(db):
    bests = {}
    for model, target, threads, work in _JOBS:
        job = open_job(Location.of(db), model, target, threads=threads, codegen=1, budget=60, options={})
        with suppress(KeyboardInterrupt), job as log:
            best = bests.setdefault((target, threads), {})
            _search(log, work, best)
            if model is TEXT:
                raise KeyboardInterrupt
            _confirm(log, work, best)
    with closing(Database(Location.of(db), writable=True)) as database, database.transaction() as connection:
        for number in range(1, len(_JOBS) + 1):
            noon = {"created_at": datetime(2025, 3, number, 12)}
            connection.execute(update(schema.jobs).where(schema.jobs.c.id == number), noon)
            for table in (schema.trials, schema.plans):
                connection.execute(update(table).where(table.c.job_id == number), noon)
    return db


def _pattern(key):
    return KernelPattern(key, (1,), ())


def _search(log, work, best):
    log.add_kernels(KernelRow(k, k, (), _pattern(k), DESCRIPTIONS[k], f"kernel({k[:6]})", 1e6, 1e3) for k in work)
    for key, (default, outcomes) in work.items():
        for outcome in outcomes:
            if isinstance(outcome, str):
                log.add_trial(key, Trial(schedule(9), outcome, message=AWKWARD), is_record=False)
                continue
            won = outcome < best.get(key, 2)
            trial = Trial(schedule(outcome), "ok", default * outcome / 1e3, outcome, predicted=0.9)
            log.add_trial(key, trial, is_record=won, loops=loops(outcome))
            best[key] = outcome if won else best[key]


def _confirm(log, work, best):
    """Each kernel is launched twice."""
    kernels = [
        PlannedKernel(key, _pattern(key), schedule(best[key]), 2, 2 * default / 1e3, 2 * default * best[key] / 1e3)
        for key, (default, _) in work.items()
    ]
    times = (sum(kernel.before for kernel in kernels),), (sum(kernel.after for kernel in kernels),)
    plan = Plan({"x": (1, 3)}, False, {}, tuple(kernels), *times)
    log.add_plan(plan, {(kernel.key, kernel.schedule): "confirmed" for kernel in kernels})
