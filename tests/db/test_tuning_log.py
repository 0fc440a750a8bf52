import os
import traceback
from dataclasses import replace
from pathlib import Path

import pytest
from real_logs import PASSWORD, SERVERS
from sample_log import CRASH, FAST, HERE, KERNEL, PATTERN, PLAN, contents, exported, fill, job, sql

from tilewright.base.errors import TilewrightError
from tilewright.db import formats
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.exchange import import_log
from tilewright.db.location import Location
from tilewright.db.log import open_log
from tilewright.db.rows import Plan, Record, Setting, Trial

pytest_plugins = ["real_logs"]


@pytest.fixture
def db(tmp_path):
    return tmp_path / "log.db"


def test_what_is_written_is_read_back(any_log):
    fill(any_log)
    with open_log(any_log) as log:
        assert log.trials("k", HERE) == [CRASH, FAST]
        assert log.plans("graph", HERE) == [PLAN]
        record = Record("k", PATTERN, HERE, FAST.schedule, FAST.relative, "confirmed", FAST.point)
        assert log.records(["product", *map(str, range(1200))]) == [record]
        assert log.training_samples(replace(HERE, threads=8), 5) == [(FAST.features, FAST.relative)]
    assert PASSWORD not in exported(any_log)


def test_a_file_is_in_wal_mode(db):
    fill(db)
    assert sql(db, "PRAGMA journal_mode") == [("wal",)]


def test_a_failure_cannot_have_a_time(any_log):
    with pytest.raises(LogError), job(any_log) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", Trial("{}", "timeout", 1e10, 1e10), is_record=True)
    assert sql(any_log, "SELECT count(*) FROM records") == [(0,)]
    assert sql(any_log, "SELECT status FROM jobs") == [("failed",)]


def test_odd_names_stay_text(any_log, tmp_path):
    odd = "'; DROP TABLE trials; -- :x %s \\ \0\udcff模型"
    shown = odd.replace("\0", "\\x00").replace("\udcff", "\\udcff")
    plan = replace(PLAN, shapes={odd: (1,)}, choices={odd: odd})
    with job(any_log, model=odd + "".join(map(chr, range(0x4E00, 0x6000)))) as log:
        log.add_kernels([replace(KERNEL, description=odd, text=odd)])
        log.add_trial("k", replace(CRASH, message=odd), is_record=False)
        log.add_plan(plan, {})
    (file := tmp_path / "log.jsonl").write_text(exported(any_log))
    assert not any(import_log(any_log, file).values())
    assert sql(any_log, "SELECT name FROM models")[0][0].startswith(shown)
    for where in (any_log, file):
        with open_log(where) as log:
            assert (log.plans("graph", HERE), log.trials("k", HERE)[0].message) == ([plan], shown)


@pytest.mark.parametrize("other", [Setting("other-key", 2, 1), Setting("cpu-key", 1, 1), Setting("cpu-key", 2, 0)])
def test_settings_are_kept_apart(any_log, other):
    fill(any_log, other)
    with open_log(any_log) as log:
        assert log.trials("k", HERE) == log.plans("graph", HERE) == []
        assert log.planned_settings("graph") == [other] == [record.setting for record in log.records(["product"])]


def test_the_record_is_the_latest_winner_and_not_the_lowest_time(any_log):
    fill(any_log)
    with job(any_log) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", Trial("lucky", "ok", 0.01, 0.3), is_record=False)
        log.add_trial("k", Trial("winner", "ok", 0.9, 0.2), is_record=True)
        log.add_plan(PLAN, {("k", FAST.schedule): "rejected"})
        assert [(best.schedule, best.verdict) for best in log.records(["product"])] == [("winner", "unconfirmed")]
        log.add_plan(PLAN, {("k", "winner"): "confirmed"})
        assert [best.verdict for best in log.records(["product"])] == ["confirmed"]


def test_only_the_newest_plan_of_each_size_counts(any_log):
    newer, larger = Plan(PLAN.shapes, False, {}, (), (1.0,), (1.0,)), Plan({"x": (9, 64)}, False, {}, (), (), ())
    fill(any_log)
    with job(any_log, model="renamed") as log:
        log.add_plan(larger, {})
        log.add_plan(newer, {})
        assert log.plans("graph", HERE) == [newer, larger]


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
        assert not (log.trials("k", HERE)[1:] and log.records(["product"]) and log.plans("graph", HERE))


@pytest.mark.parametrize("name", ["a b.db", "50%25?mode=ro#x.db", "журнал 'q\".db", "new/folder/x.db", "\udcff.db"])
def test_odd_characters_in_a_path(tmp_path, name):
    fill(str(tmp_path / name))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    with open_log(tmp_path / name) as log:
        assert len(log.records(["product"])) == 1


def test_where_a_log_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_DB", raising=False)
    assert Location.of(None) == Location(tmp_path / "tilewright" / "tuning.db", named=False)
    monkeypatch.setenv("TILEWRIGHT_DB", "team.db")
    assert Location.of(None) == Location(tmp_path / "team.db", named=False)
    assert Location.of("sqlite:///x.db") == Location.of(f"sqlite:///{tmp_path}/x.db") == Location.of(Path("x.db"))


@pytest.mark.parametrize("where", ["", ":memory:", "sqlite://", "a\0b", 7])
def test_an_address_that_names_no_file_is_refused(where):
    with pytest.raises(TilewrightError):
        fill(where)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:secret@/log?host={socket}",
        " POSTGRES+psycopg2://ann@/log?host={socket}&password=secret",
        "postgresql://ann:my@secret@/log?host={socket}",
        "postgresql://ann:secret/secret?secret@/log?host={socket}",
        "postgresql://ann:secret%zz@/log?host={socket}",
        "postgresql://ann:secret\udcff@/log?host={socket}",
        "postgresql://ann:secret/log?host={socket}",
        "postgresql:///log?host={socket}&password=my@secret",
        "postgresql:///log?host={socket}&password=my&secret",
        "postgresql:///log&password=secret?host={socket}",
        "postgresql:/ann:secret@/log",
        "nosuch://ann:secret@/log?password=secret",
        "dbname=log password=secret",
    ],
)
def test_a_password_is_never_shown_or_stored(url, tmp_path, monkeypatch):
    """No server has its socket in that folder."""
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LogError, match=r"cannot connect|no valid") as caught:
        fill(url.format(socket=tmp_path))
    assert "secret" not in "".join(traceback.format_exception(caught.value))
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_is_reached_by_any_spelling_and_again_after_a_break(server, new_server_log):
    url = new_server_log()
    with pytest.raises(MissingLogError, match="empty") as caught, open_log(url):
        pass
    assert PASSWORD not in f"{caught.value} {Location.of(url)!r}"
    with job(url.replace(f"{server}:", "postgres:")) as log:
        others = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
        assert (True,) in sql(url, f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}")
        log.add_kernels([KERNEL])
    assert KERNEL.text in exported(url.replace(f"{server}:", "postgresql+psycopg:"))


def test_a_database_with_other_tables_is_refused(any_log):
    sql(any_log, "CREATE TABLE customers (id INTEGER)")
    with pytest.raises(LogError, match="not a tuning log"):
        fill(any_log)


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
        log.records(["product"])
    assert contents(db.parent) == before


def newer_log(db):
    fill(db)
    sql(db, f"UPDATE {formats.VERSION_TABLE} SET version_num = '999'")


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
