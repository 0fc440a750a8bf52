"""Large models start on weights that are mapped from the cache, and must never notice them move."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
from onnx_models import floats, parse

import tilewright
from tilewright.compiler.runtime import cache, mapping

# Three weights of odd sizes with small ones among them, 18 MB in all.
TABLES = {name: floats(rows, 7) for name, rows in {"a": 300_001, "b": 50_003, "c": 290_011}.items()}
SMALL = {"p": floats(7), "q": floats(7)}
MODEL = parse(
    """g (int64[n] i) => (float[n, 7] x, float[n, 7] y, float[n, 7] z) {
        u = Gather(a, i)  x = Add(u, p)  y = Gather(b, i)  w = Gather(c, i)  z = Add(w, q)
    }""",
    **TABLES,
    **SMALL,
).SerializeToString()
ROWS = np.arange(-50_003, 50_003, 97)
EXPECTED = {"x": TABLES["a"][ROWS] + SMALL["p"], "y": TABLES["b"][ROWS], "z": TABLES["c"][ROWS] + SMALL["q"]}


def start():
    return check(tilewright.compile(MODEL, threads=2))


def check(model):
    np.testing.assert_equal(model.run({"i": ROWS}), EXPECTED)
    return model


def mapped_files():
    return Path("/proc/self/maps").read_text().count(str(cache.MODELS.folder))


def weight_files():
    return [entry for entry in cache.MODELS.folder.iterdir() if entry.stat().st_size > 2**20]


@pytest.fixture(autouse=True)
def warm_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MODELS", cache.Shelf(str(tmp_path / "models"), cache.MODELS.share, sharded=False))
    start()


@pytest.fixture
def go(monkeypatch):
    """The move waits for this event."""
    event, move = threading.Event(), mapping._move
    monkeypatch.setattr(mapping, "_move", lambda *arguments: event.wait() and move(*arguments))
    yield event
    event.set()
    mapping.finish_moves()


def test_runs_are_right_before_during_and_after_the_move(go):
    model = start()
    assert mapped_files() == len(TABLES)
    go.set()
    while any(mover.is_alive() for mover in mapping._MOVERS):
        check(model)
    assert mapped_files() == 0
    for entry in weight_files():
        os.truncate(entry, 0)
    check(model)


@pytest.mark.parametrize("lost", range(len(TABLES)))
def test_a_weight_that_is_deleted_before_its_move_stays_mapped(go, lost):
    model = start()
    sorted(weight_files())[lost].unlink()
    go.set()
    mapping.finish_moves()
    assert mapped_files() > 0
    check(model)


@pytest.mark.parametrize("damage", [lambda data: data[:-5000], lambda data: data + b"x", lambda data: b"x" + data[1:]])
def test_a_damaged_weight_is_not_run_and_is_rebuilt(damage):
    entry = weight_files()[0]
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    start()
    assert entry.read_bytes() == whole


def test_a_fork_waits_for_the_move(go):
    model = start()
    threading.Timer(0.05, go.set).start()
    if (child := os.fork()) == 0:
        os._exit(mapped_files() + (not np.array_equal(model.run({"i": ROWS})["y"], EXPECTED["y"])))
    assert os.waitpid(child, 0)[1] == 0
