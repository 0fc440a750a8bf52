"""What a server needs of a model: threads, fork, idleness and flat memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx_models import floats
from runtime_models import POSITIONS, compiled, run_apart

LAYERS = "g (float[n, 256] x) => (float[n, 256] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, w) }"
W = floats(256, 256) / 16
X = floats(400, 256)
Y = np.maximum(X @ W, 0) @ W


def check_layers(model, rows, seed=0):
    chosen = slice(seed, seed + rows)
    np.testing.assert_allclose(model.run({"x": X[chosen]})["y"], Y[chosen], rtol=1e-4, atol=1e-4)


def test_many_threads_share_one_model_and_compile_each_variant_once():
    model = compiled(LAYERS, {"w": W})
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda seed: check_layers(model, [150, 1, 33, 80][seed % 4], seed), range(200)))
    assert model.compiles == 1


def test_many_threads_share_a_model_with_regions():
    model = compiled(POSITIONS)

    def call(seed):
        x = (floats(5, seed=seed) > 0.5).astype(np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.nonzero(x))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(200)))
    assert model.compiles == 2


def test_a_forked_child_runs_and_compiles_while_its_parents_threads_do():
    run_apart("""
        import os, signal, threading
        from test_serving import *
        model = compiled(LAYERS, {"w": W})
        check_layers(model, 200)
        x = floats(200, 256, seed=1)
        expected, failures = model.run({"x": x})["y"], []

        def serve():
            while True:
                if not np.array_equal(model.run({"x": x})["y"], expected):
                    failures.append(None)

        def build():
            while True:
                compiled(POSITIONS).run({"x": [1, 1, 0]})

        for work in (serve, build):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                signal.alarm(120)
                other = model.run({"x": 2 * x})["y"]
                fine = np.array_equal(other, 2 * expected) and model.run({"x": x[:0]})["y"].shape == (0, 256)
                os._exit(0 if fine else 1)
            assert os.waitpid(child, 0)[1] == 0
        assert not failures
    """)


def test_an_idle_model_uses_no_cpu_and_memory_stays_flat():
    run_apart("""
        import gc, resource, time
        from test_serving import *
        model = compiled(LAYERS, {"w": W}, threads=4)
        model.run({"x": floats(200, 256)})

        def is_idle():
            before = time.process_time()
            time.sleep(0.2)
            return time.process_time() - before < 0.005

        assert any(is_idle() for _ in range(50))

        def growth(action, warm_up, count):
            peaks = []
            for times in (warm_up, count):
                for number in range(times):
                    action(number)
                    if number % 20 == 0 and count < 1000:
                        gc.collect()
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
            return peaks[1] / peaks[0]

        negate, x = compiled("g (float[n] x) => (float[n] y) { y = Neg(x) }"), floats(12_000)
        assert growth(lambda n: negate.run({"x": x[:n]}), 2000, 10_000) < 1.02
        assert growth(lambda _: compiled(LAYERS, {"w": W}).run({"x": W[:8]}), 40, 200) < 1.03
    """)
