"""What programs and libraries use of ONNX Runtime beyond `run`."""

import os
import pickle
import queue
import shlex
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_same, floats, parse
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import tilewright
from tilewright import session as ort
from tilewright.session import capture

X, W = floats(3, 40), floats(40, 40)
BOTH = pytest.mark.parametrize("engine", [ort, onnxruntime], ids=["ours", "theirs"])


def model():
    built = parse("g (float[n, 40] x) => (float[n, 40] y, float[n, 40] z) { y = MatMul(x, w)  z = Neg(x) }", w=W)
    built.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return built


@pytest.fixture
def path(tmp_path):
    onnx.save(model(), tmp_path / "it's.onnx")
    return str(tmp_path / "it's.onnx")


@BOTH
def test_bound_memory_is_read_and_written_by_each_run(engine, path):
    session, x, y = engine.InferenceSession(path), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same([y, *binding.copy_outputs_to_cpu()], [x @ W, -x, x @ W])
    value = engine.OrtValue.ortvalue_from_shape_and_type([3, 40], np.float32)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", engine.OrtValue.ortvalue_from_numpy(X))
    binding.bind_ortvalue_output("z", value)
    session.run_with_iobinding(binding)
    (result,) = binding.get_outputs()
    assert (result.shape(), result.data_type(), result.data_ptr()) == ([3, 40], "tensor(float)", value.data_ptr())
    assert_same(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), X)


def test_only_the_outputs_that_calls_have_asked_for_are_computed(path):
    session = ort.InferenceSession(path)
    assert_same(session.run(["z"], {"x": X}), [-X])
    assert "\n1 kernel:" in session.explain()
    assert_same(session.run(None, {"x": X}), [X @ W, -X])
    assert "\n2 kernels:" in session.explain()


def test_an_asynchronous_run_calls_back_with_outputs_or_an_error(path):
    session, calls = ort.InferenceSession(path), queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    outputs, *rest = calls.get(timeout=60)
    assert_same(outputs, [-X])
    assert rest == ["mine", ""]
    session.run_async(None, {}, lambda *arguments: calls.put(arguments), None)
    assert calls.get(timeout=60) == ([], None, "the input 'x' is missing")


@BOTH
@pytest.mark.parametrize(("how", "name"), [("name", "n"), ("denotation", "DATA_BATCH")])
def test_an_override_fixes_a_free_dimension(engine, how, name, path):
    options = engine.SessionOptions()
    options.intra_op_num_threads = -1
    getattr(options, f"add_free_dimension_override_by_{how}")(name, 3)
    session = engine.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 40]
    assert_same(session.run(["z"], {"x": X}), [-X])
    with pytest.raises(their_errors.InvalidArgument):
        session.run(None, {"x": X[:2]})


def test_bytes_find_their_external_data_in_the_stated_folder(tmp_path):
    onnx.save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert_same(ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), options).run(["y"], {"x": X}), [X @ W])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda engine, path: engine.InferenceSession(f"{path}.gone"),
        lambda engine, _: engine.InferenceSession(b"no model at all"),
        lambda engine, _: engine.InferenceSession(parse("g (float x) => (float y) { y = No(x) }").SerializeToString()),
        lambda engine, path: engine.InferenceSession(path).run(None, {}),
        lambda engine, path: engine.InferenceSession(path).run(["v"], {"x": X}),
        lambda engine, path: engine.InferenceSession(path).run(None, {"x": X.T}),
        lambda engine, path: engine.InferenceSession(path).run(None, {"x": np.float64(X)}),
    ],
)
def test_the_same_except_clause_catches_an_error(mistake, path):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime, path)
    with pytest.raises(theirs.type) as ours:
        mistake(ort, path)
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, tilewright.TilewrightError)
    assert isinstance(copy, getattr(ort.capi.onnxruntime_pybind11_state, theirs.typename, theirs.type))


def test_a_session_opens_an_export(path, tmp_path):
    tilewright.export(path, tmp_path / "out", shapes={"x": (3, 40)}, records="ignore")
    session = ort.InferenceSession(tmp_path / "out")
    assert_same(session.run(None, {"x": X}), [X @ W, -X])
    assert [(v.name, v.type, v.shape) for v in session.get_inputs()] == [("x", "tensor(float)", [3, 40])]
    assert not session.is_tuned
    assert "Default schedules" in session.explain()
    with pytest.raises(tilewright.TilewrightError, match="compiled already"):
        ort.InferenceSession(tmp_path / "out", max_error=0.1)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_capture_keeps_a_private_bounded_sample(as_bytes, path, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILEWRIGHT_CAPTURE", str(tmp_path / "captured"))
    monkeypatch.setattr(capture, "MOST_SAMPLES", 4)
    session = ort.InferenceSession(model().SerializeToString() if as_bytes else path)
    for call in range(200):
        session.run(None, {"x": np.full_like(X, call)})
    *command, file, option, folder = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert (command, option, onnx.load(file)) == (["tilewright", "tune"], "--samples", model())
    samples = list((tmp_path / folder).iterdir())
    assert len(samples) == 4
    assert max(np.load(sample)["x"].max() for sample in samples) >= 4
    assert not any(os.stat(each).st_mode & 0o077 for each in (folder, *samples))


def test_capture_stays_within_its_bytes_and_never_fails_a_run(path, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(capture, "MOST_BYTES", 3 * X.nbytes)
    for root in (tmp_path / "captured", path):
        monkeypatch.setenv("TILEWRIGHT_CAPTURE", str(root))
        session = ort.InferenceSession(path)
        for _ in range(5):
            assert_same(session.run(["z"], {"x": X}), [-X])
    assert len(list(tmp_path.glob("captured/*/*.npz"))) == 2
    assert caplog.text.count("cannot capture") == 1


@pytest.mark.slow
def test_a_session_is_tuned_after_tuning(path, tmp_path):
    db, shapes = tmp_path / "log.db", {"x": X.shape}
    assert not ort.InferenceSession(path, shapes=shapes, records="ignore").is_tuned
    tilewright.tune(path, db=db, shapes=shapes, trials=4, budget=20)
    session = ort.InferenceSession(path, shapes=shapes, db=db)
    assert session.is_tuned
    assert "tuned" in session.explain()


HIDE = """
import importlib.machinery as m
class Finder(m.PathFinder):
    find_spec = staticmethod(lambda name, *a: None if name == "onnxruntime" else m.PathFinder.find_spec(name, *a))
    def find_distributions(context):
        return [] if context.name == "onnxruntime" else m.PathFinder.find_distributions(context)
sys.meta_path[sys.meta_path.index(m.PathFinder)] = Finder
"""
LIBRARY = """
import importlib.metadata, importlib.util, numpy as np
import onnxruntime
from onnxruntime import InferenceSession, IOBinding, OrtValue, SessionOptions, __version__
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime")
session = InferenceSession(sys.argv[1], SessionOptions(), onnxruntime.get_available_providers())
assert type(session) is tilewright.InferenceSession and session._model_path == sys.argv[1]
try:
    session.run(None, {"x": np.zeros(2, "f")})
except InvalidArgument:
    print(session._model.numerics.max_error, importlib.metadata.version("onnxruntime") == __version__)
"""
TOOLS = """
from onnxruntime.transformers.optimizer import optimize_by_onnxruntime
import onnx
assert onnx.load(optimize_by_onnxruntime(sys.argv[1], opt_level=1)).graph.node
"""
INSTALL = "import tilewright.session\ntilewright.session.install()\ntilewright.session.install(max_error=0)\n"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        pytest.param(INSTALL + LIBRARY, "0 True", id="beside"),
        pytest.param(INSTALL + LIBRARY + TOOLS, "0 True", id="with its tools", marks=pytest.mark.slow),
        pytest.param(HIDE + INSTALL + LIBRARY, "0 True", id="alone"),
        pytest.param(
            "import tilewright.session\nsys.modules['onnxruntime'] = tilewright.session\n" + LIBRARY,
            "None",
            id="by hand",
        ),
    ],
)
def test_a_library_gets_our_sessions(script, printed, path):
    done = subprocess.run([sys.executable, "-c", "import sys\n" + script, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.replace("0.0", "0").startswith(printed)) == (0, True), done.stderr


def test_install_refuses_bad_defaults():
    for keywords in ({"max_error": -1}, {"shapes": {}}):
        with pytest.raises(tilewright.TilewrightError):
            ort.install(**keywords)
