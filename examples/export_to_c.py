"""Export a model, then run it from a C program and from Python. It needs a C compiler."""

import subprocess
import tempfile

import numpy as np
import onnx

import tilewright

weights = np.random.default_rng(0).standard_normal((64, 10), np.float32)
model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    digits (float[batch, 64] pixels) => (float[batch, 10] odds) {
        scores = MatMul(pixels, weights)
        odds = Softmax(scores)
    }
""")
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))

with tempfile.TemporaryDirectory() as folder:
    print(tilewright.export(model, folder).summary, flush=True)

    subprocess.run(["cc", "example.c", "digits.o", "-pthread", "-o", "example"], cwd=folder, check=True)
    subprocess.run(["./example"], cwd=folder, check=True)

    odds = tilewright.load(folder).run({"pixels": np.ones((32, 64), np.float32)})["odds"]
    print("odds", list(odds.shape), *(f"{value:g}" for value in odds[0, :4]))
