import ctypes
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import onnx
import pytest
from onnx_models import floats, parse
from real_logs import SERVERS
from sample_log import FAST, HERE, KERNEL, contents, fill, job, sql

import tilewright
from tilewright.db import mounts, sqlite_file
from tilewright.db.check import check
from tilewright.db.database import Database
from tilewright.db.location import Location
from tilewright.db.log import open_log

pytest_plugins = ["real_logs"]

HERE_ON_DISK = Path(__file__).parent


def play(*arguments):
    done = subprocess.run([sys.executable, HERE_ON_DISK / "log_writers.py", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def stored(db):
    assert check(db) == []
    with open_log(db) as log:
        return [trial.schedule for trial in log.trials("k", HERE)]


def test_eight_writers_at_once_meet_no_error_and_lose_no_trial(any_log):
    outcome = play("crowd", any_log)
    assert outcome["statuses"] == [0] * 8
    assert len(outcome["acknowledged"]) == 120
    assert sorted(stored(any_log)) == sorted(outcome["acknowledged"])


@pytest.mark.parametrize(
    ("new_log", "count"),
    [("sqlite", 30), *(pytest.param(name, 100, marks=pytest.mark.slow) for name in ("sqlite", *SERVERS))],
    indirect=["new_log"],
)
def test_kills_leave_every_acknowledged_trial(any_log, count):
    outcome = play("kills", any_log, str(count))
    assert outcome["statuses"] == [signal.SIGKILL] * count
    assert len(outcome["acknowledged"]) > count / 3
    assert set(outcome["acknowledged"]) <= set(stored(any_log))


def test_a_full_disk_leaves_every_acknowledged_trial(tmp_path):
    db = tmp_path / "log.db"
    fill(db, kernel="other")
    outcome = play("no_space", db, "700000")
    assert "cannot write" in outcome["error"] and "space" in outcome["error"]
    assert stored(db) == outcome["read"] == outcome["acknowledged"] != []
    fill(db)
    assert stored(db)[-1] == FAST.schedule


def obey_permissions():
    """Root does too, once it starts a program without CAP_DAC_OVERRIDE."""
    pr_capbset_drop, cap_dac_override = 24, 1
    ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


def run_without_writing(folder, script, *arguments):
    for path in folder.iterdir():
        path.chmod(0o444)
    folder.chmod(0o555)
    before, guard = contents(folder), f"import os, sys; assert not os.access({str(folder)!r}, os.W_OK)\n"
    try:
        command = [sys.executable, "-c", guard + script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=obey_permissions)
    finally:
        folder.chmod(0o755)
    assert done.returncode == 0, done.stderr
    assert contents(folder) == before
    return done.stdout


READER = """
from tilewright.db.log import open_log
with open_log(sys.argv[1]) as log:
    print(*[record.schedule for record in log.records(["product"])], "sqlalchemy" in sys.modules)
"""


@pytest.mark.parametrize("side_files", [(), ("-wal",), ("-wal", "-shm")])
def test_a_log_in_a_read_only_folder_is_read(tmp_path, side_files):
    """With side files, it is what a killed writer leaves: the record is in them alone."""
    db, folder = tmp_path / "log.db", tmp_path / "image"
    folder.mkdir()
    with job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", FAST, is_record=True)
        if side_files:
            subprocess.run(["cp", db, *(f"{db}{suffix}" for suffix in side_files), folder], check=True)
    if not side_files:
        shutil.copy(db, folder)
    assert run_without_writing(folder, READER, folder / db.name) == f"{FAST.schedule} False\n"


@pytest.mark.parametrize("writes_during_the_copy", [False, True])
def test_a_reader_who_may_not_write_sees_one_moment(tmp_path, monkeypatch, writes_during_the_copy):
    def write_all(value):
        sql(db, f"UPDATE trials SET message = '{value}'")

    def racing(path, options, *more):
        connection = reader(path, options, *more)
        if "immutable" in options and rivals:
            connection.execute("SELECT message FROM trials LIMIT 1").fetchall()  # Now it holds some old pages.
            write_all(rivals.pop())
        return connection

    db, reader, rivals = tmp_path / "log.db", sqlite_file._reader, ["during"] * writes_during_the_copy
    with job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trials([("k", FAST, None)] * 500)
    write_all("before")
    monkeypatch.setattr("os.access", lambda *_: False)
    monkeypatch.setattr(sqlite_file, "_reader", racing)
    trials = tilewright.TuningLog(db).sql("SELECT message FROM trials").rows
    first = next(trials)
    assert set(contents(tmp_path)) == {"log.db"}
    write_all("later!")
    assert {first, *trials} == {("during" if writes_during_the_copy else "before",)}


@pytest.fixture
def over_nfs(tmp_path, monkeypatch):
    """A function after which the folder `my home` counts as mounted from a server."""

    def mount():
        (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nnas:/a {tmp_path}/my\\040home nfs4 rw 0 0\n")
        monkeypatch.setattr(mounts, "MOUNTS", tmp_path / "mounts")

    return mount


def test_a_log_that_is_written_over_a_network_gives_up_its_wal_for_good(tmp_path, over_nfs, monkeypatch):
    shared, local = tmp_path / "my home" / "log.db", tmp_path / "my" / "log.db"
    fill(shared)
    over_nfs()
    for db in (shared, local):
        fill(db)
    monkeypatch.undo()
    fill(shared)
    assert [sql(db, "PRAGMA journal_mode") for db in (shared, local)] == [[("delete",)], [("wal",)]]
    assert run_without_writing(shared.parent, READER, shared) == f"{FAST.schedule} False\n"


def test_without_a_wal_a_writer_waits_for_a_slow_reader(tmp_path, over_nfs, monkeypatch):
    over_nfs()
    monkeypatch.setattr(sqlite_file, "_WRITE_WAIT_SECONDS", 0.001)
    fill(db := tmp_path / "my home" / "log.db")
    with ThreadPoolExecutor() as pool:
        trials = tilewright.TuningLog(db).trials()
        writing = pool.submit(fill, db)
        assert not wait([writing], timeout=0.2).done
        assert len(list(trials)) == 2
        writing.result()
    assert len(stored(db)) == 4


@pytest.mark.parametrize("new_log", SERVERS, indirect=True)
def test_a_writer_waits_its_turn_beyond_the_servers_limit_on_statements(any_log):
    fill(any_log)
    with ThreadPoolExecutor() as pool, closing(Database(Location.of(any_log), writable=True)) as importer:
        with importer.transaction():
            writing = pool.submit(fill, f"{any_log}%20-cstatement_timeout%3D300")
            assert not wait([writing], timeout=0.6).done
        writing.result()
    assert len(stored(any_log)) == 4


COMPILER = """
import tilewright
for db in sys.argv[2:]:
    print(tilewright.compile(sys.argv[1], db=db, threads=1, records="require").explain())
"""


def test_a_log_and_an_export_in_a_read_only_folder_serve_compile(tmp_path):
    proto = parse("net (float[8, 48] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=floats(48, 64))
    onnx.save(proto, model := tmp_path / "net.onnx")
    tilewright.tune(model, db=(db := tmp_path / "log.db"), budget="5m", trials=1, threads=1)
    tilewright.TuningLog(db).export(best := tmp_path / "best.jsonl", best=True, model=model)
    explained = run_without_writing(tmp_path, COMPILER, model, db, best)
    assert explained.count("1 kernel: 1 tuned") == 2, explained
