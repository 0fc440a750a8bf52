import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.tuner.cluster import turns

HOLDER = """
import sys
from tilewright.tuner.cluster.turns import machine_turn
with machine_turn():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_turns_never_overlap(monkeypatch):
    monkeypatch.setattr(turns, "STALE_SECONDS", 600)
    marks = []

    def take(_):
        with turns.machine_turn():
            marks.append("in")
            time.sleep(0.01)
            marks.append("out")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(take, range(12)))
    assert marks == ["in", "out"] * 12


@pytest.mark.parametrize(("fate", "patience"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 0.2)])
def test_a_dead_or_frozen_holder_loses_its_turn(monkeypatch, fate, patience):
    monkeypatch.setattr(turns, "STALE_SECONDS", patience)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        os.kill(holder.pid, fate)
        with turns.machine_turn():
            holder.kill()
    assert holder.returncode == -signal.SIGKILL
