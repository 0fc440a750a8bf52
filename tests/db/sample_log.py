"""Made-up rows, and ways to put them into a log and to look at one."""

import io
import sqlite3
from contextlib import closing
from dataclasses import replace

from tilewright.db.exchange import export_log
from tilewright.db.location import Location
from tilewright.db.rows import KernelPattern, KernelRow, ModelRow, Plan, PlannedKernel, Setting, TargetRow, Trial
from tilewright.db.writer import open_job

PATTERN = KernelPattern("product", (8, 64), (0,))
KERNEL = KernelRow("k", "family", (8,), PATTERN, "matmul 8x64", "kernel(...)", 1024, 4096)
HERE = Setting("cpu-key", 2, 1)
FAST = Trial('{"tile":4}', "ok", 0.5, 0.25, (0.5, 0.6), (2.0, 2.1), {"rows": "4"}, 0.3, features="abc")
CRASH = Trial('{"tile":5}', "crashed", message="SIGSEGV")
ENTRY = PlannedKernel("k", PATTERN, FAST.schedule, 3, 2.0, 1.0)
PLAN = Plan({"x": (8, 64)}, False, {"site": "direct"}, (ENTRY,), (2.0,), (1.0,))


def job(db, setting=HERE, model="net", structure="graph"):
    target = TargetRow(setting.target, setting.target.removesuffix("-key"), "{}")
    where = {"threads": setting.threads, "codegen": setting.codegen}
    return open_job(Location.of(db), ModelRow(structure, model), target, **where, budget=1.0, options={})


def fill(db, setting=HERE, model="net", structure="graph", kernel="k", trial=FAST, verdict="confirmed"):
    """One job: a crash, then a record, and a plan that uses it."""
    with job(db, setting, model, structure) as log:
        log.add_kernels([replace(KERNEL, key=kernel)])
        log.add_trial(kernel, CRASH, is_record=False)
        log.add_trial(kernel, trial, is_record=True, loops="for i: ...")
        plan = replace(PLAN, kernels=(replace(ENTRY, key=kernel, schedule=trial.schedule),))
        log.add_plan(plan, {(kernel, trial.schedule): verdict})


def exported(db, **options):
    export_log(db, text := io.StringIO(), **options)
    return text.getvalue()


def sql(db, statement):
    """Through the database's own driver."""
    if Location.of(db).is_server:
        import psycopg  # noqa: PLC0415 - the writers' processes start faster without it

        connection = psycopg.connect(db)
    else:
        connection = sqlite3.connect(db)
    with closing(connection), connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
