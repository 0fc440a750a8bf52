import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from onnx_models import assert_same, floats, parse
from runtime_models import NEGATE, compiled

from tilewright import session as ort
from tilewright.compiler.build import code, specialize

COUNTING = """g (float[8] x, int64 n) => (float[8] y) {
    y = Loop(n, , x) <body = b (int64 i, bool c, float[8] s) => (bool d, float[8] t) { d = Identity(c)  t = Neg(s) }>
}"""
X = np.ones(8, np.float32)
ENDLESS = {"x": X, "n": np.array(2**31 - 1)}


@contextmanager
def signalled(handler):
    usual = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def test_ctrl_c_stops_a_native_loop_and_the_model_goes_on():
    model = compiled(COUNTING)
    model.run({"x": X, "n": 3})
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        model.run(ENDLESS)
    assert (model.run({"x": X, "n": 5})["y"] == -X).all()


def test_a_run_goes_on_where_it_paused_if_a_handler_does_not_raise():
    model = compiled(
        """g (bool[1] stop) => (int64 steps, int64 twice) {
            steps, twice = Loop(, yes, zero, zero) <body = b (int64 i, bool c, int64 a, int64 b)
                => (bool d, int64 u, int64 v) {
                u = Add(a, one)  v = Add(b, two)  place = Min(a, zero)  now = Gather(stop, place)  d = Not(now)
            }>
        }""",
        {"yes": True, "zero": 0, "one": 1, "two": 2},
    )
    model.run({"stop": np.array([True])})
    stop = np.array([False])
    with signalled(lambda *_: stop.fill(True)):
        outputs = model.run({"stop": stop})
    assert outputs["twice"] == 2 * outputs["steps"] > 2


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_one_long_kernel(threads):
    size = 40_000
    model = compiled(
        f"""g (float[{size}, 4096] a, float[4096, 2048] b) => (float[{size}, 2048] y) {{ y = MatMul(a, b) }}""",
        threads=threads,
    )
    inputs = {"a": np.zeros((size, 4096), np.float32), "b": np.full((4096, 2048), np.nan, np.float32)}
    out = {"y": np.zeros((size, 2048), np.float32)}
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        model.run(inputs, out)
    assert np.isnan(out["y"][0, 0])
    assert out["y"][-1, -1] == 0


def test_a_kernel_that_is_cut_for_stopping_gives_the_same_answer(monkeypatch):
    monkeypatch.setattr(code, "SLICE_POINTS", 1000)
    a, b = floats(101, 30), floats(30, 70)
    model = compiled("g (float[101, 30] a) => (float[101, 70] y) { y = MatMul(a, b) }", {"b": b}, threads=1)
    assert_same(model.run({"a": a})["y"], a @ b)


def test_terminate_stops_the_runs_that_have_those_options():
    session, options = ort.InferenceSession(parse(COUNTING)), ort.RunOptions()
    session.run(None, {"x": X, "n": 3}, options)
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    for inputs in (ENDLESS, {"x": X, "n": 3}):
        with pytest.raises(ort.TerminatedError):
            session.run(None, inputs, options)
    assert (session.run(None, {"x": X, "n": 4})[0] == X).all()


def test_an_interrupt_inside_a_finalizer_still_stops_a_compile(monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    model, x, trace = compiled(NEGATE), np.ones((2, 3), np.float32), specialize.trace
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(specialize, "trace", lambda *arguments: Interrupted() and trace(*arguments))
        model.run({"x": x})
    assert (model.run({"x": x})["y"] == -x).all()
