import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_same, check_node, fixed, floats, integers, reference, run_node

import tilewright

LEVELS = [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4]


def levels(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return integers(int(limits.min), int(limits.max) + 1, *shape, dtype=dtype, seed=seed)


def steps(*shape, seed=0):
    """Powers of two, which leave no rounding to disagree about."""
    return np.asarray(2.0 ** integers(-7, -3, *shape, seed=seed), np.float32)


@pytest.mark.parametrize("dtype", LEVELS)
def test_ties_round_before_the_zero_point_and_every_level_is_used(dtype):
    limits = ml_dtypes.iinfo(dtype)
    halves = np.arange(-9, 10) / 2
    x = np.concatenate([halves, halves + limits.min, halves + limits.max, [-np.inf, np.inf, 1e20]]).astype(np.float32)
    expected = np.clip(np.rint(x) + 3, limits.min, limits.max).astype(np.int32).astype(dtype)
    assert_same(run_node("QuantizeLinear", x / 2, fixed(0.5, np.float32), fixed(3, dtype)), [expected])


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("each", "attributes"),
    [((), {}), ((7,), {}), ((7,), {"axis": -1}), ((2, 3, 7), {"axis": 1, "block_size": 3})],
)
def test_granularity(dtype, each, attributes):
    scale, zero = fixed(steps(*each)), fixed(levels(dtype, *each))
    check_node("QuantizeLinear", floats(2, 7, 7), scale, zero, oracle=reference, **attributes)
    check_node("DequantizeLinear", levels(dtype, 2, 7, 7), scale, zero, oracle=reference, **attributes)


def test_output_types():
    check_node("QuantizeLinear", floats(9), steps(), output_dtype=3, oracle=reference)
    check_node("DequantizeLinear", levels(np.int8, 9), steps(), output_dtype=10, opset=23, oracle=reference)


@pytest.mark.parametrize("x", [floats(3, 19), abs(floats(3, 19)), -abs(floats(3, 19)), 0 * floats(3, 19)])
def test_dynamic_quantization(x):
    check_node("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.int8), (np.uint8, np.uint8)])
def test_integer_products_are_exact(left, right):
    a, b = levels(left, 5, 601), levels(right, 601, 19)
    a[0], b[:, 0] = np.iinfo(left).max, np.iinfo(right).max
    a_zero, b_zero = np.full(5, np.iinfo(left).min, left) + np.arange(5, dtype=left), levels(right, 19)
    b_zero[0] = np.iinfo(right).min
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert_same(run_node("MatMulInteger", a, fixed(b), a_zero, fixed(b_zero)), [expected])


def test_integer_convolution_pads_with_the_zero_point():
    operands = levels(np.uint8, 1, 6, 5, 5), fixed(levels(np.uint8, 4, 3, 3, 3)), np.uint8(77), fixed(9, np.uint8)
    check_node("ConvInteger", *operands, group=2, pads=[1, 1, 1, 1])


@pytest.mark.parametrize("each", [(), (5,)])
def test_quantized_products(each):
    given, result = (steps(), np.uint8(120)), (fixed(0.25, np.float32), fixed(101, np.uint8))
    weights = fixed(steps(*each, seed=1)), fixed(np.full(each, 128, np.uint8))
    check_node("QLinearMatMul", levels(np.uint8, 2, 3, 9), *given, fixed(levels(np.uint8, 9, 5)), *weights, *result)
    x, w, bias = levels(np.uint8, 1, 3, 6, 5), levels(np.uint8, 5, 3, 3, 2), integers(-999, 999, 5, dtype=np.int32)
    check_node("QLinearConv", x, *given, fixed(w), *weights, *result, fixed(bias), pads=[1, 0, 1, 1])


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)])
def test_matmul_n_bits(bits, zeros):
    depth, columns, blocks = 40, 5, 3
    packed = levels(np.uint8, columns, -(-blocks * bits // 8))
    zero_points = {"packed": fixed(packed), "float": fixed(8 + floats(columns, blocks))}.get(zeros)
    weights = fixed(levels(np.uint8, columns, blocks, 2 * bits)), fixed(steps(columns, blocks) / 4), zero_points
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": 16, "domain": "com.microsoft"}
    check_node("MatMulNBits", floats(2, 3, depth), *weights, None, fixed(floats(columns)), **attributes)


BLOCKS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24),
    "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54),
    "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@pytest.mark.parametrize("name", BLOCKS)
def test_gguf_blocks(name):
    count, size = BLOCKS[name]
    attributes = {"format": f"gguf:{name}", "shape": [2, 2 * count]}
    check_node("DequantizePacked", levels(np.uint8, 4 * size), opset=29, oracle=reference, **attributes)


@pytest.mark.parametrize(
    ("op", "operands", "options", "complaint"),
    [
        ("QuantizeLinear", [floats(2, 3), steps(2)], {}, "scale must have the shape"),
        ("QuantizeLinear", [floats(2, 8), steps(2, 3)], {"block_size": 4}, "scale must have the shape"),
        ("QuantizeLinear", [floats(3), steps(), np.uint8(0)], {"output_dtype": 3}, "output_dtype"),
        ("DequantizePacked", [levels(np.uint8, 17)], {"format": "gguf:q4_0", "shape": [32], "opset": 29}, "shape"),
        ("DequantizePacked", [levels(np.uint8, 50)], {"format": "gguf:iq1_s", "shape": [256], "opset": 29}, "format"),
    ],
)
def test_misfits_are_refused(op, operands, options, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *operands, **options)
