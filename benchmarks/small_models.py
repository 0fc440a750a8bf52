"""Small seeded models, and a table of their untuned speed on one thread beside ONNX Runtime's."""

import argparse
import math
import statistics
import tempfile
import time

import numpy as np
import onnx
import onnx.parser
from tables import print_machine, print_table

from tilewright.base.text import show_seconds
from tilewright.bench.engines import BenchCase, OnnxRuntime, Tilewright

ROUNDS, RUNS = 4, 3
LARGEST_DIFFERENCE = 0.01  # Of the largest output: one level of a quantized result passes.


def model(text, opset=17, **initializers):
    """Parse a graph given as text, without its name; keywords become initializers."""
    ir_version = 8 if opset <= 18 else 9 if opset <= 20 else 10
    m = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> g {text}')
    for name, value in initializers.items():
        m.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return m


def rand(seed, *shape):
    """Floats in [-1, 1), from the generator whose stream numpy keeps frozen."""
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)


def weights(seed, *shape, fan_in=None):
    """Weights that keep the size of activations; the first axis is the output's unless `fan_in` is given."""
    return rand(seed, *shape) * np.float32((3 / (fan_in or np.prod(shape[1:]))) ** 0.5)


def ints(seed, high, *shape):
    return np.random.RandomState(seed).randint(0, high, shape).astype(np.int64)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def measure(made, target):
    """The least CPU time of ONNX Runtime and of Tilewright in alternating runs, and how far their outputs differ."""
    proto, inputs = made
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        workload = BenchCase(f"{folder}/model.onnx", inputs, 1)
        onnx.save(proto, workload.model)
        runs = []
        for engine in (OnnxRuntime(), Tilewright(records="ignore", target=target)):
            engine.import_libraries()
            runs.append(engine.load(workload))
        expected, outputs = (run() for run in runs)
        least = [math.inf, math.inf]
        for _ in range(ROUNDS):
            least = [
                min(before, *(_cpu_seconds(run) for _ in range(RUNS))) for before, run in zip(least, runs, strict=True)
            ]
    return *least, max(_difference(outputs[name], expected[name]) for name in expected)


def _cpu_seconds(run):
    start = time.thread_time()
    run()
    return time.thread_time() - start


def _difference(got, expected):
    exact = expected.astype(np.float64)
    return np.abs(got - exact).max() / np.abs(exact).max() if got.shape == exact.shape else math.inf


def compare(models, description):
    """The command: one table of the chosen models, slowest first. A wrong result fails it."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", default=[""], metavar="TEXT", help="models whose names hold one of these")
    parser.add_argument("--target", help="an instruction set or a preset; ONNX Runtime uses this CPU's widest")
    given = parser.parse_args()
    chosen = [name for name in models if any(text in name for text in given.only)]
    if not chosen:
        parser.error(f"no model has such a name; there are {', '.join(models)}")
    rows = [(name, *measure(models[name](), given.target)) for name in chosen]
    rows.sort(key=lambda row: row[1] / row[2])
    print_machine("onnxruntime")
    print_table(
        ("Model", "ORT", "Untuned", "Over ORT", "Difference"),
        (
            (name, show_seconds(ort), show_seconds(ours), f"{ort / ours:.2f}x", f"{error:.0e}")
            for name, ort, ours, error in rows
        ),
    )
    print(f"Geometric mean: {statistics.geometric_mean(ort / ours for _, ort, ours, _ in rows):.2f}x")
    if wrong := [name for name, *_, error in rows if not error <= LARGEST_DIFFERENCE]:
        raise SystemExit(f"These differ from ONNX Runtime: {', '.join(wrong)}")
