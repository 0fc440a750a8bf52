"""Tunes a small image classifier, compiles it from the log, checks its output and prints the speed-up.

python examples/tune_schedules.py [BUDGET]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tilewright

GRAPH = """
<ir_version: 10, opset_import: ["" : 18]>
classifier (float[1, 3, 96, 96] image) => (float[1, 100] scores) {
    a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem)
    b = Relu(a)
    c = Conv(b, expand)
    d = HardSwish(c)
    e = Conv <group = 72, strides = [2, 2], pads = [1, 1, 1, 1]> (d, depthwise)
    f = HardSwish(e)
    g = Conv(f, project)
    h = Conv <pads = [1, 1, 1, 1]> (g, residual)
    i = Add(g, h)
    j = Relu(i)
    k = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (j)
    l = Flatten(k)
    m = Gemm <transB = 1> (l, head)
    scores = Softmax(m)
}
"""
WEIGHTS = {
    "stem": (24, 3, 3, 3),
    "expand": (72, 24, 1, 1),
    "depthwise": (72, 1, 3, 3),
    "project": (40, 72, 1, 1),
    "residual": (40, 40, 3, 3),
    "head": (100, 40 * 6 * 6),
}


def build(random: np.random.Generator) -> onnx.ModelProto:
    model = onnx.parser.parse_model(GRAPH)
    for name, shape in WEIGHTS.items():
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def median_times(models: list[tilewright.Model], inputs: dict[str, np.ndarray]) -> list[float]:
    """The models take turns, so that the machine's drift reaches all of them alike."""
    times: list[list[float]] = [[] for _ in models]
    for _ in range(20):
        for model, samples in zip(models, times, strict=True):
            for _ in range(50):
                start = time.perf_counter()
                model.run(inputs)
                samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def main(budget: str = "30s") -> None:
    random = np.random.default_rng(0)
    source = build(random)
    inputs = {"image": random.standard_normal((1, 3, 96, 96), dtype=np.float32)}

    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder, "classifier.onnx"), Path(folder, "tuning.db")
        onnx.save(source, path)
        subprocess.run([sys.executable, "-m", "tilewright", "tune", path, "--db", log, "--budget", budget], check=True)
        tuned = tilewright.compile(path, db=log, records="require")
        untuned = tilewright.compile(path, records="ignore")

        [expected] = ReferenceEvaluator(source).run(None, inputs)
        error = np.abs(tuned.run(inputs)["scores"] - expected).max() / np.abs(expected).max()
        if not error <= 1e-4:
            sys.exit(f"The output is wrong: it differs from ONNX's reference evaluator by {error:.1e}.")
        print(f"\nCompiled from the log, the output matches ONNX's reference evaluator to {error:.1e}.")

        before, after = median_times([untuned, tuned], inputs)
        print(f"Untuned {before * 1e3:.3f} ms, tuned {after * 1e3:.3f} ms: a speed-up of {before / after:.2f}x.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except tilewright.TilewrightError as error:
        sys.exit(f"error: {error}")
