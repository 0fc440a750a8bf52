import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from tuning_patient import Patient

from tilewright.base.errors import TilewrightError
from tilewright.tuner.measure.worker import Worker, WorkerError

PATIENCE = 120


def test_a_worker_keeps_its_state_until_it_fails_and_then_starts_afresh():
    with closing(Worker(Patient, 10)) as worker:
        assert [worker.call(PATIENCE, Patient.add, n) for n in (1, 2)] == [11, 13]
        with pytest.raises(TilewrightError, match="try: less"):
            worker.call(PATIENCE, Patient.refuse)
        assert worker.call(PATIENCE, Patient.add, 1) == 14
        for method, timeout, status in [(Patient.crash, PATIENCE, "crashed"), (Patient.hang, 0.1, "timeout")]:
            process = worker.call(PATIENCE, Patient.process)
            with pytest.raises(WorkerError) as caught:
                worker.call(timeout, method)
            assert caught.value.status == status
            with pytest.raises(ProcessLookupError):
                os.kill(process, 0)
            assert worker.call(PATIENCE, Patient.add, 1) == 11


UNGUARDED = """
import sys
sys.path.insert(0, sys.argv[1])
from tuning_patient import Patient
from tilewright.tuner.measure.worker import Worker
Worker(Patient, 0).call(600, Patient.hang_with_open, sys.argv[2])
"""


def test_a_script_needs_no_main_guard_and_its_hung_worker_dies_with_it(tmp_path):
    script, pipe = tmp_path / "script.py", tmp_path / "pipe"
    script.write_text(UNGUARDED)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    def wait_for(expected):
        """An empty read means that no process has the pipe open."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                if os.read(reader, 1) == expected:
                    return True
            except BlockingIOError:
                pass
            time.sleep(0.02)
        return False

    with subprocess.Popen([sys.executable, script, Path(__file__).parent, pipe]) as parent:
        started = wait_for(b"!")
        parent.kill()
    assert started
    assert wait_for(b"")
    os.close(reader)
