"""Real jobs on a real service, through crashes and restarts."""

import io
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import onnx
import pytest
from onnx_models import assert_same, floats, parse
from running_service import running_service

import tilewright
from tilewright.service.story import Story
from tilewright.tuning_log import TuningLog

PATIENCE = 300
WEIGHTS = floats(48, 64)
ENDLESS = {"budget": "1h", "early_stop": False, "force": True, "strategy": "random", "shapes": {"x": "24x48"}}


def dense():
    return parse("g (float[rows, 48] x) => (float[rows, 64] y) { p = MatMul(x, w)  y = Relu(p) }", w=WEIGHTS)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with running_service(tmp_path_factory.mktemp("service")) as service:
        yield service


def ask(service, method, path, **options):
    answer = httpx.request(method, f"{service.url}/v1/{path}", timeout=PATIENCE, trust_env=False, **options)
    return answer.raise_for_status().json()


def upload(service, content):
    return ask(service, "POST", "uploads", content=content)["digest"]


def submit(service, content=None, **options):
    model = upload(service, content or dense().SerializeToString())
    return ask(service, "POST", "jobs", json={"model": model, "threads": 1, **options})["id"]


def follow(service, uid, until=lambda job: False):
    """The job and all its events, once it has ended or `until` holds."""
    events, deadline = [], time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        news = ask(service, "GET", f"jobs/{uid}/events", params={"after": len(events), "wait": 1})
        events += news["events"]
        if until(news["job"]) or (news["job"]["finished_at"] and not news["events"]):
            return news["job"], events
    pytest.fail(f"{news['job']}\n{service.errors.read_text()}")


def test_a_job_under_an_error_bound_reads_its_uploaded_samples(service):
    def sample(seed):
        np.savez(file := io.BytesIO(), x=floats(2, 48, seed=seed))
        return upload(service, file.getvalue())

    samples = [*map(sample, range(8))]
    job, events = follow(service, submit(service, max_error=0.05, samples=samples, trials=1, budget="10m"))
    assert (job["status"], job["reports"][0]["max_error"]) == ("finished", 0.05)
    assert job["reports"][0]["results"][0]["shapes"] == {"x": [2, 48]}
    assert "narrowing" in {event.get("phase") for event in events}
    job, _ = follow(service, submit(service, max_error=0.05, samples=samples[:3]))
    assert job["status"] == "failed" and "at least 8 real samples" in job["error"]


def job_process(service):
    [child] = (pid for tasks in Path(f"/proc/{service.process.pid}/task").glob("*/children") for pid in words(tasks))
    return int(child)


def words(path):
    try:
        return path.read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return []


@pytest.mark.slow
def test_bad_models_fail_their_own_jobs_and_the_next_one_is_tuned(service, tmp_path):
    file = tmp_path / "net.onnx"
    (tmp_path / "parts").mkdir()
    onnx.save(dense(), file, save_as_external_data=True, location="parts/w.bin")
    weights = upload(service, (tmp_path / "parts/w.bin").read_bytes())
    np.savez(inputs := io.BytesIO(), x=floats(8, 48))
    reaching = onnx.load(file, load_external_data=False)
    reaching.graph.initializer[0].external_data[0].value = f"../../sha256/{weights}"

    crashing, nosy = submit(service, **ENDLESS), submit(service, reaching.SerializeToString())
    files = {"external_data": {"parts/w.bin": weights}, "inputs": upload(service, inputs.getvalue())}
    good = submit(service, file.read_bytes(), name="net 'v2'", trials=3, budget="10m", strategy="random", **files)
    follow(service, crashing, until=lambda job: job["structure"])
    os.kill(job_process(service), signal.SIGSEGV)

    assert "crashed: Segmentation fault" in follow(service, crashing)[0]["error"]
    refused = follow(service, nosy)[0]
    assert refused["status"] == "failed" and "not within the model's folder" in refused["error"]
    job, events = follow(service, good)
    [report] = job["reports"]
    assert (job["status"], report["model"], report["results"][0]["shapes"]) == ("finished", "net 'v2'", {"x": [8, 48]})
    assert job["trials"] == report["trials"] == sum(event["type"] == "trial" for event in events) == 3
    with pytest.raises(httpx.HTTPStatusError, match="409"):
        ask(service, "POST", f"jobs/{good}/cancel")
    inputs = {"x": floats(8, 48)}
    model = tilewright.compile(file, db=service.url, inputs=inputs, threads=1, records="require")
    assert_same(model.run(inputs)["y"], np.maximum(inputs["x"] @ WEIGHTS, 0))
    assert list((service.data / "scratch").iterdir()) == []


@pytest.mark.parametrize("end", ["kill", pytest.param("stop", marks=pytest.mark.slow)])
def test_a_job_resumes_after_a_restart_until_it_is_cancelled(service, end):
    uid, waiting = submit(service, name=end, **ENDLESS), submit(service, b"no model", name="junk")
    _, seen = follow(service, uid, until=lambda job: job["trials"] > 1)
    child, log = job_process(service), TuningLog(service.db)
    getattr(service, end)()
    service.start()
    assert words(Path(f"/proc/{child}/cmdline")) == [], "the old attempt is over before the next begins"
    trials = ask(service, "GET", f"jobs/{uid}")["trials"]
    follow(service, uid, until=lambda job: job["trials"] > trials)
    assert ask(service, "POST", f"jobs/{uid}/cancel")["cancelling"]

    job, events = follow(service, uid)
    assert (job["status"], job["attempts"], events[: len(seen)]) == ("cancelled", 2, seen)
    assert [event["number"] for event in events if event["type"] == "trial"] == list(range(1, job["trials"] + 1))
    [logged] = log.jobs(model=end)
    assert (logged.outcome, logged.speedup) == (job["outcome"], job["speedup"]) == ("stopped", None)
    schedules = [(trial.kernel, trial.schedule) for trial in log.trials(model=end)]
    assert len(set(schedules)) == len(schedules) >= job["trials"]
    assert follow(service, waiting)[0]["error"].startswith("'junk.onnx' is not an ONNX model")
    assert log.check() == [] and "Traceback" not in service.errors.read_text()


@pytest.mark.parametrize(("spent", "searched", "left"), [(40, True, 60), (99, True, 15), (40, False, 100)])
def test_a_resumed_job_gets_the_rest_of_its_budget_and_always_time_to_confirm(spent, searched, left):
    submission = SimpleNamespace(request={"budget": "100s"}, elapsed=spent, trials=4)
    search = {"type": "phase", "phase": "searching", "elapsed": 5, "target": "avx2-0"}
    story = Story(submission, [search, *[{"type": "trial", "target": "avx2-0"}] * 4] if searched else [])
    assert story.earlier_targets == ["avx2-0"] * searched
    assert (story.budget_left, story.trials_done["avx2-0"]) == (left, 4 * searched)
