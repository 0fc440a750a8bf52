"""No call but the first waits for a compile, and the variants that are worth having come from the background."""

import os
import threading

import numpy as np
import pytest
from onnx_models import floats, parse, reference
from runtime_models import NEGATE, TARGET, compiled, run_apart

from tilewright.compiler import background
from tilewright.compiler import model as runtime
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.runtime.generality import GeneralVariant
from tilewright.compiler.runtime.stopping import stop_if_asked

SCORES = """g (float[b, past, 4] cache, float[b, n, 4] new, float[b, total] mask)
    => (float[b, t, 4] grown, float[b, n, t] y) {
    grown = Concat<axis = 1>(cache, new)
    keys = Transpose<perm = [0, 2, 1]>(grown)
    scores = MatMul(new, keys)
    spread = Unsqueeze(mask, one)
    masked = Add(scores, spread)
    y = Softmax(masked)
}"""
BAGS = """g (int64[n] ids, int64[m] starts, int64[m] ends) => (float[m, 5] y) {{
    count = Size(starts)
    y = Loop<body = bag (int64 i, bool go) => (bool again, float[5] total) {{
        at = Unsqueeze(i, zero)
        start = Gather(starts, at)
        end = Gather(ends, at)
        some = Slice(ids, start, end, zero)
        rows = Gather(table, some)
        {}
        again = Identity(go)
    }}>(count, yes)
}}"""
ONE, ZERO = np.array([1]), np.array([0])


def agrees(model, proto, **feeds):
    for actual, expected in zip(model.run(feeds).values(), reference(proto, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def turn(batch, past, count):
    return {"cache": floats(batch, past, 4), "new": floats(batch, count, 4), "mask": floats(batch, past + count)}


@pytest.mark.parametrize("first", [(1, 0, 7), (1, 0, 1), (3, 9, 2)])
def test_one_compile_serves_prompts_tokens_and_batches(first):
    model, proto = compiled(SCORES, {"one": ONE}), parse(SCORES, one=ONE)
    for sizes in [first, (1, 7, 1), (1, 1, 1), (2, 0, 1), (4, 30, 19), (1, 0, 40)]:
        agrees(model, proto, **turn(*sizes))
    assert model.compiles == 1


def test_ranges_may_span_a_whole_context():
    batch, length = range(1, 9), range(1, 32769)
    shapes = {"cache": (batch, range(32768), 4), "new": (batch, length, 4), "mask": (batch, length)}
    model, proto = compiled(SCORES, {"one": ONE}, shapes=shapes, on_miss="error"), parse(SCORES, one=ONE)
    for sizes in [(1, 0, 77), (1, 77, 1), (8, 20011, 3), (1, 0, 1)]:
        agrees(model, proto, **turn(*sizes))


def test_a_size_that_has_broadcast_may_be_one_or_full():
    graph = "g (float[a, b] x, float[c, d] y) => (float[e, f] z) { z = Sub(x, y) }"
    model = compiled(graph)
    for x, y in [((1, 20), (3, 1)), ((5, 33), (5, 33)), ((1, 1), (1, 1)), ((4, 2), (4, 1))]:
        agrees(model, parse(graph), x=floats(*x), y=floats(*y, seed=1))
    assert model.compiles == 1
    agrees(model, parse(graph), x=floats(3, 1), y=floats(1, 20))


def test_squeezing_follows_the_sizes_of_each_call():
    model = compiled("g (float[a, b] x) => (float[c, d] y) { y = Squeeze(x) }")
    for shape in [(3, 2), (1, 2), (3, 1), (1, 1), (4, 4)]:
        assert model.run({"x": floats(*shape)})["y"].shape == floats(*shape).squeeze().shape


@pytest.mark.parametrize("scale", [0.3, 0.7, 1.3, 0.5173])
def test_a_resize_by_any_scale_compiles_once(scale):
    graph = "g (float[1, n] x) => (float[1, m] y) { y = Resize(x, , scales) }"
    model = compiled(graph, {"scales": np.float32([1, scale])})
    for size in [*range(4, 130), 1000, 10_000, 131_070]:
        assert model.run({"x": floats(1, size)})["y"].shape == (1, int(np.float32(scale) * np.float32(size)))
    assert model.compiles == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "total = ReduceSum<keepdims = 0>(rows, zero)",
        "mixed = MatMul(rows, square)\n top = ReduceMax<keepdims = 0>(mixed, zero)\n total = Relu(top)",
        "weights = Softmax<axis = 0>(rows)\n both = Mul(weights, rows)\n total = ReduceSum<keepdims = 0>(both, zero)",
    ],
)
def test_a_loop_that_slices_by_data_compiles_once(nodes):
    constants = {"yes": np.True_, "zero": ZERO, "table": floats(30, 5), "square": floats(5, 5)}
    model, rng = compiled(BAGS.format(nodes), constants), np.random.default_rng(0)
    for bags in (6, 1, 20):
        ids, (starts, ends) = rng.integers(-30, 30, 12), rng.integers(-14, 15, (2, bags))
        for start, end, total in zip(
            starts, ends, model.run({"ids": ids, "starts": starts, "ends": ends})["y"], strict=True
        ):
            rows = constants["table"][ids[start:end]]
            if "Softmax" in nodes:
                expected = (np.exp(rows) / np.exp(rows).sum(0) * rows).sum(0)
            else:
                expected = (rows @ constants["square"]).max(0, initial=0) if "MatMul" in nodes else rows.sum(0)
            np.testing.assert_allclose(total, expected, rtol=1e-4, atol=1e-5)
    assert model.compiles == 1


def test_sizes_in_much_use_get_their_own_variant_without_a_call_waiting(monkeypatch):
    monkeypatch.setattr(runtime, "HOT_SECONDS", 0)
    release, default = threading.Event(), default_advisor(TARGET, 2)({}).picker

    def pick(kernels):
        assert not background.is_current() or release.wait(60)
        return default(kernels)

    advice, inputs = Advice(pick), {"x": floats(1, 9)}
    model = compiled(NEGATE, advisor=lambda _: advice)
    for _ in range(3):
        np.testing.assert_array_equal(model.run(inputs)["y"], -inputs["x"])
    assert isinstance(model.variant_for(inputs), GeneralVariant)
    release.set()
    background.wait()
    assert not isinstance(model.variant_for(inputs), GeneralVariant)
    np.testing.assert_array_equal(model.run(inputs)["y"], -inputs["x"])
    assert (model.compiles, len(model.variants)) == (1, 2)


def test_a_background_job_gives_way_to_a_compile_and_to_a_fork():
    started, ended = threading.Semaphore(0), threading.Event()

    def job():
        started.release()
        while not ended.wait(0.001):
            stop_if_asked()

    background.start(job)
    try:
        assert started.acquire(timeout=60)
        assert compiled(NEGATE).run({"x": [[2]]})["y"] == -2
        assert started.acquire(timeout=60)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    finally:
        ended.set()
        background.wait()


def test_a_process_ends_in_spite_of_a_background_job():
    run_apart("""
        import threading
        from tilewright.compiler import background
        from tilewright.compiler.runtime.stopping import stop_if_asked

        started = threading.Event()

        def job():
            while True:
                started.set()
                stop_if_asked()

        background.start(job)
        started.wait()
    """)
