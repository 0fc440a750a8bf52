"""`submit` and `compile(db=URL)`, against a real service and against servers that are none."""

import json
import re
import shutil
import subprocess
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, floats, parse
from running_service import running_service

import tilewright
from tilewright import TilewrightError, TuningLog
from tilewright.cli.app import main
from tilewright.records.client import jobs, records
from tilewright.records.client.connection import Service
from tilewright.records.client.records import StaleRecordsWarning

READ, WRITE = "read-" * 4, "write-" * 4
WEIGHTS = floats(32, 48)
AS_TUNED = {"shapes": {"x": (8, 32)}, "threads": 1, "records": "require"}


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main([*map(str, arguments)])
    return end.value.code


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    """Each test is a deployment of its own, which may read."""
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEWRIGHT_TOKEN", READ)
    return tmp_path / "cache" / "records"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "dense.onnx"
    proto = parse("g (float[N,32] x) => (float[N,48] y) { y = MatMul(x, w) }", w=WEIGHTS)
    onnx.save(proto, path, save_as_external_data=True, location="dense.data", size_threshold=0)
    return path


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    tokens = {"TILEWRIGHT_READ_TOKEN": READ, "TILEWRIGHT_WRITE_TOKEN": WRITE}
    with running_service(tmp_path_factory.mktemp("service"), "--max-upload", "1MB", env=tokens) as service:
        yield service


@pytest.fixture(scope="module")
def submitted(service, model):
    flags = ["--wait", "--shape=x=8x32", "--threads=1", "--trials=3", "--budget=5m", "--strategy=random"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_TOKEN", WRITE)
        program = [sys.executable, "-m", "tilewright", "submit", model, "--server", service.url, *flags]
        return subprocess.run(program, capture_output=True, text=True, timeout=600)


@pytest.fixture
def export(service, submitted, tmp_path):
    TuningLog(service.db).export(tmp_path / "best.jsonl", best=True)
    return (tmp_path / "best.jsonl").read_bytes()


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and then the last one for ever. For None, it hangs up."""

    def do_GET(self):
        self.server.paths.append(self.path)
        answer = self.server.answers.pop(0) if len(self.server.answers) > 1 else self.server.answers[0]
        if answer is not None:
            self.send_response(answer[0])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(answer[1])

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_submit_shows_the_progress_and_the_result_of_a_local_job(submitted, service):
    assert submitted.returncode == 0, submitted.stderr
    assert re.findall(r"^\[ *[\d.]+ s\] (\w+ing)", submitted.stderr, re.M) == ["profiling", "searching", "confirming"]
    assert submitted.stdout.startswith("dense at x=8x32 on ")
    assert "whole model" in submitted.stdout
    assert f"recorded in {service.url}" in submitted.stdout


def test_compile_builds_from_the_service_what_it_builds_from_the_log(submitted, service, model, monkeypatch):
    expected = tilewright.compile(model, db=service.db, **AS_TUNED)
    compiled = tilewright.compile(model, db=service.url, **AS_TUNED)
    assert compiled.explain("schedules") == expected.explain("schedules")
    assert_same(compiled.run({"x": floats(8, 32)})["y"], floats(8, 32) @ WEIGHTS)
    monkeypatch.setenv("TILEWRIGHT_DB", f"{service.url}/")
    assert tilewright.compile(model, **AS_TUNED).explain() == expected.explain()


def test_a_model_that_the_service_does_not_know_is_untuned(service):
    other = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    assert "never tuned" in tilewright.compile(other, db=service.url).explain()
    with pytest.raises(TilewrightError, match=f"{service.url} has none for this model"):
        tilewright.compile(other, db=service.url, records="require")


def test_one_request_serves_every_size_and_an_unchanged_copy_is_left_alone(scripted, export, model, copies):
    scripted.answers = [(200, export)]
    compiled = tilewright.compile(model, db=f"{scripted.url}/proxied", threads=1)
    for rows in (8, 1):
        compiled.run({"x": floats(rows, 32)})
    assert [path.startswith("/proxied/v1/models/") for path in scripted.paths] == [True]
    [copy] = copies.iterdir()
    before = copy.stat().st_ino
    tilewright.compile(model, db=f"{scripted.url}/proxied")
    assert copy.stat().st_ino == before


def test_the_copy_serves_while_the_service_is_down(scripted, export, model, copies):
    scripted.answers = [(200, export)]
    expected = tilewright.compile(model, db=scripted.url, **AS_TUNED).explain()
    outages = {
        "cannot reach": None,
        "status 502": (502, b"Bad Gateway"),
        "status 302": (302, b""),
        "the log is down": (503, b'{"error": "the log is down", "remedy": ""}'),
        "not as a tuning service": (200, b"<html>Sign in</html>"),
        "cut short": (200, export.removesuffix(b'{"type":"end"}\n')),
        "newer release": (200, export.replace(b'"version":2', b'"version":999')),
    }
    for cause, answer in outages.items():
        scripted.answers = [answer]
        with pytest.warns(StaleRecordsWarning, match=cause):
            assert tilewright.compile(model, db=scripted.url, **AS_TUNED).explain() == expected
    assert [copy.read_bytes() for copy in copies.iterdir()] == [export]
    assert "/elsewhere" not in scripted.paths


def test_a_service_that_hangs_holds_up_no_start(scripted, export, model, monkeypatch):
    scripted.answers = [(200, export)]
    tilewright.compile(model, db=scripted.url)
    scripted.shutdown()  # Its socket goes on taking connections.
    monkeypatch.setattr(records, "WAIT_SECONDS_WITH_A_COPY", 0.05)
    with pytest.warns(StaleRecordsWarning, match="timed out"):
        tilewright.compile(model, db=scripted.url, **AS_TUNED)


def test_without_a_copy_an_outage_is_an_error(scripted, model):
    scripted.answers = [None]
    with pytest.raises(TilewrightError, match="no copy of the model's records"):
        tilewright.compile(model, db=scripted.url)
    tilewright.compile(model, db=scripted.url, records="ignore")
    assert len(scripted.paths) == 1


def test_records_serve_where_no_copy_can_be_kept(scripted, export, model, copies):
    scripted.answers = [(200, export)]
    copies.parent.write_text("a file, where the cache should be")
    with pytest.warns(UserWarning, match="cannot keep a copy"):
        tilewright.compile(model, db=scripted.url, **AS_TUNED)


def test_a_wrong_token_is_an_error_even_with_a_copy(service, model, monkeypatch):
    with warnings.catch_warnings(action="error"):
        tilewright.compile(model, db=service.url)
    for token, cause in (("", "needs a token"), ("other", "token is wrong"), ("two\nlines", "as no token does")):
        monkeypatch.setenv("TILEWRIGHT_TOKEN", token)
        with pytest.raises(TilewrightError, match=cause):
            tilewright.compile(model, db=service.url)


@pytest.mark.parametrize(
    "url",
    ["http://", "http:/127.0.0.1", "http://127.0.0.1:secret", "http://ann:secret@127.0.0.1", "http://127.0.0.1?secret"],
)
def test_a_bad_url_is_refused_and_not_repeated(url, model):
    with pytest.raises(TilewrightError, match="URL") as refusal:
        tilewright.compile(model, db=url)
    assert "secret" not in str(refusal.value)


def test_a_service_is_no_log_to_tune_into_or_to_query(service, model):
    for call in (lambda: tilewright.tune(model, db=service.url), lambda: TuningLog(service.url)):
        with pytest.raises(TilewrightError, match="tilewright submit"):
            call()


def test_submit_says_what_is_wrong(service, model, tmp_path, monkeypatch, capsys):
    def refusal(path, *flags):
        assert command("submit", path, "--server", service.url, *flags) == 2
        return capsys.readouterr().err

    large = tmp_path / "large.onnx"
    onnx.save(parse("g (float[1,2048] x) => (y) { y = MatMul(x, w) }", w=np.ones((2048, 2048), "f4")), large)
    assert "write token" in refusal(large)
    monkeypatch.setenv("TILEWRIGHT_TOKEN", WRITE)
    assert "larger than the limit" in refusal(large)
    assert "--shape x=" in refusal(model)
    assert "dense.data" in refusal(shutil.copy(model, tmp_path), "--shape", "x=8x32")
    assert "cannot measure for the target 'z80'" in refusal(model, "--shape", "x=8x32", "--target", "z80")


def test_submit_sends_no_file_from_outside_the_models_folder(service, tmp_path, monkeypatch, capsys):
    proto = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    unread = proto.training_info.add().initialization.initializer.add(data_location=onnx.TensorProto.EXTERNAL)
    unread.external_data.add(key="location", value="../private")
    (tmp_path / "private").write_text("not for the service")
    (tmp_path / "folder").mkdir()
    onnx.save(proto, tmp_path / "folder" / "model.onnx")
    assert command("submit", tmp_path / "folder" / "model.onnx", "--server", service.url) == 2
    assert "not within the model's folder" in capsys.readouterr().err


@pytest.mark.parametrize(("status", "ending"), [("failed", "no memory\n  try: more"), ("cancelled", "was cancelled")])
def test_submit_tells_of_a_job_that_did_not_finish(scripted, model, capsys, status, ending):
    job = {"id": "j", "status": "queued", "budget": 60, "reports": [], "error": "no memory", "remedy": "more"}
    of_a_newer_service = [{"sequence": 1, "type": "omen"}]
    of_a_newer_service.append({"sequence": 2, "type": "notice", "elapsed": 1, "text": "hello", "mood": "good"})
    ended = job | {"status": status}
    polls = [{"job": job, "events": []}, {"job": ended, "events": of_a_newer_service}, {"job": ended, "events": []}]
    scripted.answers = [(200, json.dumps(answer).encode()) for answer in ({}, {}, job, *polls)]
    assert command("submit", model, "--server", scripted.url, "--shape", "x=8x32", "--wait") == 1
    told = capsys.readouterr().err
    assert all(text in told for text in ("queued behind", "hello", ending))
    assert "/v1/uploads" not in scripted.paths, "the service had both files"


def test_following_outlasts_an_outage_and_shows_each_event_once(scripted, monkeypatch):
    def news(status, *sequences):
        events = [{"sequence": sequence} for sequence in sequences]
        return 200, json.dumps({"events": events, "job": {"id": "j", "status": status}}).encode()

    monkeypatch.setattr(jobs, "RETRY_SECONDS", 0)
    scripted.answers = [news("running", 1, 2), None, (502, b""), news("finished", 3), news("finished")]
    shown, told = [], []
    assert jobs.follow(Service(scripted.url), {"id": "j"}, shown.append, told.append)["status"] == "finished"
    assert ([event["sequence"] for event in shown], len(told)) == ([1, 2, 3], 1)
    assert [int(re.search(r"after=(\d)", path)[1]) for path in scripted.paths] == [0, 2, 2, 2, 3]

    monkeypatch.setattr(jobs, "LONGEST_OUTAGE_SECONDS", 0)
    scripted.answers = [None]
    with pytest.raises(TilewrightError, match="restart the service"):
        jobs.follow(Service(scripted.url), {"id": "j"}, shown.append, told.append)
