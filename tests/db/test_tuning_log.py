import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from tilewright.db import migrations, schema
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location
from tilewright.db.log import open_log
from tilewright.db.rows import KernelRow, ModelRow, Outline, Plan, PlannedKernel, Setting, TargetRow, Trial
from tilewright.db.writer import open_job
from tilewright.errors import TilewrightError

OUTLINE = Outline("product", (8, 64), (0,))
KERNEL = KernelRow("k", "family", (8,), OUTLINE, "matmul 8x64", "kernel(...)", 1024, 4096)
HERE = Setting("cpu-key", 2, 1)
FAST = Trial('{"tile":4}', "ok", 0.5, 0.25, (0.5, 0.6), (2.0, 2.1), {"rows": "4"}, 0.3)
PLAN = Plan(
    {"x": (8, 64)}, False, {"site": "direct"}, (PlannedKernel("k", OUTLINE, "{}", 3, 2.0, 1.0),), (2.0,), (1.0,)
)


def job(db, setting=HERE, model="net"):
    target = TargetRow(setting.target, setting.target.removesuffix("-key"), "{}")
    where = {"threads": setting.threads, "codegen": setting.codegen}
    return open_job(Location.of(db), ModelRow("graph", model), target, **where, budget=1.0, options={})


def fill(db, setting=HERE, model="net"):
    with job(db, setting, model) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", FAST, is_record=True)
        log.add_plan(PLAN, {})


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def db(tmp_path):
    return tmp_path / "log.db"


def test_what_is_written_is_read_back(db):
    crash = Trial('{"tile":5}', "crashed", message="SIGSEGV")
    fill(db)
    with job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", crash, is_record=False)
    with open_log(db) as log:
        assert log.trials("k", HERE) == [FAST, crash]
        assert log.plans("graph", HERE) == [PLAN]
        [record], [best] = log.records(["product"]), log.best()
    assert (record.schedule, record.setting, record.outline) == (FAST.schedule, HERE, OUTLINE)
    assert (best.speedup, best.trials, best.target, best.description) == (4, 2, "cpu", "matmul 8x64")
    assert sql(db, "PRAGMA journal_mode") == [("wal",)]


def test_a_failure_cannot_have_a_time(db):
    with pytest.raises(LogError), job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", Trial("{}", "timeout", 1e10, 1e10), is_record=True)
    assert sql(db, "SELECT count(*) FROM records") == [(0,)]
    assert sql(db, "SELECT status FROM jobs") == [("failed",)]


@pytest.mark.parametrize("other", [Setting("other-key", 2, 1), Setting("cpu-key", 1, 1), Setting("cpu-key", 2, 0)])
def test_settings_are_kept_apart(db, other):
    fill(db, other)
    with open_log(db) as log:
        assert log.trials("k", HERE) == log.plans("graph", HERE) == []
        assert log.planned_settings("graph") == [other] == [record.setting for record in log.records(["product"])]


def test_the_record_is_the_latest_winner_and_not_the_lowest_time(db):
    fill(db)
    with job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", Trial("lucky", "ok", 0.01, 0.3), is_record=False)
        log.add_trial("k", Trial("winner", "ok", 0.9, 0.2), is_record=True)
        log.add_plan(PLAN, {("k", FAST.schedule): "rejected"})
        assert [(best.schedule, best.verdict) for best in log.best()] == [("winner", "unconfirmed")]
        log.add_plan(PLAN, {("k", "winner"): "confirmed"})
        assert [best.verdict for best in log.best()] == ["confirmed"]


def test_only_the_newest_plan_of_each_size_counts(db):
    newer, larger = Plan(PLAN.shapes, False, {}, (), (1.0,), (1.0,)), Plan({"x": (9, 64)}, False, {}, (), (), ())
    fill(db)
    with job(db, model="renamed") as log:
        log.add_plan(larger, {})
        log.add_plan(newer, {})
        assert log.plans("graph", HERE) == [newer, larger]


def test_best_filters(db):
    fill(db)
    fill(db, Setting("other-key", 1, 1), model="'; DROP TABLE trials; --\udcff")
    filters = [{}, {"model": "net"}, {"model": "graph"}, {"model": "no"}, {"target": "cpu"}, {"threads": 1}]
    with open_log(db) as log:
        assert [len(log.best(**chosen)) for chosen in filters] == [2, 2, 2, 0, 1, 1]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE trials SET samples = '[', relative = 'fast'",
        "UPDATE trials SET relative = 0, point = '[]'",
        "UPDATE kernels SET extents = '[1e999]'",
        "UPDATE plans SET shapes = '7'",
        "UPDATE plans SET choices = CAST(x'ff00' AS TEXT)",
    ],
)
def test_damaged_rows_are_passed_over(db, damage):
    fill(db)
    sql(db, damage)
    with open_log(db) as log:
        assert not (log.trials("k", HERE) and log.records(["product"]) and log.plans("graph", HERE) and log.best())


@pytest.mark.parametrize("name", ["a b.db", "50%25?mode=ro#x.db", "журнал 'q\".db", "new/folder/x.db", "\udcff.db"])
def test_odd_characters_in_a_path(tmp_path, name):
    fill(str(tmp_path / name))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    with open_log(tmp_path / name) as log:
        assert len(log.best()) == 1


def test_where_a_log_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_DB", raising=False)
    assert Location.of(None) == Location(tmp_path / "tilewright" / "tuning.db", named=False)
    monkeypatch.setenv("TILEWRIGHT_DB", "team.db")
    assert Location.of(None) == Location(tmp_path / "team.db", named=False)
    assert Location.of("sqlite:///x.db") == Location.of(f"sqlite:///{tmp_path}/x.db") == Location.of(Path("x.db"))


@pytest.mark.parametrize("where", ["", ":memory:", "sqlite://", "a\0b", 7, "nosuch://ann:secret@/log?password=secret"])
def test_a_bad_address_is_refused_without_its_password(where):
    with pytest.raises(TilewrightError) as caught:
        fill(where)
    assert "secret" not in str(caught.value)


def test_a_reader_creates_nothing(db):
    with pytest.raises(MissingLogError, match="no tuning log"), open_log(db):
        pass
    assert contents(db.parent) == {}
    db.touch()
    with pytest.raises(MissingLogError, match="empty"), open_log(db):
        pass
    assert contents(db.parent) == {db.name: b""}
    fill(db)
    before = contents(db.parent)
    with open_log(db) as log:
        log.best()
    assert contents(db.parent) == before


def test_a_log_in_a_read_only_folder_is_read(db):
    fill(db)
    db.chmod(0o444)
    db.parent.chmod(0o555)
    try:
        with open_log(db) as log:
            assert len(log.best()) == 1
    finally:
        db.parent.chmod(0o755)


def newer_log(db):
    fill(db)
    sql(db, f"UPDATE {schema.VERSION_TABLE} SET version_num = '999'")


def truncated_log(db):
    fill(db)
    os.truncate(db, 5000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda db: db.write_text("x"), "not a tuning log"),
        (lambda db: db.write_text("notes\n" * 1000), "not a tuning log"),
        (lambda db: sql(db, "CREATE TABLE trials (id)"), "not a tuning log"),
        (lambda db: (sql(db, "PRAGMA journal_mode = WAL"), sql(db, "CREATE TABLE t (id)")), "not a tuning log"),
        (newer_log, "newer release"),
        (truncated_log, "malformed"),
    ],
)
def test_other_files_are_refused_untouched(db, make, message):
    make(db)
    before = contents(db.parent)
    with pytest.raises(LogError, match=message), open_log(db):
        pass
    with pytest.raises(LogError, match=message):
        fill(db)
    assert contents(db.parent) == before


def test_a_folder_and_a_path_through_a_file_are_refused(db):
    db.touch()
    for where in (db.parent, db / "log.db"):
        with pytest.raises(LogError):
            fill(where)


def test_the_migrations_give_the_schema(db):
    fill(db)
    engine = create_engine(f"sqlite:///{db}")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))
    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == schema.REVISIONS


WRITER = """
import os, signal, sys
sys.path.insert(0, sys.argv[1])
from test_tuning_log import KERNEL, Trial, job
for writer in range(6):
    if os.fork() == 0:
        with job(sys.argv[2]) as log:
            log.add_kernels([KERNEL])
            for n in range(20):
                log.add_trial("k", Trial(f"[{writer}, {n}]", "ok", 1.0, 1.0), is_record=True)
            os.kill(os.getpid(), signal.SIGKILL)
print([os.wait()[1] for _ in range(6)])
"""


def test_writers_that_start_together_and_are_killed_lose_nothing(db):
    done = subprocess.run([sys.executable, "-c", WRITER, Path(__file__).parent, db], capture_output=True, text=True)
    assert json.loads(done.stdout) == [signal.SIGKILL] * 6, done.stderr
    with open_log(db) as log:
        assert len({trial.schedule for trial in log.trials("k", HERE)}) == 120
    assert sql(db, "PRAGMA integrity_check") == [("ok",)]
