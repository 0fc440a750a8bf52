"""Quantizes a reference model with the peers' own tools, on the samples that Tilewright tunes with.

    python benchmarks/make_int8_peers.py FOLDER NAME

It writes NAME.dynamic.onnx and NAME.static.onnx by ONNX Runtime, and NAME.nncf.xml by OpenVINO's NNCF.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import nncf
import numpy as np
import onnx.version_converter
import openvino
from onnxruntime import quantization

BY_CHANNEL_SINCE = 13  # The opset.
PRODUCTS = ["MatMul", "Gemm"]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[dict[str, np.ndarray]]) -> None:
        self._left = iter(samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._left, None)


def main(folder: str, name: str) -> None:
    model, is_transformer = Path(folder, f"{name}.onnx"), "resnet" not in name
    samples = [dict(np.load(file)) for file in sorted(Path(folder, f"{name}.tuning").glob("*.npz"))]
    quantization.quantize_dynamic(model, model.with_suffix(".dynamic.onnx"), PRODUCTS, per_channel=True)
    source = onnx.load(model)
    if source.opset_import[0].version < BY_CHANNEL_SINCE:
        source = onnx.version_converter.convert_version(source, BY_CHANNEL_SINCE)
    quantization.quantize_static(
        source,
        model.with_suffix(".static.onnx"),
        Reader(samples),
        op_types_to_quantize=PRODUCTS if is_transformer else None,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    quantized = nncf.quantize(openvino.Core().read_model(model), nncf.Dataset(samples), model_type=kind)
    openvino.save_model(quantized, model.with_suffix(".nncf.xml"), compress_to_fp16=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
