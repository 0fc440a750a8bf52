"""A kernel as an ONNX operator, which runs inside the product before it."""

import numpy as np
import onnx

import tilewright
from tilewright.notation import kernel


@kernel(x="float32[...]", alpha="float32[]")
def snake(x, alpha):
    return x + (alpha * x).sin() ** 2 / alpha


snake.register("Snake", domain="com.example")

layer = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
    layer (float[32, 64] x, float[64, 48] w) => (float[32, 48] y) {
        product = MatMul(x, w)
        y = com.example.Snake<alpha = 0.5>(product)
    }
""")
model = tilewright.compile(layer)
print(model.explain("kernels"))
print(model.run({"x": np.ones((32, 64), np.float32), "w": np.full((64, 48), 0.01, np.float32)})["y"][0, :4])
