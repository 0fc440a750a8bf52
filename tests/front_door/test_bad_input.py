"""Each gets one message and status 2, and no file changes."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import pytest
from command_line import X, command, dense, lay_out
from onnx_models import parse


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lay_out(tmp_path)
    content = dense().SerializeToString()
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "truncated.onnx").write_bytes(content[: len(content) // 2])
    (tmp_path / "notes.txt").write_text("Neither a model, nor arrays, nor a log.\n" * 40)
    onnx.save(parse("g (float[2] x) => (float[2] y) { a = Frobnicate(x)  y = Twiddle(a) }"), "unknown.onnx")
    onnx.save(parse("g (int64[1] i) => (float[1] y) { y = Gather(t, i) }", t=np.float32([1, 2])), "gather.onnx")
    arrays = {"none": {}, "narrow": {"x": X[:, :5]}, "double": {"x": X.astype(float)}, "extra": {"x": X, "z": X}}
    arrays |= {"pickled": {"x": np.array([{}])}, "outside": {"i": np.int64([5])}, "out": {"earlier": X}}
    for name, values in arrays.items():
        np.savez(name, **values)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:500])
    os.symlink("in.npz", "link.npz")
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("create table customers (name)")
    return tmp_path


@pytest.fixture
def refused(folder, default_log):
    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    def check(line, *words):
        before, outcome = contents(), command(line)
        assert (outcome.status, outcome.out) == (2, "")
        assert outcome.err.count("error: ") == 1
        assert all(word in outcome.err for word in words), outcome.err
        assert contents() == before
        assert not default_log.exists()

    return check


COMMANDS = ["tune", "run --output out.npz", "bench", "explain"]


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.onnx", ["missing.onnx", "No such file"]),
        (".", ["folder"]),
        ("empty.onnx", ["empty"]),
        ("truncated.onnx", ["truncated"]),
        ("notes.txt", ["not an ONNX model"]),
        ("unknown.onnx", ["Frobnicate", "Twiddle"]),
        ("dense.onnx --inputs missing.npz", ["missing.npz", "No such file"]),
        ("dense.onnx --inputs notes.txt", ["not an .npz"]),
        ("dense.onnx --inputs cut.npz", ["not an .npz"]),
        ("dense.onnx --inputs pickled.npz", ["not an .npz"]),
        ("dense.onnx --inputs narrow.npz", ["'x'", "48"]),
        ("dense.onnx --inputs double.npz", ["'x'", "float32", "float64"]),
        ("dense.onnx --inputs extra.npz", ["'z'"]),
        ("dense.onnx --inputs in.npz --db notes.txt", ["notes.txt", "log"]),
        ("dense.onnx --inputs in.npz --db dense.onnx", ["dense.onnx", "log"]),
        ("dense.onnx --inputs in.npz --db other.db", ["other.db", "log"]),
        ("dense.onnx --inputs in.npz --threads 0", ["threads"]),
        ("dense.onnx --inputs in.npz --target z80", ["z80", "avx2"]),
    ],
)
def test_every_command_refuses(refused, name, arguments, words):
    refused(f"{name} {arguments}", *words)


@pytest.mark.parametrize("name", ["tune", "bench", "explain"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", ["'x'", "'rows'", "--shape x="]),
        ("--shape 24x48", ["--shape input_ids=1x128"]),
        ("--shape x=24x-48", ["x=24x-48"]),
        ("--shape x=24x47", ["'x'", "47"]),
        ("--shape x=24", ["'x'", "48"]),
        ("--shape z=24x48", ["'z'"]),
    ],
)
def test_a_free_dimension_needs_a_size_that_fits(refused, name, options, words):
    refused(f"{name} free.onnx {options}", *words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run dense.onnx", ["'x'"]),
        ("run dense.onnx --inputs none.npz --output out.npz", ["'x'"]),
        ("run gather.onnx --inputs outside.npz --output out.npz", ["Gather"]),
        ("run dense.onnx --inputs in.npz --db missing.db", ["no tuning log"]),
        ("run dense.onnx --inputs in.npz --records require", ["required"]),
        ("tune dense.onnx --budget soon", ["soon", "90s"]),
        ("tune dense.onnx --budget 0", ["budget"]),
        ("bench dense.onnx --seconds nan", ["--seconds"]),
        ("bench free.onnx --shape x=8,16x48", ["one shape"]),
        ("explain free.onnx --shape x=999999999999999x48", ["GiB"]),
        ("explain dense.onnx --kernel 9", ["no kernel 9"]),
        ("explain dense.onnx --kernel 0 --stage dot", ["whole model"]),
        ("explain dense.onnx --profile --stage llvm", ["--profile"]),
        ("db best", ["no tuning log"]),
        ("db best --db notes.txt", ["notes.txt"]),
        ("db best --db other.db", ["other.db"]),
        ("db best missing.onnx", ["missing.onnx"]),
    ],
)
def test_one_command_refuses(refused, line, words):
    refused(line, *words)


@pytest.mark.parametrize("output", ["dense.onnx", "in.npz", "link.npz", "other.db", "notes.txt", ".", "no/out.npz"])
def test_the_output_replaces_nothing_but_an_earlier_result(refused, output):
    refused(f"run dense.onnx --inputs in.npz --output {output}", "--output")


def test_the_output_does_not_take_the_place_of_a_log_to_come(refused, default_log):
    refused(f"run dense.onnx --inputs in.npz --output {default_log}", "--output")


def test_a_write_that_fails_halfway_leaves_the_earlier_result(refused, monkeypatch):
    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    refused("run dense.onnx --inputs in.npz --output out.npz", "No space left")


@pytest.mark.parametrize("line", ["frobnicate", "run dense.onnx --threads many", "explain dense.onnx --stage html"])
def test_a_usage_error_exits_alike(line):
    outcome = command(line)
    assert (outcome.status, outcome.out) == (2, "")
