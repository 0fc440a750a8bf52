"""One job on a whole fleet, through a killed worker, a partition and a killed service. `make fleet` runs it.

Host 0 has the scheduler and the service. Hosts 1 and 2 measure for this CPU, and host 3 for its narrowest instruction
set. They are network namespaces, with TLS between Dask's peers and tokens on the service.
"""

import json
import os
import re
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from cluster_rigs import PATIENCE, TILEWRIGHT, Network, Rig, wait_until
from onnx_models import assert_same, floats, parse
from running_service import running_service

from tilewright import TuningLog
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.tuning_log import readable_schedule

READ, WRITE = "read-" * 4, "write-" * 4
WIDE, NARROW = runnable_targets()[0], runnable_targets()[-1]
TRIALS = 60  # On each target.
GRAPH = "g (float[48,64] x) => (float[48,40] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"
X, A, B = floats(48, 64), floats(64, 96), floats(96, 40)

pytestmark = [
    pytest.mark.skipif(not Network.is_available(), reason="cannot make network namespaces"),
    pytest.mark.skipif(WIDE == NARROW, reason="this CPU has only one instruction set"),
]


@contextmanager
def submitting(fleet):
    """`submit --wait`, from a host of its own. What it shows goes to a file."""
    flags = f"--wait --json --target all --threads 1 --budget 20m --trials {TRIALS} --no-early-stop".split()
    command = fleet.network.on(2, [*TILEWRIGHT, "submit", fleet.model, "--server", fleet.service.url, *flags])
    with fleet.progress.open("w") as shown, (fleet.folder / "job.json").open("w") as result:
        client = subprocess.Popen(command, stdout=result, stderr=shown, env=os.environ | {"TILEWRIGHT_TOKEN": WRITE})
    try:
        yield client
    finally:
        client.kill()
        client.wait()


def on_host(fleet, host, *arguments):
    """A command of a deployment, which has its own cache and the read token."""
    own = {"TILEWRIGHT_TOKEN": READ, "TILEWRIGHT_CACHE": str(fleet.folder / f"cache-{host}")}
    command = fleet.network.on(host, [*TILEWRIGHT, *arguments, "--db", fleet.service.url, "--records", "require"])
    done = subprocess.run(command, env=os.environ | own, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder, tokens = tmp_path_factory.mktemp("fleet"), {"TILEWRIGHT_READ_TOKEN": READ, "TILEWRIGHT_WRITE_TOKEN": WRITE}
    model, progress = folder / "model.onnx", folder / "progress.txt"
    onnx.save(parse(GRAPH, a=A, b=B), model)
    with ExitStack() as stack:
        network = stack.enter_context(Network(hosts=4))
        rig = stack.enter_context(Rig(folder, network=network))
        for host, target in enumerate((WIDE, WIDE, NARROW), start=1):
            rig.worker(target.name, host=host)
        flags, place = ["--cluster", rig.address, *rig.flags], {"host": network.ip(0), "prefix": network.on(0, [])}
        service = stack.enter_context(running_service(folder / "service", *flags, env=tokens, **place))
        rig.wait_for_workers(3)
        log = TuningLog(service.db)
        yield SimpleNamespace(
            folder=folder, model=model, progress=progress, network=network, rig=rig, service=service, log=log
        )


@pytest.fixture(scope="module")
def job(fleet):
    """The job as it ended, and the trials that the log held before each fault."""

    def until(condition, what):
        wait_until(lambda: client.poll() is not None or condition(), what)
        assert client.poll() is None, f"the job ended before {what}: {fleet.progress.read_text()}"

    def until_shown(pattern):
        until(lambda: re.search(pattern, fleet.progress.read_text()), repr(pattern))

    def after_a_new_trial(faults):
        """Each target meets its fault early in its search, whichever gets there first."""

        def count(target):
            return len(list(fleet.log.trials(target=target.key)))

        before = {target: count(target) for target in faults}
        while before:
            until(lambda: any(count(target) > own for target, own in before.items()), "a new trial")
            for target in [target for target, own in before.items() if count(target) > own]:
                held.append(list(fleet.log.trials()))
                faults[target]()
                del before[target]

    held = []
    with submitting(fleet) as client:
        after_a_new_trial({WIDE: fleet.rig.workers[0].kill, NARROW: lambda: fleet.network.cut(3)})
        until_shown(f"{NARROW.key}: Waiting")
        fleet.network.heal(3)
        after_a_new_trial({NARROW: fleet.service.kill})
        until_shown("Waiting for it to come back")
        fleet.service.start()
        assert client.wait(4 * PATIENCE) == 0, fleet.progress.read_text()
    return json.loads((fleet.folder / "job.json").read_text()) | {"held": held}


def test_the_job_finishes_on_both_targets(fleet, job):
    assert (job["status"], job["attempts"]) == ("finished", 2)
    assert sorted(report["target_key"] for report in job["reports"]) == sorted([WIDE.key, NARROW.key])
    left = re.findall(r"tls://([\d.]+):\d+ has left", fleet.progress.read_text())
    assert {fleet.network.ip(1), fleet.network.ip(3)} <= set(left)
    assert all(result["confirmed"] for report in job["reports"] for result in report["results"])


def test_no_trial_or_record_is_lost(fleet, job):
    trials = set(fleet.log.trials())
    assert all(trials.issuperset(earlier) for earlier in job["held"])
    counts = Counter(trial.target for trial in trials)
    assert all(counts[report["target_key"]] >= report["trials"] >= TRIALS for report in job["reports"])
    assert {trial.status for trial in trials} == {"ok"}, "a fault of the fleet was blamed on a schedule"
    assert {(best.kernel, best.target) for best in fleet.log.best()} == {(t.kernel, t.target) for t in trials}
    assert fleet.log.check() == []


def test_no_trial_or_record_is_doubled(fleet, job):
    trials = Counter((trial.kernel, trial.target, trial.schedule) for trial in fleet.log.trials())
    records = Counter((best.kernel, best.target) for best in fleet.log.best())
    assert set(trials.values()) == set(records.values()) == {1}
    shown = re.findall(r"(\S+): trial (\d+):", fleet.progress.read_text())
    assert len(shown) == len(set(shown)) > 0


@pytest.mark.parametrize(("host", "target"), [(2, WIDE), (3, NARROW)], ids=["wide", "narrow"])
def test_compile_picks_the_records_of_its_own_target(fleet, job, host, target):
    setting = [fleet.model, "--target", target.name, "--threads", "1"]
    [plan] = fleet.log.plans(target=target.key)
    planned = [kernel.schedule for kernel in plan.kernels if kernel.schedule]
    assert set(planned) <= {trial.schedule for trial in fleet.log.trials(target=target.key)}
    built = on_host(fleet, host, "explain", *setting, "--stage", "schedules").stdout
    assert planned and all(readable_schedule(schedule) in built for schedule in planned)

    np.savez(fleet.folder / "in.npz", x=X)
    files = ["--inputs", fleet.folder / "in.npz", "--output", fleet.folder / "out.npz"]
    fleet.network.cut(host)
    assert "The local copy of the records serves" in on_host(fleet, host, "run", *setting, *files).stderr
    assert_same(np.load(fleet.folder / "out.npz")["y"], np.maximum(X @ A, 0) @ B, atol=1e-3)
