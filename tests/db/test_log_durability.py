import ctypes
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx_models import floats, parse
from real_logs import SERVERS
from sample_log import FAST, HERE, KERNEL, contents, fill, job

import tilewright
from tilewright.db.check import check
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
    "new_log", ["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in SERVERS)], indirect=True
)
def test_a_hundred_kills_leave_every_acknowledged_trial(any_log):
    outcome = play("kills", any_log)
    assert outcome["statuses"] == [signal.SIGKILL] * 100
    assert len(outcome["acknowledged"]) > 50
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
    assert explained.count("confirmed in the model") == 2, explained
