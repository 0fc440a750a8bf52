"""Uploads, questions to the log, and the answers to bad requests."""

import hashlib
import json
import os
from dataclasses import asdict
from datetime import timedelta

import pytest
from fastapi.encoders import jsonable_encoder
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from queried_log import AWKWARD, CONV, TRIALS, VISION, X86
from service_in_process import LARGEST_UPLOAD, URL, application

from tilewright.db.rows import ModelRow
from tilewright.db.writer import open_job
from tilewright.service.errors import StartupError
from tilewright.service.uploads import open_uploads
from tilewright.tuning_log import TuningLog

CONTENT = b"stands for a model"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def client(folder):
    with application(folder) as app, TestClient(app, base_url=URL) as client:
        client.post("/v1/uploads", content=CONTENT)
        yield client


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_an_upload_is_stored_once_under_its_hash(client, folder):
    stored = {"digest": DIGEST, "bytes": len(CONTENT)}
    assert client.post("/v1/uploads", content=iter([CONTENT[:5], CONTENT[5:]])).json() == stored
    assert client.get(f"/v1/uploads/{DIGEST}").json() == stored
    assert client.get(f"/v1/uploads/{'0' * 64}").status_code == 404
    assert files_in(folder / "data") == [f"sha256/{DIGEST}", "tilewright.lock"]
    assert (folder / "data/sha256" / DIGEST).read_bytes() == CONTENT


@pytest.mark.parametrize("send", [bytes, lambda size: iter([bytes(size)])], ids=["announced", "chunked"])
@pytest.mark.parametrize(("path", "limit"), [("/v1/uploads", LARGEST_UPLOAD), ("/v1/jobs", 2**20)])
def test_a_body_over_the_limit_leaves_nothing_behind(client, folder, send, path, limit):
    before, answer = files_in(folder / "data"), client.post(path, content=send(limit + 1))
    assert (answer.status_code, files_in(folder / "data")) == (413, before)
    assert str(limit) in answer.json()["error"]


def test_old_uploads_go_unless_a_job_needs_them_and_foreign_folders_are_refused(tmp_path):
    with open_uploads(tmp_path / "data") as uploads:
        for name in ("old", "needed", "asked for"):
            uploads.path(name).touch()
            os.utime(uploads.path(name), (0, 0))
        uploads.find("asked for")
        uploads.forget(timedelta(days=1), {"needed"})
    assert files_in(tmp_path / "data/sha256") == ["asked for", "needed"]
    with pytest.raises(StartupError, match="other files"), open_uploads(tmp_path):
        pass


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": "0" * 64}, "no upload"),
        ({"inputs": "0" * 64}, "no upload"),
        ({"model": "../log.db"}, "model: "),
        ({"name": "../net"}, "without a slash"),
        ({"name": "a\0b"}, "one line"),
        ({"name": "\ud800"}, "name: "),
        ({"external_data": {"../log.db": DIGEST}}, "within the model's folder"),
        ({"external_data": {"/log.db": DIGEST}}, "within the model's folder"),
        ({"external_data": {"./model.onnx": DIGEST}}, "clashes"),
        ({"external_data": {"a": DIGEST, "a/b": DIGEST}}, "clashes"),
        ({"target": "my/cpu.toml"}, "target: "),
        ({"target": "z80"}, "cannot measure"),
        ({"budget": "soon"}, "budget"),
        ({"budget": float("nan")}, "budget"),
        ({"budget": 10**400}, "budget"),
        ({"threads": 0}, "threads: "),
        ({"shapes": {"x": "1 by 3"}}, "1x128"),
        ({"shapes": {"x": [1, -3]}}, "shapes.x"),
        ({"db": "other.db"}, "db: "),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(client, change, cause):
    before, body = client.get("/v1/jobs").json(), json.dumps({"model": DIGEST} | change)
    answer = client.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code in (400, 422) and cause in answer.json()["error"]
    assert client.get("/v1/jobs").json() == before


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        (("GET", "/v2/jobs", {}), 404, "/v2/jobs"),
        (("DELETE", "/v1/jobs", {}), 405, "DELETE"),
        (("GET", "/v1/jobs/nothing/events", {}), 404, "no job 'nothing'"),
        (("GET", "/v1/records?model=visoin", {}), 404, "no model 'visoin'"),
        (("GET", "/v1/records?modle=vision", {}), 422, "modle"),
        (("GET", "/v1/trials?since=then", {}), 400, "no date"),
        (("POST", "/v1/jobs", {"content": "{", "headers": {"Content-Type": "application/json"}}), 422, "no valid JSON"),
        (("POST", "/v1/jobs", {"data": {"model": DIGEST}}), 422, "Content-Type"),
        (("POST", "/v1/uploads", {"files": {"file": CONTENT}}), 415, "not a form"),
    ],
)
def test_other_bad_requests_name_their_cause(client, request_, status, cause):
    answer = client.request(*request_[:2], **request_[2])
    assert answer.status_code == status and cause in answer.json()["error"]


def test_a_model_filter_never_opens_a_file(client, folder):
    answer = client.get("/v1/records", params={"model": str(folder / "data/sha256" / DIGEST)})
    assert answer.status_code == 404 and answer.json()["error"].startswith("the log holds no model")


def test_a_queued_job_is_listed_and_cancelled(client):
    shapes = {"text": "1x16,64", "one": [1, 3], "several": [[1], [2]], "scalar": []}
    job = client.post("/v1/jobs", json={"model": DIGEST, "budget": "1h", "shapes": shapes}).json()
    several = {"text": [[1, 16], [1, 64]], "one": [[1, 3]], "several": [[1], [2]], "scalar": [[]]}
    assert (job["status"], job["budget"], job["request"]["shapes"]) == ("queued", 3600, several)
    assert client.get("/v1/jobs?status=queued").json() == [job]
    assert client.get(f"/v1/jobs/{job['id']}/events?wait=0.1").json() == {"events": [], "job": job}
    assert [client.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] for _ in range(2)] == ["cancelled"] * 2
    assert client.get("/v1/jobs?status=queued").json() == []


def test_queries_answer_as_the_log_does(client, folder):
    def plain(rows):
        return json.loads(json.dumps(jsonable_encoder([asdict(row) for row in rows])).replace("+00:00", "Z"))

    log = TuningLog(folder / "log.db")
    questions = {"models": log.models, "records": log.best, "trials": log.trials, "plans": log.plans}
    for path, query in (questions | {"targets": log.targets, "stats": log.stats}).items():
        assert client.get(f"/v1/{path}", params={"model": "vision"}).json() == plain(query(model="vision")) != []
    assert [client.get(f"/v1/kernels/{CONV[:6]}").json()] == plain([log.show(CONV)])
    assert len(client.get("/v1/trials").json()) == TRIALS
    models = [(row["model"], row["kernels"], row["jobs"]) for row in client.get("/v1/models").json()]
    assert models[-2:] == [(AWKWARD, 2, 1), (VISION.name, 2, 3)]


def test_a_lookup_is_cached_until_the_log_changes(client, folder):
    model, log = ModelRow("5" * 32, "late"), TuningLog(folder / "log.db")
    path = f"/v1/models/{model.structure}/records"
    untuned = client.get(path)
    assert [json.loads(line)["type"] for line in untuned.text.splitlines()] == ["tilewright-log", "end"]
    known = {"If-None-Match": untuned.headers["ETag"]}
    assert client.get(path, headers=known).status_code == 304
    with open_job(log.location, model, X86, threads=1, codegen=1, budget=1, options={}):
        pass
    log.export(folder / "late.jsonl", best=True, model="late")
    assert client.get(path, headers=known).text == (folder / "late.jsonl").read_text() != untuned.text

    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert [samples["tilewright_lookups_total", result] for result in ("built", "cached")] == [2, 1]
    assert samples["tilewright_http_requests_total", "GET", "/v1/models/{structure}/records", "304"] == 1


def test_a_kernels_trials_go_on_from_page_to_page(client, monkeypatch):
    monkeypatch.setattr("tilewright.service.web.log_pages.MOST_LISTED_TRIALS", 4)
    pages = [client.get(f"/kernels/{CONV}?page={page}").text for page in (1, 2)]
    assert [page.count('<td class="number" data-label="Of default"') for page in pages] == [4, 2]
    assert ["?page=2#trials" in pages[0], "Next" in pages[1], "?page=1#trials" in pages[1]] == [True, False, True]


def test_an_unknown_address_is_a_page_for_a_browser(client):
    page, api = (client.get(path, headers={"Accept": "text/html"}) for path in ("/<b>", "/v1/nothing"))
    assert (page.status_code, "Nothing to show" in page.text, "<b>" in page.text) == (404, True, False)
    assert "/v1/nothing" in api.json()["error"]
