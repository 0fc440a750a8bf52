"""`tune --config` with real models, workers and logs."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import EXPECTED, X, command, dense
from onnx_models import assert_same, parse

import tilewright

EXAMPLES = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))


def save(folder, models):
    for name, model in models.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_run(example, tmp_path):
    models = {
        "model.onnx": dense(),
        "models/encoder.onnx": parse("g (int64[b, n] input_ids) => (int64[b, n] y) { y = Neg(input_ids) }"),
        "models/classifier.onnx": parse("g (float[b, 3, h, w] image) => (float[b, 3, h, w] y) { y = Relu(image) }"),
        "models/speech.onnx": dense("frames"),
    }
    save(tmp_path, models)
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples/speech.npz", x=X)
    report = command(f"tune --config {shutil.copy(example, tmp_path)} --trials 1 --threads 1 --budget 3m --json").json
    assert {(model["trials"], model["error"]) for model in report["models"]} == {(1, None)}
    for model in report["models"]:
        tilewright.compile(model["path"], db=report["log"], threads=1, records="require")


def test_shared_kernels_are_tuned_once_and_a_broken_model_stops_nothing(tmp_path):
    relu = "(float[64] {0}) => (float[64] y) {{ y = Relu({0}) }}"
    save(tmp_path, {"a.onnx": parse("a " + relu.format("x")), "b.onnx": parse("b " + relu.format("z"))})
    (tmp_path / "broken.onnx").write_text("<html>")
    models = "".join(f"[[models]]\npath = '{name}.onnx'\n" for name in ("a", "broken", "b"))
    (tmp_path / "job.toml").write_text(f"budget = '10 min'\ndb = 'log.db'\nthreads = 1\n{models}")

    def job(options, *fields):
        outcome = command(f"tune --config {tmp_path}/job.toml --json {options}")
        report = json.loads(outcome.out)
        assert (outcome.status, report["failed"]) == (1, [str(tmp_path / "broken.onnx")]), outcome.err
        a, broken, b = report["models"]
        assert "web page" in broken["error"]
        return [tuple(model[field] for field in fields) for model in (a, b)]

    files = set(tmp_path.iterdir())
    assert job("--dry-run", "budget", "kernels", "shared", "tuned", "settled") == [(300, 1, 1, 0, 0)] * 2
    assert set(tmp_path.iterdir()) == files

    (first, trials), second = job("", "status", "trials")
    assert (first, trials > 0, second) == ("settled", True, ("settled", 0))
    assert job("--dry-run", "tuned", "settled") == [(1, 1)] * 2
    assert job("--dry-run --force", "tuned", "settled") == [(1, 0)] * 2


def test_the_plan_and_the_result_as_tables(tmp_path):
    save(tmp_path, {"free.onnx": dense("rows")})
    models = "[[models]]\npath = 'free.onnx'\nshapes.x = '24x48'\n[[models]]\npath = \"gone\u202e.onnx\""
    (tmp_path / "job.toml").write_text(f"budget = '3m'\nthreads = 1\n[search]\ntrials = 2\n{models}")
    for options, row in [("--dry-run", "free.onnx 1 x=24x48 3m 1 0 0 0"), ("", "free.onnx 1 tuned 2")]:
        outcome = command(f"tune --config {tmp_path}/job.toml {options}")
        assert outcome.status == 1
        assert row in " ".join(outcome.out.split())
        assert r"gone\u202e.onnx failed: cannot read" in outcome.out
    assert_same(tilewright.compile(tmp_path / "free.onnx", threads=1, records="require").run({"x": X})["y"], EXPECTED)


def test_a_models_remedy_is_in_the_job_files_words(tmp_path):
    save(tmp_path, {"one/model.onnx": dense("rows")})
    (tmp_path / "job.toml").write_text("budget = 60\n[[models]]\npath = 'one/model.onnx'")
    printed = command(f"tune --config {tmp_path}/job.toml").out
    assert "one/model.onnx failed" in printed
    assert 'try: shapes = { "x" = "1x48" }' in printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--config none.toml", "cannot read the job file"),
        ("job.toml", "--config"),
        ("a.onnx --config job.toml", "names the models"),
        ("a.onnx --dry-run", "job file"),
        ("--config job.toml --trials 0", "trials must be"),
        ("--config job.toml --target avx3", "avx3"),
        ("--config job.toml --db a.onnx", "a.onnx"),
    ],
)
def test_a_mistake_of_the_whole_job_is_bad_input(tmp_path, monkeypatch, options, words):
    save(tmp_path, {"a.onnx": dense()})
    (tmp_path / "job.toml").write_text("budget = 60\n[[models]]\npath = 'a.onnx'")
    monkeypatch.chdir(tmp_path)
    outcome = command(f"tune {options}")
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
