"""Engines that only the benchmarks use. Like the others, they import their libraries on request."""

# ruff: noqa: PLC0415

import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright import TilewrightError
from tilewright.bench.engines import BenchCase, Engine, Run, Values
from tilewright.bench.process import Session

FOLDER = Path(__file__).parent.resolve()
PYTORCH_MODELS = ("resnet50", "mobilenet_v2", "vit_base", "distilgpt2", "whisper_tiny_encoder", "lstm", "dcgan")


@dataclass(frozen=True)
class PyTorch(Engine):
    """The module that make_models.py exported under the model's name, run eagerly in the exporter's environment."""

    python: str
    name: str = "pytorch"

    def interpreter(self) -> tuple[str, dict[str, str]]:
        return self.python, {"PYTHONPATH": os.pathsep.join([str(FOLDER), str(FOLDER.parent)])}

    def import_libraries(self) -> None:
        importlib.import_module("make_models")

    def open(self, workload: BenchCase) -> Run:
        import torch
        from make_models import network_named

        torch.set_num_threads(workload.threads)
        net = network_named(Path(workload.model).stem)

        def run(inputs: Values) -> Values:
            with torch.inference_mode():
                return {"output": net.module(*(torch.from_numpy(inputs[name]) for name in net.inputs)).numpy()}

        return run


@dataclass(frozen=True)
class OpenVino(Engine):
    """Left to itself it would take bfloat16 where the CPU has that. Install it without its telemetry: --no-deps."""

    name: str = "openvino"
    precision: str = "f32"

    def import_libraries(self) -> None:
        importlib.import_module("openvino")

    def open(self, workload: BenchCase) -> Run:
        import openvino

        settings = {"INFERENCE_NUM_THREADS": workload.threads, "INFERENCE_PRECISION_HINT": self.precision}
        settings |= {"PERFORMANCE_HINT": "LATENCY", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        try:
            core = openvino.Core()
            model = core.read_model(workload.model)
            model.reshape({name: list(array.shape) for name, array in workload.inputs.items()})
            compiled = core.compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise TilewrightError(f"OpenVINO cannot load the model: {str(error).strip().splitlines()[-1]}") from None
        request = compiled.create_infer_request()
        return lambda inputs: {port.any_name: y for port, y in request.infer(dict(inputs), share_inputs=True).items()}


def outputs_on(session: Session, samples: Sequence[Values]) -> list[Values]:
    return [dict(session.run(sample)) for sample in samples]


@dataclass(frozen=True)
class NumPy(Engine):
    """A model of one MatMul or Conv on NumPy's BLAS. A convolution is a product with the unfolded image."""

    threads: int
    name: str = "numpy"

    def interpreter(self) -> tuple[str, dict[str, str]]:
        names = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
        return super().interpreter()[0], dict.fromkeys(names, str(self.threads))

    def import_libraries(self) -> None:
        importlib.import_module("numpy")

    def open(self, workload: BenchCase) -> Run:
        import numpy as np
        import onnx

        graph = onnx.load(workload.model).graph
        (node,), weights = graph.node, onnx.numpy_helper.to_array(graph.initializer[0]).copy()
        source, result = node.input[0], node.output[0]
        if node.op_type == "MatMul":
            return lambda inputs: {result: inputs[source] @ weights}
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        groups, stride, pad = attributes["group"], attributes["strides"][0], attributes["pads"][0]
        filters = weights.reshape(groups, len(weights) // groups, -1)

        def convolve(inputs: Values) -> Values:
            image = np.pad(inputs[source][0], [(0, 0), (pad, pad), (pad, pad)]) if pad else inputs[source][0]
            windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape[2:], (1, 2))[:, ::stride, ::stride]
            columns = windows.transpose(0, 3, 4, 1, 2).reshape(groups, filters.shape[2], -1)
            return {result: (filters @ columns).reshape(1, -1, *windows.shape[1:3])}

        return convolve
