"""`InferenceSession` answers as ONNX Runtime's does, and a library that was written for that one runs on it."""

import functools
import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_same, floats, parse

import tilewright
from tilewright import session as ort
from tilewright.notation import einsum, kernel

ROOT = Path(__file__).parents[2]
FEEDS = {"x": floats(3, 4), "ids": np.array([[2, 0]]), "items": [floats(2), floats(2, seed=1)]}
METADATA = ("producer_name", "graph_name", "domain", "description", "graph_description", "version")


def model():
    built = parse(
        """g (float[batch, 4] x, int64[1, ?] ids, seq(float[2]) items, float[4] bias)
            => (float[batch, 4] y, float[?, ?, ?] picked, total, seq(float[2]) same, bool[batch, 4] above) {
            y = Add(x, bias)
            picked = Gather(y, ids)
            total = ReduceSum<keepdims = 0>(x)
            same = Identity(items)
            above = Greater(x, bias)
        }""",
        bias=floats(4),
    )
    built.producer_name, built.domain, built.doc_string, built.graph.doc_string = "tests", "org.example", "é", "inner"
    onnx.helper.set_model_props(built, {"labels": "cat\ndog", "": "語"})
    return built


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    path = tmp_path_factory.mktemp("session") / "model.onnx"
    onnx.save(model(), path)
    both = tilewright.InferenceSession(path), onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    path.unlink()
    return both


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_values_are_described_alike(sessions, method):
    ours, theirs = ([(v.name, v.type, v.shape) for v in getattr(session, method)()] for session in sessions)
    assert ours == theirs


@pytest.mark.parametrize("field", [*METADATA, "custom_metadata_map"])
def test_metadata_is_alike(sessions, field):
    ours, theirs = (getattr(session.get_modelmeta(), field) for session in sessions)
    assert ours == theirs


@pytest.mark.parametrize("names", [None, [], ["total", "y"], ("picked",)])
@pytest.mark.parametrize("changed", [{}, {"bias": floats(4, seed=1)}, {"ids": [[1, 1, 0]], "x": floats(2, 4).tolist()}])
def test_runs_are_alike(sessions, names, changed):
    ours, theirs = (session.run(output_names=names, input_feed=FEEDS | changed) for session in sessions)
    assert type(ours) is list
    assert_same(ours, theirs)


@pytest.mark.parametrize(("x", "shape"), [("float32[m, k]", ["m", 3]), ("float32[..., k]", [])])
def test_the_results_of_a_kernel_are_described(x, shape):
    @kernel(x=x, w="float32[k, 3]")
    def product(x, w):
        return {"y": (y := einsum("mk,kn->mn", x, w)), "above": y > 0}

    described = [(v.name, v.type, v.shape) for v in ort.InferenceSession(product).get_outputs()]
    assert described == [("y", "tensor(float)", shape), ("above", "tensor(bool)", shape)]


def test_a_description_is_the_callers_to_change(sessions):
    sessions[0].get_inputs()[0].shape[0] = 1
    sessions[0].get_modelmeta().custom_metadata_map.clear()
    assert sessions[0].get_inputs()[0].shape == ["batch", 4]
    assert sessions[0].get_modelmeta().custom_metadata_map


@pytest.mark.parametrize(
    ("names", "feeds", "cause"),
    [
        (["z"], FEEDS, "no output named 'z'"),
        ("y", FEEDS, "must be a list"),
        (FEEDS, None, "must be a list"),
        (None, {"x": FEEDS["x"]}, "'ids'"),
        (None, FEEDS | {"x": np.zeros((3, 4))}, "must be float32"),
    ],
)
def test_a_bad_call_is_refused(sessions, names, feeds, cause):
    with pytest.raises(tilewright.TilewrightError, match=cause):
        sessions[0].run(names, feeds)


def test_the_options_set_the_threads(monkeypatch):
    options, compile_ = ort.SessionOptions(), tilewright.api.compile
    options.intra_op_num_threads, options.enable_mem_reuse = 3, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    compiled = []
    monkeypatch.setattr(tilewright.api, "compile", lambda *a, **k: compiled.append(compile_(*a, **k)) or compiled[0])
    session = ort.InferenceSession(model().SerializeToString(), options, [("CPUExecutionProvider", {})])
    assert (compiled[0].threads, session.get_session_options()) == (3, options)


def test_onnx_runtimes_own_options_are_refused_since_they_may_hide_weights():
    with pytest.raises(tilewright.TilewrightError, match=r"try: tilewright\.session\.SessionOptions"):
        ort.InferenceSession(model(), onnxruntime.SessionOptions())


def test_options_replace_initializers(tmp_path):
    def product(options):
        return ort.InferenceSession(tmp_path / "m.onnx", options).run(None, {"x": x})[0]

    x, (own, shared, external) = floats(2, 40), floats(3, 40, 40)
    built = parse("g (float[2, 40] x) => (float[2, 40] y) { y = MatMul(x, w) }", w=own)
    onnx.save(built, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    options = ort.SessionOptions()
    assert_same(product(options), x @ own)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(shared))
    options.add_initializer("of another model", shared)
    assert_same(product(options), x @ shared)
    (tmp_path / "w.bin").unlink()
    options.add_external_initializers(["w"], [onnxruntime.OrtValue.ortvalue_from_numpy(external)])
    for _ in ("cold", "warm"):
        assert_same(product(options), x @ external)
    options.add_external_initializers(["v"], [external])
    with pytest.raises(tilewright.TilewrightError, match="no initializer named 'v'"):
        product(options)
    options.add_initializer("w", x)
    with pytest.raises(tilewright.TilewrightError, match=r"'w' is float\[40, 40\], but got float32\[2, 40\]"):
        product(options)


def test_an_output_that_is_listed_twice_keeps_both_places():
    twice = parse("g (float[3] x) => (float[3] a, float[3] a, float[3] b) { a = Neg(x)  b = Abs(x) }")
    x, session = floats(3), ort.InferenceSession(twice)
    assert [output.name for output in session.get_outputs()] == ["a", "a", "b"]
    for outputs in (session.run(None, {"x": x}), tilewright.onnx_backend.prepare(twice).run([x])):
        np.testing.assert_equal(list(outputs), [-x, -x, abs(x)])
        assert outputs[0] is not outputs[1]


def test_a_scalar_input_may_have_the_shape_of_one_element():
    session = ort.InferenceSession(parse("g (float x) => (float y) { y = Neg(x) }"), max_error=0)
    (y,) = session.run(None, {"x": np.float32([2])})
    assert (y.shape, y) == ((), -2)


def test_what_is_not_honoured_is_said():
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(model(), providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="no keyword 'provider'"):
        ort.InferenceSession(model(), provider="CPUExecutionProvider")
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        ort.InferenceSession(model(), options)
    with pytest.raises(tilewright.TilewrightError, match="sess_options"):
        ort.InferenceSession(model(), ["CPUExecutionProvider"])
    with pytest.raises(tilewright.TilewrightError, match="never tuned"):
        ort.InferenceSession(model(), records="require")


def test_the_module_needs_no_import_of_its_own(monkeypatch):
    monkeypatch.delattr(tilewright, "session")
    assert tilewright.session is ort


def test_magika_tells_the_same_file_types(monkeypatch, request, capsys):
    """The example runs Google's library, unchanged, on Tilewright."""
    files = [ROOT / "tilewright/api.py", ROOT / "docs/performance.svg", ROOT / "docs/usage.md"]
    expected = importlib.import_module("magika").Magika().identify_paths(files)
    for module in (onnxruntime, onnxruntime.capi.onnxruntime_inference_collection):
        request.addfinalizer(functools.partial(setattr, module, "__class__", type(module)))
    monkeypatch.setattr(sys, "argv", ["drop_in.py", *map(str, files)])
    example = runpy.run_path(str(ROOT / "examples/drop_in.py"), run_name="__main__")
    assert isinstance(example["magika"]._onnx_session, ort.InferenceSession)
    assert [r.output.label for r in example["results"]] == [r.output.label for r in expected]
    assert_same(np.array([r.score for r in example["results"]]), np.array([r.score for r in expected]))
    assert "python" in capsys.readouterr().out
