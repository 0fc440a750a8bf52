"""`hf://` names, through the real client and a small Hub on loopback."""

import functools
import hashlib
import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import huggingface_hub.constants
import numpy as np
import pytest
from onnx.external_data_helper import set_external_data
from onnx_models import assert_same, floats, parse

import tilewright
from tilewright.cli.app import main
from tilewright.interop.hub import download_folder
from tilewright.interop.sources import locate

X, W = floats(4, 8), floats(8, 8)
FIRST, SECOND = "1" * 40, "2" * 40


def files(weights, location="data/w.bin"):
    model = parse("g (float[4, 8] x) => (float[4, 8] y) { y = MatMul(x, w) }", w=weights)
    whole = model.SerializeToString()
    set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return {"whole.onnx": whole, "onnx/split.onnx": model.SerializeToString(), "onnx/data/w.bin": weights.tobytes()}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, owner, repository, _, revision, file = map(unquote, self.path.split("/", 5))
        self.server.asked.append((revision, file))
        commit = self.server.branches.get(revision, revision)
        if (owner, repository) != ("acme", "dense"):
            return self.refuse(401, "GatedRepo" if repository == "gated" else "RepoNotFound")
        if commit not in self.server.commits:
            return self.refuse(404, "RevisionNotFound")
        if (content := self.server.commits[commit].get(file)) is None:
            return self.refuse(404, "EntryNotFound")
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write((self.describe() if self.path.startswith("/api/") else self.do_HEAD()) or b"")

    def describe(self):
        """The main branch: its commit, or the tree of its files."""
        tree = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha256(content).hexdigest()}
            for path, content in self.server.commits[SECOND].items()
        ]
        about = {"id": "acme/dense", "sha": SECOND, "siblings": [{"rfilename": file["path"]} for file in tree]}
        self.send_response(200)
        self.end_headers()
        return json.dumps(tree if "/tree/" in self.path else about).encode()

    def refuse(self, status, code):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = {FIRST: files(-W), SECOND: files(W)}
        server.branches, server.asked = {"main": SECOND, "v1": FIRST, "refs/pr/7": FIRST}, []
        server.branches |= {"refs/convert/onnx": FIRST, "team/v1": FIRST}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        here = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "hub", "token": False}
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for name in ("hf_hub_download", "snapshot_download"):
            monkeypatch.setattr(huggingface_hub, name, functools.partial(getattr(huggingface_hub, name), **here))
        yield server
        server.shutdown()


def product(name):
    return tilewright.compile(name).run({"x": X})["y"]


def succeeds(*arguments):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    return not end.value.code


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("hf://acme/dense/whole.onnx", W),
        ("hf://acme/dense/onnx/split.onnx", W),
        (Path("hf://acme/dense/onnx/split.onnx"), W),
        ("hf://acme/dense@v1/onnx/split.onnx", -W),
        ("hf://acme/dense@refs/pr/7/whole.onnx", -W),
        ("hf://acme/dense@refs/convert/onnx/onnx/split.onnx", -W),
        ("hf://acme/dense@team%2Fv1/whole.onnx", -W),
        ("hf://models/acme/dense/onnx/split.onnx", W),
        (f"hf://acme/dense@{FIRST}/whole.onnx", -W),
    ],
)
def test_a_model_is_downloaded_with_its_external_data(name, weights):
    assert_same(product(name), X @ weights)


def test_external_data_comes_from_the_commit_of_the_model(hub):
    locate("hf://acme/dense/onnx/split.onnx")
    assert set(hub.asked) == {("main", "onnx/split.onnx"), (SECOND, "onnx/data/w.bin")}


def test_a_folder_is_downloaded_whole_and_alone():
    folder = download_folder("hf://acme/dense/onnx")
    assert_same(product(folder / "split.onnx"), X @ W)
    assert not (folder.parent / "whole.onnx").exists()
    assert_same(product(download_folder("hf://acme/dense") / "whole.onnx"), X @ W)
    with pytest.raises(tilewright.TilewrightError, match="no such folder"):
        download_folder("hf://acme/dense/absent")


def test_a_cached_model_needs_no_network(hub, monkeypatch):
    locate("hf://acme/dense/onnx/split.onnx")
    hub.asked.clear()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_same(product("hf://acme/dense/onnx/split.onnx"), X @ W)
    with pytest.raises(tilewright.TilewrightError, match="not cached"):
        locate("hf://acme/dense/whole.onnx")
    assert not hub.asked


@pytest.mark.parametrize("file", ["split.onnx", "data/w.bin"])
def test_content_may_lie_in_the_store_that_repositories_share(tmp_path, file):
    blob = (locate("hf://acme/dense/onnx/split.onnx").parent / file).resolve()
    shared = tmp_path / "hub/blobs/ab/abcd"
    shared.parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(shared))
    assert_same(product("hf://acme/dense/onnx/split.onnx"), X @ W)


@pytest.mark.parametrize("location", ["../whole.onnx", "../../../../w.bin", "/w.bin"])
def test_nothing_is_fetched_from_outside_the_folder_of_the_model(hub, location):
    hub.commits[SECOND] = files(W, location)
    with pytest.raises(tilewright.TilewrightError, match="not within"):
        product("hf://acme/dense/onnx/split.onnx")
    assert {file for _, file in hub.asked} == {"onnx/split.onnx"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf://", "OWNER/REPOSITORY/FILE"),
        ("https://hub.invalid/acme/dense/whole.onnx", "web address"),
        ("hf://acme/dense", "OWNER/REPOSITORY/FILE"),
        ("hf://acme/dense/../other/m.onnx", "OWNER/REPOSITORY/FILE"),
        ("hf://buckets/acme/dense/whole.onnx", "OWNER/REPOSITORY/FILE"),
        ("hf://ac me/dense/whole.onnx", "no valid name"),
        ("hf://acme/absent/whole.onnx", "does not exist, or is private"),
        ("hf://acme/gated/whole.onnx", "gated"),
        ("hf://acme/dense@v9/whole.onnx", "no such revision"),
        ("hf://acme/dense/absent.onnx", "no such file"),
        ("hf://acme/dense/model.safetensors", "only weights"),
    ],
)
def test_a_wrong_name_is_explained(name, cause):
    with pytest.raises(tilewright.TilewrightError, match=cause):
        tilewright.compile(name)


def test_missing_external_data_is_named(hub):
    del hub.commits[SECOND]["onnx/data/w.bin"]
    with pytest.raises(tilewright.TilewrightError, match=r"w\.bin.*no such file"):
        locate("hf://acme/dense/onnx/split.onnx")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(tilewright.TilewrightError, match=r"\[hub\]"):
        locate("hf://acme/dense/whole.onnx")


def test_commands_and_job_files_take_the_name(tmp_path, capsys):
    name, job = "hf://acme/dense/onnx/split.onnx", tmp_path / "job.toml"
    np.savez(tmp_path / "in.npz", x=X)
    assert succeeds("run", name, "--inputs", tmp_path / "in.npz", "--output", tmp_path / "out.npz")
    assert_same(np.load(tmp_path / "out.npz")["y"], X @ W)
    assert succeeds("explain", name)
    assert succeeds("db", "coverage", name)
    job.write_text(f'budget = "1m"\n[[models]]\npath = "{name}"\n')
    assert succeeds("tune", "--config", job, "--dry-run"), capsys.readouterr()


@pytest.mark.slow
def test_a_model_is_tuned_and_found_by_the_name():
    name = "hf://acme/dense/onnx/split.onnx"
    tilewright.tune(name, budget="2m", trials=1, threads=1)
    assert len(tilewright.TuningLog().jobs(model=name)) == 1


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["from_the_hub.py", "hf://acme/dense/whole.onnx"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/from_the_hub.py"))
    assert "matmul" in capsys.readouterr().out
