"""The operators that only ONNX Runtime defines, each against it."""

import inspect

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_same, check_node, fixed, floats, integers, node_model, onnx_runtime, run, run_node
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import tilewright
from tilewright.compiler.frontend import operators  # noqa: F401 - fills the registry
from tilewright.compiler.frontend.registry import MICROSOFT, find


def cases(*rows):
    return pytest.mark.parametrize(("op", "operands", "attributes"), rows, ids=[row[0] for row in rows])


def levels(*shape, dtype=np.uint8, seed=0):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype, seed=seed)


def weights(*shape):
    """Of seven bits, at which ONNX Runtime is exact on every CPU."""
    return fixed(integers(-64, 64, *shape, dtype=np.int8))


def grid(scale, zero, dtype=np.uint8):
    return fixed(scale, np.float32), fixed(zero, dtype)


IMAGE = floats(2, 3, 6, 7)
X, Y = (levels(2, 3, 6, 4), *grid(0.05, 120)), grid(0.07, 110)
SIGNED = grid(0.02, -3, np.int8)
COLUMNS = grid(0.01 + abs(floats(12)) / 100, np.zeros(12), np.int8)


def test_every_attribute_of_a_supported_operator_is_known():
    checked = 0
    for schema in get_all_operator_schema():
        if schema.domain.startswith(MICROSOFT) and (builder := find(schema.domain, schema.name, 1)):
            assert set(schema.attributes) <= set(inspect.signature(builder).parameters), schema.name
            checked += 1
    assert checked > 60


@cases(
    ("Affine", [IMAGE], {"alpha": 2.0, "beta": -1.0}),
    ("Scale", [IMAGE], {"scale": 3.0}),
    ("ScaledTanh", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", [IMAGE], {"alpha": 2.0, "beta": 0.5}),
    ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("Crop", [IMAGE], {"border": [1, 2, 3, 0]}),
    ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ("DynamicSlice", [IMAGE, fixed([1]), fixed([-1]), fixed([2])], {}),
    ("ThresholdedRelu", [IMAGE], {"alpha": 0.5}),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1, "normalize_variance": 0}),
    ("LayerNormalization", [IMAGE, floats(7), floats(7, seed=1)], {}),
)
def test_operators_of_early_opsets(op, operands, attributes):
    check_node(op, *operands, opset=8, **attributes)


CONVOLUTION = IMAGE, fixed(floats(4, 3, 2, 2)), fixed(floats(4))
GEMM = floats(3, 5), fixed(floats(4, 5)), fixed(floats(4))
BOXES = np.float32([[0.1, 0.2, 0.83, 0.9], [-0.2, 0.1, 0.7, 1.3]]), np.int32([1, 0]), fixed([3, 4], np.int32)
TOKENS = integers(0, 9, 2, 3, dtype=np.int32)


@cases(
    ("FusedConv", CONVOLUTION, {"activation": "Clip", "activation_params": [-1.0, 2.0], "strides": [2, 1]}),
    ("FusedConv", [*CONVOLUTION, floats(2, 4, 5, 6)], {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
    ("FusedGemm", GEMM, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedGemm", GEMM, {"transB": 1, "activation": "Selu", "activation_alpha": 1.2, "activation_gamma": 0.7}),
    ("TransposeMatMul", GEMM[:2], {"transB": 1, "alpha": 0.5}),
    ("CDist", GEMM[:2], {"metric": "euclidean"}),
    ("Inverse", [floats(2, 5, 5) * (1 - np.eye(5, dtype=np.float32))], {}),
    ("ExpandDims", [IMAGE, fixed(-2, np.int32)], {}),
    ("GatherND", [IMAGE, integers(0, 2, 4, 2)], {}),
    ("GridSample", [IMAGE, floats(2, 3, 3, 2)], {}),
    ("Pad", [IMAGE, fixed([0, 0, 1, 2, 0, 0, 2, 1]), fixed([2.0], np.float32)], {}),
    ("Range", [fixed(2), fixed(7)], {}),
    ("Trilu", [IMAGE], {"upper": 0}),
    ("Unique", [np.float32([3, 1, 3, 2, 1])], {"outputs": 3}),
    ("UnfoldTensor", [IMAGE], {"size": 3, "dim": 2, "step": 2}),
    ("CropAndResize", [IMAGE, *BOXES], {"extrapolation_value": 5.0}),
    ("CropAndResize", [IMAGE, *BOXES], {"mode": "nearest"}),
    ("ConvTransposeWithDynamicPads", [IMAGE, floats(3, 2, 3, 3), fixed([1, 0, 1, 2])], {"strides": [2, 2]}),
    (
        "CausalConvWithState",
        [floats(2, 5, 4), floats(4, 1, 3), None, floats(2, 2, 4)],
        {"channels_last": 1, "outputs": 2},
    ),
    (
        "LinearAttention",
        [floats(1, 3, 8, seed=n) for n in range(3)],
        {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "outputs": 2},
    ),
    ("LinearAttentionGate", [floats(1, 3, 4), floats(4), floats(4, seed=1), floats(1, 3, 4, seed=1)], {"outputs": 2}),
    ("GatedRMSNorm", [floats(2, 3, 8), floats(4), floats(2, 3, 8, seed=1)], {}),
    ("GatedAdd", [floats(2, 8), floats(2, 8, seed=1), floats(2, 1)], {}),
    ("NhwcMaxPool", X[:1], {"kernel_shape": [2, 2], "pads": [0, 1, 1, 0]}),
    ("QuantizeLinear", [IMAGE, *grid(0.001, 300, np.uint16)], {}),
    ("DequantizeLinear", [levels(2, 3, dtype=np.int16), *grid([0.1, 0.2, 0.3], [1, -2, 3], np.int16)], {"axis": 1}),
    ("MatMulInteger16", [levels(2, 3, dtype=np.int16) // 2, levels(3, 4, dtype=np.int16) // 2], {}),
    ("MatMulIntegerToFloat", [levels(2, 3, 8), weights(8, 12), X[1], COLUMNS[0], X[2], COLUMNS[1], floats(12)], {}),
    ("DynamicQuantizeMatMul", [floats(2, 3, 8), weights(8, 12), *COLUMNS, floats(12)], {}),
    ("QGemm", [levels(8, 3), *X[1:], weights(12, 8), *COLUMNS], {"transA": 1, "transB": 1, "alpha": 0.5}),
    (
        "QAttention",
        [levels(2, 3, 4), weights(4, 12), floats(12), X[1], COLUMNS[0], np.int32([3, 2]), X[2], COLUMNS[1]],
        {"num_heads": 2},
    ),
    (
        "QEmbedLayerNormalization",
        [
            TOKENS,
            None,
            levels(9, 8),
            levels(5, 8),
            None,
            levels(8),
            levels(8, seed=1),
            TOKENS % 2,
            X[1],
            Y[0],
            None,
            X[1],
            Y[0],
            X[2],
            Y[1],
            None,
            X[2],
            Y[1],
        ],
        {"outputs": 2},
    ),
    (
        "MatMulBnb4",
        [floats(2, 24), fixed(levels(36)), fixed(floats(5))],
        {"K": 24, "N": 3, "block_size": 16, "quant_type": 0},
    ),
    (
        "MatMulBnb4",
        [floats(2, 24), fixed(levels(36)), fixed(floats(5))],
        {"K": 24, "N": 3, "block_size": 16, "quant_type": 1},
    ),
)
def test_against_onnx_runtime(op, operands, attributes):
    check_node(op, *operands, domain=MICROSOFT, **attributes)


@cases(
    ("QLinearAdd", [*X, levels(4), *grid(0.03, 7), *Y], {}),
    ("QLinearMul", [levels(3, 4, dtype=np.int8), *SIGNED, levels(4, dtype=np.int8), *SIGNED, Y[0]], {}),
    ("QLinearSigmoid", [*X, *grid(1 / 256, 0)], {}),
    ("QLinearLeakyRelu", [*X, *Y], {"alpha": 0.3}),
    ("QLinearSoftmax", [*X, *grid(1 / 256, 0)], {"opset": 11, "axis": 2}),
    ("QLinearSoftmax", [*X, *grid(1 / 256, 0)], {"opset": 13, "axis": 2}),
    ("QLinearGlobalAveragePool", [*X, *Y], {"channels_last": 1}),
    ("QLinearAveragePool", [*X, *Y], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
    ("QLinearAveragePool", [*X, *Y], {"kernel_shape": [2, 2], "strides": [2, 2], "channels_last": 1}),
    ("QLinearConcat", [*Y, *X, X[0], *Y], {"axis": 1}),
    ("QLinearWhere", [floats(4) > 0, *X, levels(6, 1), *grid(0.03, 7), *Y], {}),
    ("QLinearConv", [*X, weights(12, 4, 2, 2), *COLUMNS, *Y], {"channels_last": 1, "pads": [1, 0, 0, 1]}),
    ("QGemm", [levels(3, 8), *X[1:], weights(8, 12), *COLUMNS, integers(-999, 999, 12, dtype=np.int32), *Y], {}),
)
def test_quantized_results_differ_by_rounding_alone(op, operands, attributes):
    model, feeds = node_model(op, *operands, domain=MICROSOFT)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    (ours,), (theirs,) = run(model, feeds), onnx_runtime(model, feeds)
    assert ours.dtype == theirs.dtype
    assert_same(ours.astype(float), theirs.astype(float), rtol=0, atol=1)
    assert (ours == theirs).mean() > 0.9


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 2), (np.uint8, 4), (np.uint8, 8), ("int4", 4), ("uint4", 4)])
def test_gather_block_quantized(dtype, bits, has_zeros):
    if dtype is np.uint8:
        data, zeros = levels(5, 6 * bits), levels(5, -(-3 * bits // 8))
    else:
        data, zeros = (integers(0, 16, 5, n).astype(getattr(ml_dtypes, dtype)) for n in (48, 3))
    operands = fixed(data), np.array([[4, -2, 0]]), fixed(floats(5, 3)), fixed(zeros) if has_zeros else None
    check_node("GatherBlockQuantized", *operands, bits=bits, block_size=16, domain=MICROSOFT)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 1.5, "activation_beta": 1.0}
ROUTED = floats(1, 3, 32), floats(3, 4)


@pytest.mark.parametrize(
    "attributes",
    [
        {"activation_type": "gelu"},
        {"activation_type": "silu", "use_sparse_mixer": 1},
        {**SWIGLU, "normalize_routing_weights": 1},
    ],
)
def test_mixture_of_experts(attributes):
    hidden = 32 * (1 + ("swiglu_fusion" in attributes))
    layers = [fixed(floats(*shape) / 4) for shape in [(4, hidden, 32), (4, hidden), (4, 32, 32), (4, 32)]]
    check_node("MoE", *ROUTED, *layers, k=2, domain=MICROSOFT, **attributes)


@pytest.mark.parametrize(("bits", "blocks", "has_zeros"), [(4, (), False), (8, (), False), (4, (2,), True)])
def test_quantized_mixture_of_experts(bits, blocks, has_zeros):
    def layer(rows):
        return fixed(levels(4, rows, 4 * bits)), fixed(abs(floats(4, rows, *blocks)) / 2**bits), fixed(floats(4, rows))

    zeros = [None] * 3 + [fixed(levels(4, rows, 1)) for rows in (64, 32)] if has_zeros else []
    settings = {"k": 2, "expert_weight_bits": bits, **SWIGLU} | ({"block_size": 16} if blocks else {})
    check_node("QMoE", *ROUTED, *layer(64), *layer(32), *zeros, domain=MICROSOFT, atol=1e-4, **settings)


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ({"colour": 1}, "'colour' is not supported"),
        ({"pads": 1}, "must be of type ints"),
        ({"activation": "X"}, "one of"),
    ],
)
def test_wrong_attributes_are_refused(attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node("FusedConv", *CONVOLUTION, domain=MICROSOFT, **attributes)
