"""Jobs of every outcome go through the service's queue, and every view must tell the same of each.

Only the timings are made up, since no real job can be told to gain, or not to.
"""

import html
import json
from contextlib import ExitStack

import pytest
from cluster_rigs import wait_until
from fastapi.testclient import TestClient
from queried_log import X86
from service_in_process import URL

from tilewright import TuningLog
from tilewright.base.paired import interval, ratio
from tilewright.cli.app import main
from tilewright.cli.tune_result import print_report
from tilewright.db.location import Location
from tilewright.db.rows import KernelPattern, KernelRow, ModelRow, Plan, PlannedKernel, Trial
from tilewright.db.writer import open_job
from tilewright.inspect.report.page import render
from tilewright.service import runner
from tilewright.service.access import Tokens
from tilewright.service.server import Settings, assembled
from tilewright.tuner.report import ModelResult, Report

pytest_plugins = ["real_logs"]

KERNEL = KernelRow("k", "k", (), KernelPattern("k", (), ()), "matmul", "", 1, 1)
ENTRY, LUCKY = PlannedKernel("k", KERNEL.pattern, "{}", 1, 1.0, 1.0), Trial("{}", "ok", 1.0, 1 / 7)
UNTUNED = (1.0,) * 7
FASTER, NOISE = (0.5, 0.49, 0.51, 0.5, 0.52, 0.48, 0.5), (0.94, 0.9, 1.1, 0.94, 0.93, 1.05, 0.94)
# For each attempt: its trials, the tuned model's samples at each size, and how it ends. Then what views must say.
JOBS = {
    "gained": ([(2, [FASTER, tuple(t / 4 for t in FASTER)], "finished")], "gain", "4.00x"),
    "noisy": ([(2, [NOISE], "finished")], "no gain", "no gain"),
    "idle": ([(0, [UNTUNED], "finished")], "no trials", "no gain"),
    "late": ([(1, [], "finished")], "not measured", "-"),
    "cancelled": ([(2, [], "cancelled")], "stopped", "-"),
    "crashed": ([(1, [], "failed")], "failed", "-"),
    "resumed": ([(2, [NOISE], "interrupted"), (1, [FASTER], "finished")], "gain", "2.00x"),
}


class MadeUpProcess:
    """It writes the log and tells the service, as a job's process does. Unless it finishes, it dies as if killed."""

    def __init__(self, order, attempts, cancel):
        name, uid = order.options["name"], order.options["submission"]
        trials, sizes, ending = attempts[name].pop(0)
        rows = Location.of(order.options["db"]), ModelRow(name.encode().hex(), name), X86
        with open_job(*rows, threads=1, codegen=1, budget=1, options={}, submission=uid) as log:
            log.add_kernels([KERNEL])
            log.add_trials([("k", LUCKY, "")] * trials)
            for size, tuned in enumerate(sizes):
                log.add_plan(Plan({"x": (size,)}, False, {}, (ENTRY,), UNTUNED, tuned), {})
            if ending != "finished":
                log.finish = lambda _: None
        results = [
            ModelResult({"x": (size,)}, 1, ratio(tuned, UNTUNED), True, {}, (), interval(UNTUNED, tuned))
            for size, tuned in enumerate(sizes)
        ] or [ModelResult({"x": (0,)}, 7, 1, False, {}, ())]  # An estimate, which no view may show as a gain.
        facts = 1, 1, trials, 0, ending != "finished", tuple(results), ()
        report = Report(name, X86.name, 1, "", *facts, target_key=X86.key, job=log.job_id)
        trial = {"type": "trial", "elapsed": 0, "number": 0, "target": "", "status": "ok", "improved": False}
        end = {"type": "end", "status": ending, "reports": [] if ending == "failed" else [report.as_dict()]}
        self._messages = [*(trial | {"model_speedup": 7} for _ in range(trials)), end]
        if ending == "cancelled":
            cancel(uid)

    def read(self, _):
        return self._messages

    def stop(self):
        pass

    close = stop


@pytest.fixture(scope="module")
def served(new_log, tmp_path_factory):
    db, attempts = new_log(), {name: list(own) for name, (own, *_) in JOBS.items()}
    settings = Settings("127.0.0.1", 0, Location.of(db), 100, tmp_path_factory.mktemp("uploads"))
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        app, working = stack.enter_context(assembled(settings, Tokens(is_loopback=True)))
        client = stack.enter_context(TestClient(app, base_url=URL))

        def cancel(uid):
            client.post(f"/v1/jobs/{uid}/cancel")

        patch.setattr(runner, "JobProcess", lambda order, _: MadeUpProcess(order, attempts, cancel))
        patch.setattr(runner, "_RETRY_SECONDS", 0.01)
        model = client.post("/v1/uploads", content=b"model").json()["digest"]
        uids = {name: client.post("/v1/jobs", json={"model": model, "name": name}).json()["id"] for name in JOBS}
        working.start()
        wait_until(lambda: all(job["finished_at"] for job in client.get("/v1/jobs").json()), "the jobs' ends")
        yield db, client, uids


@pytest.mark.parametrize("name", JOBS)
def test_every_view_gives_the_same_account(served, name, capsys):
    def printed(*words):
        with pytest.raises(SystemExit, match="0"):
            main(["db", *words, "--db", db])
        return capsys.readouterr().out

    (db, client, uids), (attempts, outcome, gain) = served, JOBS[name]
    job = client.get(f"/v1/jobs/{uids[name]}").json()
    assert (job["outcome"], job["trials"]) == (outcome, sum(trials for trials, *_ in attempts))
    assert (job["speedup"] is None) == (gain == "-")

    fields = ["outcome", "trials", "speedup", "speedup_low", "speedup_high"]
    [listed] = json.loads(printed("jobs", name, "--json"))
    [viewed] = json.loads(printed("sql", f"SELECT * FROM v_jobs WHERE model = '{name}'", "--json"))
    for view in (listed, viewed):
        assert [view[field] for field in fields] == pytest.approx([job[field] for field in fields])
    assert " ".join(printed("jobs", name).split()).endswith(f" {gain} {outcome}")

    pages = [render(TuningLog(db), model=name), client.get(f"/jobs/{job['id']}").text]
    for page in pages:
        assert f'<p class="outcome">{html.escape(job["summary"])}</p>' in page
        assert ("tilewright.compile(" in page) == (gain != "-")
    for report in job["reports"]:
        print_report(Report.from_dict(report))
        pages.append(capsys.readouterr().out)
        assert job["summary"] == report["summary"] and job["summary"] in pages[-1]
    row = client.get("/").text.partition(f"job-{job['id']}")[2].partition("</tr>")[0]
    assert f'"Speed-up">{gain}<' in row
    for text in (*pages, row, printed("models", name)):
        assert "1.06x" not in text and "7.00x" not in text.replace("an estimated 7.00x", "")
