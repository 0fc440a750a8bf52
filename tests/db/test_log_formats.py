"""Released formats, and the way from one to the next."""

import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sample_log import contents, exported, fill, sql

from tilewright import TuningLog
from tilewright.db import export_file, formats, migrations, schema
from tilewright.db.check import check
from tilewright.db.database import open_database
from tilewright.db.errors import LogError
from tilewright.db.exchange import import_log
from tilewright.db.prune import prune
from tilewright.db.upgrade import upgrade

pytest_plugins = ["real_logs"]

KEPT = Path(__file__).with_name("formats")
SCRIPTS = Path(migrations.__file__).parent
NEXT = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "next", {last!r}
changes = ("trials",)
def upgrade():
    op.add_column("trials", sa.Column("joules", sa.Double))
    op.execute({statement!r})
"""


def differences_from_the_schema(db):
    with open_database(db) as database, database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": formats.VERSION_TABLE})
        return compare_metadata(context, schema.metadata)


def version(db):
    return sql(db, f"SELECT version_num FROM {formats.VERSION_TABLE}")[0][0]


def test_the_migrations_give_the_schema(any_log):
    fill(any_log)
    assert differences_from_the_schema(any_log) == []
    scripts = ScriptDirectory(str(SCRIPTS)).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == formats.REVISIONS


@pytest.mark.parametrize("revision", formats.REVISIONS)
def test_a_real_log_of_each_format_is_upgraded_and_written(revision, tmp_path):
    db = shutil.copy(KEPT / f"log-{revision}.db", tmp_path)
    assert upgrade(db).before == revision
    assert (differences_from_the_schema(db), check(db)) == ([], [])
    [(speedups,)] = sql(db, "SELECT count(speedup) FROM v_best")
    fill(db)
    assert sql(db, "SELECT count(speedup) FROM v_best") == [(speedups + 1,)] != [(1,)]


@pytest.mark.parametrize("number", range(1, export_file.VERSION + 1))
def test_a_real_export_of_each_format_is_imported(any_log, number):
    file = KEPT / f"export-{number}.jsonl"
    assert import_log(any_log, file)["trials"] == file.read_text().count('"type":"trial"') > 0
    assert check(any_log) == []
    if number == export_file.VERSION:
        assert exported(any_log) == file.read_text()


def test_whole_numbers_may_have_a_point_as_pandas_writes_them(tmp_path):
    text = (KEPT / "export-1.jsonl").read_text()
    (tmp_path / "floats.jsonl").write_text(re.sub(r'("(?:version|threads|codegen)":\d+)', r"\1.0", text))
    assert exported(tmp_path / "floats.jsonl") == exported(KEPT / "export-1.jsonl")


@contextmanager
def next_release(folder, statement="UPDATE trials SET joules = 1"):
    """Tilewright as it will be, with one more migration."""
    folder.mkdir()
    (folder / "next.py").write_text(NEXT.format(last=formats.REVISIONS[-1], statement=statement))

    def config(**arguments):
        made = Config(**arguments)
        made.set_main_option("path_separator", "os")
        made.set_main_option("version_locations", f"{SCRIPTS / 'versions'}:{folder}")
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "Config", config)
        patch.setattr(formats, "REVISIONS", (*formats.REVISIONS, "next"))
        yield


def test_a_writer_migrates_a_file_after_a_backup_and_a_reader_does_not(tmp_path):
    db = tmp_path / "logs" / "log.db"
    fill(db)
    now, rows = formats.REVISIONS[-1], exported(db)
    Path(f"{db}.format-{now}.bak").write_text("an earlier backup")
    before = contents(db.parent)
    with next_release(tmp_path / "next"):
        assert (exported(db), check(db)) == (rows, [])
        assert list(TuningLog(db).sql("SELECT joules FROM trials")) == [(1,), (1,)]
        assert contents(db.parent) == before
        fill(db)
    assert sql(db, "SELECT joules FROM trials ORDER BY id") == [(1,), (1,), (None,), (None,)]
    assert set(contents(db.parent)) - set(before) == {f"log.db.format-{now}-2.bak"}
    assert exported(f"{db}.format-{now}-2.bak") == rows


def test_upgrade_migrates_and_a_server_waits_for_it(any_log, tmp_path):
    db, now = any_log, formats.REVISIONS[-1]
    fill(db)
    with next_release(tmp_path / "next"):
        if "://" in db:
            with pytest.raises(LogError, match="db upgrade"):
                fill(db)
        done = upgrade(db)
        assert (done.before, done.after, done.backup is None) == (now, "next", "://" in db)
        assert upgrade(db).before == "next"
        fill(db)
    assert sql(db, "SELECT count(*) FROM v_trials") == [(4,)]


def test_a_migration_that_fails_changes_nothing(any_log, tmp_path):
    fill(any_log)
    with next_release(tmp_path / "next", "SELECT * FROM nothing_here"), pytest.raises(LogError, match="nothing_here"):
        upgrade(any_log)
    assert (version(any_log), differences_from_the_schema(any_log)) == (formats.REVISIONS[-1], [])
    assert sql(any_log, "SELECT count(*) FROM v_trials") == [(2,)]


def test_a_newer_log_is_refused_untouched(any_log):
    fill(any_log)
    sql(any_log, f"UPDATE {formats.VERSION_TABLE} SET version_num = '999'")
    for use in (fill, exported, prune, upgrade, check, lambda db: import_log(db, KEPT / "export-1.jsonl")):
        with pytest.raises(LogError, match="newer release"):
            use(any_log)
    assert (version(any_log), sql(any_log, "SELECT count(*) FROM trials")) == ("999", [(2,)])


def test_without_the_driver_the_remedy_is_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(LogError, match=r"\.\[postgres\]"):
        exported("postgresql:///log")
