"""Job files as people write and save them."""

import codecs
from pathlib import Path

import onnx
import pytest
from onnx_models import parse

from tilewright import TilewrightError
from tilewright.base.options import SearchOptions
from tilewright.batch.job import read_job
from tilewright.interop import hub

# Files like this one are in people's repositories. Every later release must read it so: add to it, and change nothing.
FORMAT_1 = """\
format = 1
budget = "1h30m"
db = "logs/é.db"
threads = [1, 4]
target = "avx2"
precision = "bf16"

[search]
strategy = "optuna"
seed = 7
trials = 50
early_stop = false

[[models]]
path = "a.onnx"
shapes = { ids = "1x128" }
weight = 3

[[models]]
path = "/b.onnx"
inputs = "b.npz"
threads = 2
target = "sse"
precision = "f32"
"""
MODEL = '[[models]]\npath = "a.onnx"\n'


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        (tmp_path / "job.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(tmp_path / "job.toml", **flags)

    return read


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\r"),
    ],
)
def test_format_1_keeps_its_meaning(read, tmp_path, mark, encoding, line_end):
    job = read(mark + FORMAT_1.replace("\n", line_end).encode(encoding))
    assert (job.budget, job.db, job.search) == (
        5400,
        str(tmp_path / "logs/é.db"),
        SearchOptions(50, 7, "optuna", False),
    )
    assert [tuple(vars(item).values())[:10] for item in job.items] == [
        ("a.onnx", tmp_path / "a.onnx", {"ids": [(1, 128)]}, None, 1, "avx2", "bf16", 1.5, False, None),
        ("a.onnx", tmp_path / "a.onnx", {"ids": [(1, 128)]}, None, 4, "avx2", "bf16", 1.5, False, None),
        ("/b.onnx", Path("/b.onnx"), {}, tmp_path / "b.npz", 2, "sse", "f32", 1, False, None),
    ]


def test_flags_override_the_file_and_each_model(read):
    job = read(FORMAT_1, budget="90s", db="here.db", threads=3, target="native", seed=0, early_stop=True, force=True)
    assert (job.budget, job.db, job.search) == (90, "here.db", SearchOptions(50, 0, "optuna", True, True))
    assert [(i.threads, i.target, i.precision, i.weight) for i in job.items] == [
        (3, "native", "bf16", 3),
        (3, "native", "f32", 1),
    ]


@pytest.mark.parametrize("budget", ['"120s"', '"2 min"', '"2 Minutes"', '"0h2m"', '"1 min 60 sec"', "120", "120.0"])
def test_spellings_of_a_budget(read, budget):
    assert read(f"budget = {budget}\n{MODEL}").budget == 120


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ('"1x128"', [(1, 128)]),
        ('"1 \N{MULTIPLICATION SIGN} 128"', [(1, 128)]),
        ("[1, 128]", [(1, 128)]),
        ("[]", [()]),
        ('"1x16,64"', [(1, 16), (1, 64)]),
        ("[1, [16, 64]]", [(1, 16), (1, 64)]),
        ('["1x16", [8, 128]]', [(1, 16), (8, 128)]),
        ("[[1, 16], [8, 128]]", [(1, 16), (8, 128)]),
    ],
)
def test_spellings_of_shapes(read, text, shapes):
    assert read(f"budget = 1\n{MODEL}shapes.input.1 = {text}").items[0].shapes == {"input.1": shapes}


def test_paths_start_at_the_job_file(read, tmp_path):
    job = read("budget = 1\ndb = 'sqlite:///my%20log.db'\n[[models]]\npath = 'models\\new.onnx'")
    assert (job.db, job.items[0].path) == (str(tmp_path / "my log.db"), tmp_path / "models/new.onnx")
    assert read(f"budget = 1\ndb = 'postgresql://me@server/log'\n{MODEL}").db == "postgresql://me@server/log"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"budgte = 1\n{MODEL}", ["'budgte' at the top level", "did you mean 'budget'"]),
        (f"{MODEL}{MODEL}wieght = 2", ["'wieght' in [[models]] number 2", "did you mean 'weight'"]),
        (f"[search]\nearly-stop = true\n{MODEL}", ["in [search]", "did you mean 'early_stop'"]),
        ('[[model]]\npath = "a.onnx"', ["did you mean 'models'"]),
        (f"{MODEL}budget = 1", ["put 'budget' at the top"]),
        (f"seed = 1\n{MODEL}", ["put 'seed' under [search]"]),
        ('[models]\npath = "a.onnx"', ["[[models]]"]),
        ("[[models]]\nweight = 1", ["'path' is missing in [[models]] number 1"]),
        ("", ["no list of models"]),
        (MODEL, ["no budget", "--budget"]),
        (f"budget = 'soon'\n{MODEL}", ["budget at the top level", "'soon'", "90s"]),
        (f"{MODEL}shapes.x = [1, -1]", ["shapes.x in [[models]] number 1", "1x128"]),
        (f"{MODEL}shapes.x = '1, 128'", ["shapes.x", "1x128"]),
        (f"{MODEL}shapes.x = 1x128", ["line 3", "quotes"]),
        (f"{MODEL}shapes = '1x128'", ["shapes in", "table"]),
        (f"{MODEL}weight = nan", ["weight in"]),
        (f"{MODEL}threads = [1, true]", ["threads in", "True"]),
        (f"{MODEL}target = 'avx3'", ["avx3", "avx2"]),
        (f"[search]\nstrategy = 'best'\n{MODEL}", ["strategy in [search]", "'optuna'"]),
        ('[[models]]\npath = "models\\new.onnx"', ["control character", "forward slashes"]),
        (f"format = 2\nnovelty = 1\n{MODEL}", ["format 2", "upgrade"]),
        ("budget =\N{NO-BREAK SPACE}1", ["line 1", "NO-BREAK SPACE"]),
        (f"```toml\n{MODEL}```", ["code fence"]),
        (b"\n# \xe9\n", ["line 2", "UTF-8"]),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(read, content, words):
    with pytest.raises(TilewrightError) as caught:
        read(content)
    assert all(word in str(caught.value) for word in ["job.toml", *words]), caught.value


@pytest.mark.parametrize("line", ["dbs = '{}'", "db = ['{}']", "db = {}"])
def test_no_message_repeats_a_password(read, line):
    with pytest.raises(TilewrightError) as caught:
        read(line.format("postgresql://me:hunter2@server/log") + f"\n{MODEL}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("start", ["postgresql:/", "postgresql:", "postgres//"])
def test_a_mistyped_url_does_not_become_the_name_of_a_file(read, start):
    with pytest.raises(TilewrightError, match=r"db at the top level.*no valid") as caught:
        read(f"budget = 1\ndb = '{start}me:hunter2@server/log'\n{MODEL}")
    assert "hunter2" not in str(caught.value)


def test_a_name_on_the_hub_stays_as_it_is_written(read, tmp_path, monkeypatch):
    name, asked = "hf://acme/net@v1/onnx/model.onnx", []
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"), tmp_path / "cached.onnx")
    monkeypatch.setattr(hub, "download", lambda name: asked.append(name) or tmp_path / "cached.onnx")
    [item] = read(f"budget = 1\n[[models]]\npath = '{name}'").items
    assert item.load().sizes == [{"x": (4,)}]
    assert [item.name, item.as_dict()["path"], *asked] == [name] * 3
