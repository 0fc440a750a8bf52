"""Models that have been through ONNX Runtime's optimizer or one of its quantizers, against ONNX Runtime.

The slow tests take the reference models from the folder `$TILEWRIGHT_MODELS`, which `make models` fills.
"""

import os
import platform
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import floats, onnx_runtime, parse, run
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

LEVELS = onnxruntime.GraphOptimizationLevel
FOLDER = Path(os.environ.get("TILEWRIGHT_MODELS", Path(__file__).parents[2] / ".build" / "models"))


def optimize(source, target, feeds, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(target)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.remaining = iter([feeds])

    def get_next(self):
        return next(self.remaining, None)


# With `reduce_range`, weights have seven bits, at which ONNX Runtime's sums do not saturate on any CPU.
def quantize_statically(source, target, feeds, **settings):
    opset = next(entry.version for entry in onnx.load(source).opset_import if not entry.domain)
    quantization.quantize_static(source, target, Samples(feeds), reduce_range=True, per_channel=opset >= 13, **settings)


def quantize_dynamically(source, target, feeds):
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # ONNX cannot infer what a fused operator gives.
    quantization.quantize_dynamic(source, target, reduce_range=True, weight_type=QuantType.QInt8, extra_options=types)


def quantize_to_4_bits(source, target, feeds):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer  # noqa: PLC0415 - slow to import

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 32)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def quantize_to_blocks(source, target, feeds):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # noqa: PLC0415 - slow to import

    # The quantizer raises the opset to that of 4-bit integers, but leaves the nodes as they are.
    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def fuse_transformer(source, target, feeds):
    from onnxruntime.transformers.optimizer import optimize_by_fusion  # noqa: PLC0415 - slow to import

    optimize_by_fusion(onnx.load(source)).save_model_to_file(str(target))


basic = partial(optimize, level=LEVELS.ORT_ENABLE_BASIC)
extended = partial(optimize, level=LEVELS.ORT_ENABLE_EXTENDED)
highest = partial(optimize, level=LEVELS.ORT_ENABLE_ALL)
qdq = partial(quantize_statically, quant_format=QuantFormat.QDQ)
qdq16 = partial(qdq, activation_type=QuantType.QUInt16, extra_options={"UseQDQContribOps": True})
qoperator = partial(quantize_statically, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)

EXACT = {
    "basic": [basic],
    "extended": [extended],
    "highest": [highest],
    "transformer": [fuse_transformer],
    "4 bits": [quantize_to_4_bits],
    "blocks": [quantize_to_blocks],
}
ROUNDING = {
    "dynamic": [quantize_dynamically],
    "dynamic, optimized": [quantize_dynamically, highest],
    "optimized, dynamic": [extended, quantize_dynamically],
    "transformer, dynamic": [fuse_transformer, quantize_dynamically],
    "qdq": [qdq],
    "qdq, optimized": [qdq, highest],
    "qdq of 16 bits": [qdq16],
    "qoperator": [qoperator],
    "qoperator, optimized": [qoperator, highest],
}
RECIPES = EXACT | ROUNDING


def distance(outputs, expected):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(outputs, expected, strict=True))


def check_recipe(recipe, path, feeds, folder):
    """Returns the operators of the processed model."""
    original = onnx.load(path)
    for n, step in enumerate(RECIPES[recipe]):
        source, path = path, folder / f"{n}.onnx"
        step(source, path, feeds)
    model = onnx.load(path)
    ours, theirs = run(model, feeds), onnx_runtime(model, feeds)
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in theirs]
    # A value that rounds the other way is off by a whole level, and deep models spread that to all later roundings.
    # Two right engines then stand as far apart as two draws of the noise that quantizing adds.
    noise = distance(theirs, onnx_runtime(original, feeds)) if recipe in ROUNDING else 0
    assert distance(ours, theirs) <= 1e-4 + (2**0.5 if path.stat().st_size > 2**20 else 0.25) * noise
    return {f"{node.domain}.{node.op_type}".removeprefix("com.microsoft.").lstrip(".") for node in model.graph.node}


def convolutional():
    graph = """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
        c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        r1 = Relu(c1)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
        c2 = Conv<pads = [1, 1, 1, 1], group = 32>(p, w2)
        r2 = LeakyRelu<alpha = 0.1>(c2)
        c3 = Conv(r2, w3)
        sum = Add(c3, p)
        mean = GlobalAveragePool(sum)
        gate = Sigmoid(mean)
        gated = Mul(sum, gate)
        large = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(gated, , twice)
        smooth = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(large)
        both = Concat<axis = 1>(smooth, smooth)
        c4 = Conv<strides = [2, 2]>(both, w4)
        flat = Flatten(c4)
        logits = Gemm<transB = 1>(flat, w5, b5)
        y = Tanh(logits)
    }"""
    shapes = {"w1": (32, 3, 3, 3), "w2": (32, 1, 3, 3), "w3": (32, 32, 1, 1), "w4": (20, 64, 1, 1), "w5": (5, 80)}
    weights = {name: floats(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    model = parse(graph, 17, **weights, b1=floats(32), b5=floats(5), twice=np.float32([1, 1, 2, 2]))
    return model, {"x": floats(2, 3, 8, 8)}


def feed_forward():
    graph = """g (float[N, 6, 32] x) => (float[N, 6, 32] y) {
        h = MatMul(x, w1)
        biased = Add(h, b)
        active = Relu(biased)
        out = MatMul(active, w2)
        sum = Add(out, x)
        mean = ReduceMean<axes = [-1]>(sum)
        centred = Sub(sum, mean)
        square = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(square)
        safe = Add(variance, epsilon)
        deviation = Sqrt(safe)
        unit = Div(centred, deviation)
        scaled = Mul(unit, gamma)
        y = Add(scaled, beta)
    }"""
    weights = {"w1": floats(32, 64) / 6, "b": floats(64), "w2": floats(64, 32) / 8, "gamma": floats(32)}
    model = parse(graph, 14, **weights, beta=floats(32, seed=1), two=np.float32(2), epsilon=np.float32(1e-5))
    return model, {"x": floats(2, 6, 32)}


@pytest.mark.parametrize(
    ("make", "recipe", "expected"),
    [
        (convolutional, "extended", {"FusedConv", "FusedGemm"}),
        (convolutional, "highest", {"nchwc.Conv" if platform.machine() == "x86_64" else "FusedGemm"}),
        (convolutional, "qoperator, optimized", {"QLinearAdd", "QLinearConv", "QGemm"}),
        (feed_forward, "extended", {"SkipLayerNormalization"}),
        (feed_forward, "dynamic, optimized", {"DynamicQuantizeMatMul"}),
        (feed_forward, "qdq of 16 bits", {"QuantizeLinear"}),
        (feed_forward, "4 bits", {"MatMulBnb4"}),
    ],
)
def test_small_models(make, recipe, expected, tmp_path):
    model, feeds = make()
    onnx.save(model, tmp_path / "model.onnx")
    assert expected <= check_recipe(recipe, tmp_path / "model.onnx", feeds, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", [path.stem for path in sorted(FOLDER.glob("*.onnx")) if "int8" not in path.stem])
def test_reference_models(name, recipe, tmp_path):
    path = FOLDER / f"{name}.onnx"
    check_recipe(recipe, path, dict(np.load(path.with_suffix(".npz"))), tmp_path)
