"""`tilewright.load` calls an export's own entry points, so these test the native guards and shapes too."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xxhash
from onnx_models import assert_same, floats, integers, onnx_runtime, parse

import tilewright
from tilewright import TilewrightError
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.build.ahead import AheadOfTime
from tilewright.compiler.build.driver import driver_binary
from tilewright.compiler.export.describe import manifest_of
from tilewright.compiler.export.scripts import scripts_of
from tilewright.compiler.frontend.load import load
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.script import Script

# Its length is bounded by the table of positions, and two of its outputs are one tensor.
EMBEDDING = parse(
    """embedding (int64[batch, length] ids, float[batch, length, 1] mask)
        => (float[batch, length, 24] y, float[batch, length, 24] same, int64[2] sizes) {
        sizes = Shape(ids)
        length = Gather(sizes, one)
        places = Slice(positions, zero, length, zero)
        words = Gather(table, ids)
        placed = Add(words, places)
        masked = Mul(placed, mask)
        y = MatMul(masked, w)
        same = Identity(y)
    }""",
    table=floats(50, 16),
    positions=floats(100, 16),
    w=floats(16, 24),
    zero=[0],
    one=[1],
)
RECURRENT = parse(
    "lstm (float[steps, 1, 8] x) => (float[steps, 1, 1, 4] y) { y = LSTM<hidden_size=4>(x, w, r) }",
    w=floats(1, 16, 8),
    r=floats(1, 16, 4),
)


def tokens(batch, length):
    return {"ids": integers(0, 50, batch, length), "mask": floats(batch, length, 1)}


def check(exported, model, feeds):
    assert_same(list(exported.run(feeds).values()), onnx_runtime(model, feeds))


def exported(model, folder, **options):
    return tilewright.load(tilewright.export(model, folder, **options).folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tilewright.export(EMBEDDING, tmp_path_factory.mktemp("embedding"), threads=2, records="ignore").folder


@pytest.fixture(scope="module")
def embedding(folder):
    return tilewright.load(folder)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 7), (5, 1), (3, 100), (700, 33), (2, 0)])
def test_free_sizes_stay_free(embedding, sizes):
    check(embedding, EMBEDDING, tokens(*sizes))


def test_an_empty_batch_gives_empty_outputs(embedding):
    y, same, sizes = embedding.run(tokens(0, 5)).values()
    assert (y.shape, same.shape, sizes.tolist()) == ((0, 5, 24), (0, 5, 24), [0, 5])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (tokens(2, 101), "not exported for inputs of these shapes: 'ids' 2x101"),
        (tokens(2, 5) | {"mask": floats(3, 5, 1)}, "not exported for inputs of these shapes"),
        (tokens(2, 5) | {"mask": floats(2, 5)}, "rank 3"),
        (tokens(2, 5) | {"mask": np.ones((2, 5, 1))}, "must be float32"),
        ({"ids": integers(0, 50, 2, 5)}, "'mask' is missing"),
        (tokens(2, 5) | {"ids": np.full((2, 5), 50)}, r"node 'words' \(Gather\): an index is out of range"),
    ],
)
def test_bad_inputs_are_refused_and_do_no_harm(embedding, feeds, message):
    with pytest.raises(TilewrightError, match=message):
        embedding.run(feeds)
    check(embedding, EMBEDDING, tokens(2, 5))


def test_outputs_go_where_they_are_asked_to(embedding):
    mine, feeds = np.empty((2, 5, 24), np.float32), tokens(2, 5)
    assert embedding.run(feeds, out={"same": mine})["same"] is mine
    assert_same(mine, onnx_runtime(EMBEDDING, feeds)[1])


def test_concurrent_callers_get_their_own_results(embedding):
    cases = [tokens(40 + n, 50) for n in range(4)]
    expected = [embedding.run(feeds)["y"] for feeds in cases]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(lambda feeds: embedding.run(feeds)["y"], cases * 20))
    assert_same(found, expected * 20, rtol=0, atol=0)


def test_the_manifest_tells_the_sizes_that_are_served(folder):
    manifest = json.loads((folder / "export.json").read_text())
    assert "1 <= batch, 1 <= length <= 100" in manifest["variants"]
    assert manifest["outputs"][0] == {"name": "y", "type": "float32", "shape": ["batch", "length", 24]}


def test_loading_imports_no_onnx_and_survives_a_fork(folder):
    script = f"""
import os, sys, numpy as np, tilewright
model = tilewright.load({str(folder)!r})
feeds = {{"ids": np.ones((300, 50), np.int64), "mask": np.ones((300, 50, 1), np.float32)}}
before = model.run(feeds)["y"]
if not (child := os.fork()):
    os._exit(not np.array_equal(model.run(feeds)["y"], before) or len(os.listdir("/proc/self/task")) < 2)
assert os.waitpid(child, 0)[1] == 0
assert not {{"onnx", "google.protobuf", "sqlalchemy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.parametrize("freestanding", [False, True])
def test_loops_and_their_copies_run_in_both_forms(tmp_path, freestanding):
    model = exported(RECURRENT, tmp_path, shapes={"x": (range(2, 30), 1, 8)}, freestanding=freestanding)
    for steps in (2, 29, 200):
        check(model, RECURRENT, {"x": floats(steps, 1, 8)})
    with pytest.raises(TilewrightError, match="not exported for"):
        model.run({"x": floats(1, 1, 8)})


BRANCHES = parse(
    """g (float[n] x, bool c) => (int64[1, m] places, float[k] y) {
        kept = Relu(x)
        places = NonZero(kept)
        y = If<then_branch = a () => (float[k] some) { flat = Squeeze(places, zero)  some = Gather(kept, flat) },
               else_branch = b () => (float[k] both) { both = Concat<axis = 0>(kept, x) }>(c)
    }""",
    zero=[0],
)


@pytest.mark.parametrize("freestanding", [False, True])
def test_shapes_and_branches_may_depend_on_data(tmp_path, freestanding):
    model = exported(BRANCHES, tmp_path, shapes={"x": (range(1, 10**6),)}, freestanding=freestanding)
    for x in (floats(9), -abs(floats(4)), np.float32([3]), floats(200_000), floats(30)):
        for condition in (True, False):
            check(model, BRANCHES, {"x": x, "c": np.array(condition)})
    mine = np.empty(18, np.float32)
    assert model.run({"x": floats(9), "c": False}, out={"y": mine})["y"] is mine
    subprocess.run(["cc", "example.c", "g.o", "-pthread", "-o", "example"], cwd=tmp_path, check=True)
    printed = subprocess.run(["./example"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert [line.partition("]")[2] for line in printed.splitlines()] == [" 0 1 2 3", " 1 1 1 1"]


@pytest.mark.parametrize("freestanding", [False, True])
def test_a_run_that_is_repeated_for_room_keeps_its_seeded_draws(tmp_path, freestanding):
    graph = parse(
        "g (float[99] x) => (int64[1, m] y) { u = RandomUniformLike<seed = 3.0>(x)  r = Round(u)  y = NonZero(r) }"
    )
    model, compiled = exported(graph, tmp_path, freestanding=freestanding), tilewright.compile(graph)
    for _ in range(3):
        np.testing.assert_equal(model.run({"x": floats(99)}), compiled.run({"x": floats(99)}))


def test_a_model_with_very_many_outcomes_serves_data_like_its_samples(tmp_path):
    layers = " ".join(f"p{n} = NonZero(x{n})  x{n + 1} = Cast<to = 1>(p{n})" for n in range(5))
    graph = parse(f"g (float[9] x0) => (float[2, m] x5) {{ {layers} }}")
    assert "too many places" in tilewright.export(graph, tmp_path).summary
    model = tilewright.load(tmp_path)
    check(model, graph, {"x0": np.maximum(floats(9), 0)})
    with pytest.raises(TilewrightError, match="the shapes that this data leads to"):
        model.run({"x0": np.zeros(9, np.float32)})


def test_ctrl_c_stops_a_run_and_leaves_the_model_usable(tmp_path):
    graph = parse(
        """g (int64 steps, bool go, float x) => (float y) {
            y = Loop<body = b (int64 i, bool c, float s) => (bool d, float t) {
                t = Neg(s)  d = Identity(c)
            }>(steps, go, x)
        }"""
    )
    model = exported(graph, tmp_path)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            model.run({"steps": 2**60, "go": True, "x": 1.0})
        assert model.run({"steps": 3, "go": True, "x": 1.0})["y"] == -1


def test_an_export_runs_where_only_numpy_is_installed(folder):
    script = f"""
import sys
import numpy as np

class Slim:
    def find_spec(name, *_):
        assert name.partition(".")[0] in {{*sys.stdlib_module_names, "numpy", "tilewright"}}, name

sys.modules["org"] = None  # Python 3.11 looks for Jython.
sys.meta_path.insert(0, Slim)
import tilewright
outputs = tilewright.load({str(folder)!r}).run({{"ids": [[1, 2]], "mask": np.ones((1, 2, 1), np.float32)}})
assert outputs["sizes"].tolist() == [1, 2]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_an_export_in_the_first_format_still_loads(folder, tmp_path):
    old = Path(shutil.copytree(folder, tmp_path / "old"))
    content = json.loads((old / "export.json").read_text()) | {"version": 1}
    del content["checksum"]
    content["files"] = {name: xxhash.xxh3_128_hexdigest((old / name).read_bytes()) for name in content["files"]}
    content["checksum"] = xxhash.xxh3_128_hexdigest(json.dumps(content, sort_keys=True).encode())
    (old / "export.json").write_text(json.dumps(content))
    check(tilewright.load(old), EMBEDDING, {"ids": np.array([[1, 2]]), "mask": floats(1, 2, 1)})


def test_an_output_that_is_listed_twice_keeps_both_places(tmp_path):
    twice = parse("g (float[3] x) => (float[3] a, float[3] a, float[3] b) { a = Neg(x)  b = Abs(x) }")
    x, out = floats(3), {"a": np.empty(3, np.float32)}
    model = exported(twice, tmp_path)
    assert "outputs[1]: 'a'" in (tmp_path / "g.h").read_text()
    for outputs in (model.run({"x": x}), model.run({"x": x}, out)):
        np.testing.assert_equal(outputs, {"a": -x, "b": abs(x)})


@pytest.mark.parametrize("freestanding", [False, True])
def test_each_run_draws_anew_and_a_seed_repeats_the_sequence(tmp_path, freestanding):
    noise = parse(
        """g (float[9] x) => (float[9] seeded, float[9] free) {
            seeded = RandomUniformLike<seed = 3.0>(x)  free = RandomUniformLike(x)
        }"""
    )
    models = exported(noise, tmp_path, freestanding=freestanding), tilewright.load(tmp_path), tilewright.compile(noise)
    runs = [[model.run({"x": floats(9)}) for _ in range(3)] for model in models]
    seeded, free = (np.array([[outputs[name] for outputs in own] for own in runs]) for name in ("seeded", "free"))
    assert (seeded == seeded[0]).all()
    assert len(np.unique(seeded[0])) == len(np.unique(free[0])) == 27
    assert (free[0] == free[1]).all() == freestanding


def test_a_rank_may_differ_between_variants(tmp_path):
    graph = parse("g (float[n, 3] x) => (float[] y) { y = Squeeze(x) }")
    model = exported(graph, tmp_path)
    assert [model.run({"x": floats(n, 3)})["y"].shape for n in (1, 4)] == [(3,), (4, 3)]


def test_inputs_with_defaults_are_built_in_and_constants_come_out(tmp_path):
    graph = parse("g (float[2] b) => (float[2] y, float[2] c) { y = Neg(b) }", b=floats(2), c=floats(2, seed=1))
    check(exported(graph, tmp_path), graph, {})


def test_a_slice_to_the_end_is_no_overflow(tmp_path):
    graph = parse("g (float[n] x) => (float[m] y) { y = Slice(x, start, end) }", start=[3], end=[2**63 - 1])
    model = exported(graph, tmp_path, shapes={"x": (None,)})
    for n in (0, 1, 3, 4, 5000):
        check(model, graph, {"x": floats(n)})


def test_unpadded_windows_give_free_sizes_a_floor_instead_of_a_variant_for_each_small_size(tmp_path):
    layers = " ".join(f"x{n + 1} = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x{n})" for n in range(3))
    graph = parse(f"g (float[1, 1, h, w] x0) => (float[1, 1, a, b] x3) {{ {layers} }}")
    assert "1 variant, " in (summary := tilewright.export(graph, tmp_path).summary)
    assert "It serves 'h' from 8 up and 'w' from 8 up." in summary
    model = tilewright.load(tmp_path)
    check(model, graph, {"x0": floats(1, 1, 8, 301)})
    with pytest.raises(TilewrightError, match="not exported for"):
        model.run({"x0": floats(1, 1, 7, 301)})


def test_the_variant_that_was_tuned_nearest_is_preferred():
    target, model = host.resolve_target(), load(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    short, long = (Advice(default_advisor(target, 1)({}).picker, shapes={"x": (n,)}) for n in (16, 256))

    def advisor(shapes):
        return short if shapes["x"][0] <= 64 else long

    ahead = AheadOfTime(model, target=target, threads=1, shapes={}, inputs={}, advisor=advisor)
    manifest = manifest_of(ahead, "g", False, "")

    def distance(variant, n):
        notes, inputs = np.array([2**62]), np.array([0, 0, n])
        Script(scripts_of(variant, manifest).admit, {}, driver_binary(), [])((inputs, inputs, notes))
        return notes[0]

    for n in (2, 16, 60, 70, 10**6):
        chosen = min(ahead.variants, key=lambda variant: distance(variant, n))
        assert chosen.advice is advisor({"x": (n,)}) and chosen.hints == chosen.advice.shapes["x"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def rewrite(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "harm", "message"),
    [
        ("embedding.weights", flip_a_bit, "cut short or damaged"),
        ("embedding.weights", lambda path: os.truncate(path, 100), "cut short or damaged"),
        ("embedding.weights", Path.unlink, "cannot be read"),
        ("embedding.o", flip_a_bit, "embedding.o is damaged"),
        ("embedding.o", Path.unlink, "cannot read"),
        ("export.json", rewrite('"max_rank": 3', '"max_rank": 1'), "export.json is damaged"),
        ("export.json", lambda path: path.write_text("[]"), "export.json is damaged"),
        ("export.json", rewrite('"version": 2', '"version": 3'), "format version 3"),
        ("export.json", Path.unlink, "not the folder of an export"),
    ],
)
def test_a_damaged_export_is_refused(folder, tmp_path, file, harm, message):
    shutil.copytree(folder, tmp_path / "copy")
    harm(tmp_path / "copy" / file)
    with pytest.raises(TilewrightError, match=message):
        tilewright.load(tmp_path / "copy")


def test_the_example_prints_the_same_from_c_and_from_python():
    example = Path(__file__).parents[2] / "examples" / "export_to_c.py"
    printed = subprocess.run([sys.executable, example], check=True, capture_output=True, text=True, timeout=300).stdout
    from_c, from_python = (np.array(line.split("]")[1].split(), float) for line in printed.splitlines()[-2:])
    assert from_c.size == 4
    np.testing.assert_allclose(from_c, from_python, rtol=1e-3)
