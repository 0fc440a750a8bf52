"""What the first release wrote opens whole. It ran `formats/release/job.toml`, and then exported its log."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from real_logs import SERVERS
from sample_log import contents, exported, sql

import tilewright
from tilewright.batch.job import read_job
from tilewright.db import formats, migrations
from tilewright.db.database import Database
from tilewright.db.location import Location
from tilewright.db.log import open_log
from tilewright.db.rows import Setting
from tilewright.db.schema import metadata
from tilewright.db.upgrade import upgrade

pytest_plugins = ["real_logs"]

RELEASE = Path(__file__).with_name("formats") / "release"
ENTRIES = [json.loads(line) for line in (RELEASE / "export.jsonl").read_text().splitlines()][1:-1]
PLANS = [entry for entry in ENTRIES if entry["type"] == "plan"]


def assert_whole(db):
    """Every field of every row, what queries make of them, and what `compile` reads."""
    entries = [json.loads(line) for line in exported(db).splitlines()][1:-1]
    for old in ENTRIES:
        assert any(old.items() <= new.items() for new in entries), old
    assert len(entries) == len(ENTRIES)
    log = tilewright.TuningLog(db)
    assert log.check() == []
    assert [(row.precision, row.shapes, row.gain) for row in log.tunings()] == [
        ("bf16", "x=64x48", "no gain"),
        ("bf16", "x=8x48", "no gain"),
        ("f32", "x=24x48", "1.02x"),
    ]
    assert "1.02x faster (95% interval 1.014x to 1.023x)" in log.jobs()[-1].account.sentence  # As that release said.
    assert list(log.sql("SELECT outcome FROM v_jobs ORDER BY id")) == [("gain",), ("no gain",)]
    with open_log(db) as reader:
        for old in PLANS:
            plans = reader.plans(old["model"][0], Setting(old["target"], old["threads"], old["codegen"]))
            assert old["choices"] in [plan.choices for plan in plans if plan.kernels and plan.choices]


@pytest.mark.parametrize("name", ["log.db", "export.jsonl"])
def test_a_file_that_cannot_be_written_is_read_whole(name, tmp_path, monkeypatch):
    db = shutil.copy(RELEASE / name, tmp_path)
    monkeypatch.setattr("os.access", lambda _, mode: mode != os.W_OK)
    assert_whole(db)
    assert contents(tmp_path) == {name: (RELEASE / name).read_bytes()}


def test_an_upgrade_keeps_the_log_whole(tmp_path):
    db = shutil.copy(RELEASE / "log.db", tmp_path)
    assert upgrade(db).before == "1"
    assert_whole(db)


@pytest.mark.parametrize("new_log", SERVERS, indirect=True)
def test_a_server_is_read_whole_before_its_upgrade_and_after(any_log, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "REVISIONS", ("1",))
    monkeypatch.setattr(migrations.views, "create", lambda _: None)
    with (
        closing(Database(Location.of(shutil.copy(RELEASE / "log.db", tmp_path)), writable=False)) as file,
        closing(Database(Location.of(any_log), writable=True)) as server,
        file.reading() as source,
        server.transaction() as connection,
    ):
        migrations.upgrade(connection)
        for table in metadata.sorted_tables:
            for row in source.rows(f"SELECT * FROM {table.name}"):
                connection.execute(table.insert().values({**row}))
    monkeypatch.undo()
    assert_whole(any_log)
    assert sql(any_log, f"SELECT * FROM {formats.VERSION_TABLE}") == [("1",)]
    upgrade(any_log)
    assert_whole(any_log)


def test_the_job_file_means_what_it_did():
    job = read_job(RELEASE / "job.toml")
    assert (job.budget, job.db) == (600, str(RELEASE / "log.db"))
    assert (job.search.trials, job.search.seed, job.search.strategy, job.search.early_stop) == (4, 3, "random", False)
    assert [(item.threads, item.precision, item.weight, item.load().sizes) for item in job.items] == [
        (1, "f32", 2, [{"x": (24, 48)}]),
        (1, "bf16", 1, [{"x": (8, 48)}, {"x": (64, 48)}]),
    ]
    assert job.items[0].load().model.structure == PLANS[0]["model"][0]
