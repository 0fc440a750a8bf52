"""Jobs that lose their network, their scheduler or a worker. They wait out real time-outs. Namespaces need root."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import onnx
from cluster_rigs import PATIENCE, TILEWRIGHT, Network, Rig, wait_until
from onnx_models import floats, parse

import tilewright
from tilewright.tuner.events import TrialFinished

TRIALS = 60
MODEL = parse("net (float[96, 96] x) => (float[96, 160] y) { y = MatMul(x, w) }", w=floats(96, 160))


def test_a_partition_costs_no_trial_and_its_worker_comes_back(tmp_path, default_log):
    assert Network.is_available(), "this test needs root, and unshare, nsenter and ip"
    onnx.save(MODEL, tmp_path / "net.onnx")
    progress = tmp_path / "progress"

    def logged():
        with closing(sqlite3.connect(default_log)) as log:
            return log.execute("SELECT count(*), count(DISTINCT schedule) FROM trials").fetchone()

    with Network(hosts=3) as network, Rig(tmp_path, network=network) as rig, progress.open("w") as errors:
        holder = rig.worker(host=1)  # Alone at first, so it gets the model.
        rig.wait_for_workers(1)
        command = [*TILEWRIGHT, "tune", tmp_path / "net.onnx", "--cluster", rig.address, *rig.flags, "--json"]
        command += ["--trials", TRIALS, "--threads", 1, "--budget", 900, "--no-early-stop"]
        with subprocess.Popen(network.on(0, command), stdout=subprocess.PIPE, stderr=errors) as job:
            try:
                wait_until(lambda: "searching" in progress.read_text() and logged()[0], "a trial")
                network.cut(1)
                rig.worker(host=2)
                report = json.loads(job.communicate(timeout=2 * PATIENCE)[0])
            finally:
                job.kill()
        network.heal(1)
        wait_until(lambda: holder.log.read_text().count("joined") > 1, "the worker come back")
    assert (report["trials"], report["failures"], report["results"][0]["confirmed"]) == (TRIALS, 0, True)
    assert logged() == (TRIALS, TRIALS)
    assert "has left" in progress.read_text()


def test_a_job_and_its_worker_outlast_a_restart_of_the_scheduler(tmp_path):
    def restart(event):
        if isinstance(event, TrialFinished) and event.number == 2:
            rig.scheduler.kill()
            rig.scheduler.wait()
            rig.start_scheduler(port=rig.address.rpartition(":")[2])

    with Rig(tmp_path) as rig:
        rig.worker()
        options = {"trials": 12, "threads": 1, "budget": 900, "early_stop": False}
        report = tilewright.tune(MODEL, cluster=rig.cluster, progress=restart, **options)
    assert (report.trials, report.failures, report.notes, report.results[0].confirmed) == (12, 0, (), True)


HANGING = """
import os, sys, time
from tilewright.cli.app import main
from tilewright.tuner.cluster import station
if not os.path.exists("hung"):
    station.OVERDUE_SECONDS, station.longest_seconds = 0, lambda order: 0
    station.WorkerPool.measure = lambda *_: (open("hung", "w").close(), time.sleep(3600))
main()
"""


def test_a_worker_whose_errand_hangs_starts_afresh(tmp_path):
    with Rig(tmp_path) as rig:
        worker = rig.worker(program=[sys.executable, "-c", HANGING])
        report = tilewright.tune(MODEL, cluster=rig.cluster, trials=2, threads=1, budget=900, early_stop=False)
        worker.terminate()
        assert worker.wait() == 0
    assert (report.trials, report.failures, report.results[0].confirmed) == (2, 0, True)
    assert "has hung" in worker.log.read_text()
