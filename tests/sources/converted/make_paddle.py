"""Writes paddle.onnx by the documented route, and Paddle's own result to paddle.npz. Needs Paddle and paddle2onnx."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

paddle.seed(0)
model = nn.Sequential(
    *(nn.Conv2D(3, 16, 3, stride=2, padding=1), nn.BatchNorm2D(16), nn.Hardswish()),
    *(nn.Conv2D(16, 16, 3, padding=1, groups=16), nn.ReLU6(), nn.Conv2D(16, 24, 1), nn.MaxPool2D(2)),
    *(nn.Flatten(2), nn.LayerNorm(9), nn.GELU(), nn.Flatten(), nn.Linear(216, 5), nn.Softmax()),
)
model.eval()

x = np.random.default_rng(0).standard_normal((2, 3, 12, 12), np.float32)
np.savez(Path(__file__).with_name("paddle.npz"), x=x, y=model(paddle.to_tensor(x)).numpy())
with tempfile.TemporaryDirectory() as folder:
    paddle.jit.save(model, f"{folder}/net", input_spec=[paddle.static.InputSpec([None, 3, 12, 12], "float32", "x")])
    files = ["--model_dir", folder, "--model_filename", "net.json", "--params_filename", "net.pdiparams"]
    options = ["--optimize_tool", "None", "--save_file", Path(__file__).with_name("paddle.onnx")]
    subprocess.run(["paddle2onnx", *files, *options], check=True)
