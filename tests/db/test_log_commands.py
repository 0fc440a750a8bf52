"""The commands that move a log, on what a real job wrote."""

import json
import shutil
from pathlib import Path

import pytest
from real_logs import PASSWORD
from sample_log import sql

from tilewright.cli.app import main

pytest_plugins = ["real_logs"]

KEPT = Path(__file__).with_name("formats")


@pytest.fixture
def db_command(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as end:
            main(["db", *map(str, arguments)])
        printed = capsys.readouterr()
        assert (end.value.code or 0) == status, printed.err
        assert PASSWORD not in printed.out + printed.err
        return printed.err if status == 2 else printed.out

    return run


def test_a_log_is_imported_pruned_checked_and_exported(db_command, any_log, tmp_path):
    source, best, db = shutil.copy(KEPT / "export-1.jsonl", tmp_path), tmp_path / "best.jsonl", ("--db", any_log)
    assert "Imported" in db_command("import", source, *db)
    assert "Nothing is new" in db_command("import", source, *db)
    assert "already has format" in db_command("upgrade", *db)
    counts = json.loads(db_command("export", best, "--best", "--model", "net", "--json", *db))
    assert counts["trials"] == counts["records"] == len(json.loads(db_command("best", "--json", "--db", best))) > 0
    assert "Would remove" in db_command("prune", "--dry-run", *db)
    assert json.loads(db_command("prune", "--json", *db))["trials"] > 0
    assert db_command("export", "-", "--best", *db) == best.read_text()
    assert "sound" in db_command("check", *db)
    sql(any_log, """UPDATE trials SET schedule = '{"format": "rm -rf"}'""")
    assert "schedule that cannot be read" in db_command("check", *db, status=1)
    assert "no model" in db_command("export", best, "--model", "other", *db, status=2)


def test_mistaken_files_are_refused_and_no_log_is_made(db_command, tmp_path, default_log):
    (tmp_path / "empty").touch()
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "model.onnx").write_bytes(bytes(range(256)) * 4)
    for source in (*tmp_path.iterdir(), tmp_path, tmp_path / "missing"):
        assert str(source) in db_command("import", source, status=2)
    for command in (["prune"], ["check"], ["upgrade"], ["export", tmp_path / "x.jsonl"]):
        assert "no tuning log" in db_command(*command, status=2)
    assert not default_log.exists()
