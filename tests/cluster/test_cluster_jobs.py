"""Jobs on a real scheduler and real workers, over TLS on loopback."""

import dataclasses
import json
import signal
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import pytest
from cluster_rigs import Rig, certificates, wait_until
from onnx_models import floats, parse

import tilewright
from tilewright.cli.app import main
from tilewright.compiler.backend import jit
from tilewright.compiler.runtime import host
from tilewright.tuner.cluster import connection, parcel, roster
from tilewright.tuner.events import Notice, TrialFinished
from tilewright.tuner.report import FleetInterrupted

pytestmark = pytest.mark.skipif(len(host.runnable_targets()) < 2, reason="this CPU has only one instruction set")

WIDE, NARROW = host.runnable_targets()[0], host.runnable_targets()[-1]
WEIGHTS = floats(48, 64)
JOB = {"budget": 900, "threads": 1, "early_stop": False}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("cluster"), tls=True) as rig:
        for target in (WIDE, NARROW):
            rig.worker(target.name)
        rig.wait_for_workers(2)
        yield rig


@pytest.fixture
def model(tmp_path):
    (tmp_path / "data").mkdir()
    net = parse("net (float[24, 48] x) => (float[24, 64] y) { y = MatMul(x, w) }", w=WEIGHTS)
    onnx.save(net, tmp_path / "net.onnx", save_as_external_data=True, location="data/weights")
    return tmp_path / "net.onnx"


def query(db, statement):
    with closing(sqlite3.connect(db)) as log:
        return log.execute(statement).fetchall()


def count_distinct_trials(db):
    [(count, distinct)] = query(db, "SELECT count(*), count(DISTINCT kernel_id || target_id || schedule) FROM trials")
    assert count == distinct
    return count


def test_a_job_tunes_every_target_without_running_any_of_their_code(rig, model, default_log, monkeypatch, capsys):
    with monkeypatch.context() as foreign, pytest.raises(SystemExit, match="0"):
        foreign.setattr(parcel, "PIECE_BYTES", 5000)
        foreign.setattr(host, "_flags", frozenset)
        foreign.setattr(roster, "runnable_targets", tuple)
        foreign.setattr(jit, "llvm", None)
        options = ["--target", "all", "--trials", "6", "--threads", "1", "--budget", "900", "--json"]
        main(["tune", str(model), "--cluster", rig.address, *rig.flags, *options])
    printed = json.loads(capsys.readouterr().out)
    found = {each["target_key"]: (each["trials"], each["results"][0]["confirmed"]) for each in printed["reports"]}
    assert (found, printed["errors"]) == ({WIDE.key: (6, True), NARROW.key: (6, True)}, {})
    assert count_distinct_trials(default_log) == 12
    x = floats(24, 48, seed=1)
    for target in (WIDE, NARROW):
        compiled = tilewright.compile(model, target=target.name, threads=1, records="require")
        np.testing.assert_allclose(compiled.run({"x": x})["y"], x @ WEIGHTS, atol=1e-4)


def test_a_job_outlasts_a_frozen_and_a_killed_worker_and_takes_up_a_new_one(rig, model, default_log, monkeypatch):
    """The first worker holds the model when it freezes. When the second is killed, the first is back."""
    monkeypatch.setattr(connection, "SILENT_POLLS", 6)
    first, notices = rig.workers[1], []

    def sabotage(event):
        if isinstance(event, Notice):
            notices.append(event.text)
        if isinstance(event, TrialFinished) and event.number == 2:
            first.send_signal(signal.SIGSTOP)
            rig.worker(NARROW.name)
        if isinstance(event, TrialFinished) and event.number == 12:
            wait_until(lambda: "Remove worker" in rig.scheduler.log.read_text(), "the frozen worker struck off")
            first.send_signal(signal.SIGCONT)
            wait_until(lambda: first.log.read_text().count("joined") > 1, "the worker come back")
            rig.workers[-1].kill()

    try:
        report = tilewright.tune(model, cluster=rig.cluster, target=NARROW.key, trials=20, progress=sabotage, **JOB)
    finally:
        first.send_signal(signal.SIGCONT)
    assert (report.trials, report.failures, report.notes, report.results[0].confirmed) == (20, 0, (), True)
    assert count_distinct_trials(default_log) == 20
    assert all(any(change in notice for notice in notices) for change in ("has left", "has joined"))


def test_ctrl_c_ends_every_target_and_keeps_the_trials(rig, model, default_log):
    def press(event):
        if isinstance(event, TrialFinished):
            raise KeyboardInterrupt

    keys = ["avx2-000000000000", WIDE.key, NARROW.key]  # The first has no worker, and holds up no other.
    with pytest.raises(FleetInterrupted) as caught:
        tilewright.tune_targets(model, cluster=rig.cluster, targets=keys, progress=press, **JOB)
    reports = caught.value.report.reports.values()
    assert all(report.interrupted for report in reports)
    assert count_distinct_trials(default_log) == sum(report.trials for report in reports) > 0
    assert query(default_log, "SELECT DISTINCT status FROM jobs") == [("interrupted",)]


def test_a_job_file_goes_on_without_a_target_that_has_no_worker(rig, model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tilewright.cli.tune.cluster_of", lambda *_: dataclasses.replace(rig.cluster, wait=3))
    entries = "".join(f'[[models]]\npath = "net.onnx"\ntarget = "{name}"\n' for name in ("rvv", NARROW.name))
    (tmp_path / "job.toml").write_text(f"budget = 900\n[search]\ntrials = 1\n{entries}")
    with pytest.raises(SystemExit, match="1"):
        main(["tune", "--config", str(tmp_path / "job.toml"), "--cluster", rig.address, "--json"])
    missing, tuned = json.loads(capsys.readouterr().out)["models"]
    assert (missing["status"], "has no worker for rvv" in missing["error"]) == ("failed", True)
    assert (tuned["status"], tuned["target"], tuned["trials"]) == ("tuned", NARROW.key, 1)


def test_a_job_that_no_worker_can_serve_says_why(rig, model, default_log, monkeypatch):
    with connection.connect(rig.cluster) as line:
        line.cluster = dataclasses.replace(rig.cluster, wait=0.1)
        with pytest.raises(tilewright.TilewrightError, match=f"no worker for {WIDE.name} with 256 cores.*{WIDE.key}"):
            tilewright.tune(model, cluster=line, threads=256)
        installed = roster.versions()
        monkeypatch.setattr(roster, "versions", lambda: installed | {"Tilewright": "99.0"})
        wait_until(lambda: not line.targets(), "the workers refused")
        mismatch = (
            rf"the worker tls://\S+ for {WIDE.key} is refused: it has Tilewright {installed['Tilewright']} \(here 99"
        )
        with pytest.raises(tilewright.TilewrightError, match=mismatch):
            tilewright.tune(model, cluster=line)
    assert not default_log.exists()


def test_the_scheduler_admits_only_certificates_of_its_authority(rig, model, tmp_path):
    stranger = certificates(tmp_path / "stranger") | {"tls_ca": rig.tls["tls_ca"]}
    for address, tls in [(rig.address, stranger), (rig.address.replace("tls:", "tcp:"), {})]:
        with pytest.raises(tilewright.TilewrightError, match="cannot connect to the scheduler"):
            tilewright.tune(model, cluster=tilewright.Cluster(address, wait=0.5, **tls))
