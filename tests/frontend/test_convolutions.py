import itertools

import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, reference, run_node

import tilewright

CONVOLUTIONS = [
    ((2, 3, 9), (5, 3, 3), {}),
    ((1, 5, 7, 9), (19, 5, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    ((2, 6, 8, 7), (4, 3, 2, 3), {"group": 2, "dilations": [2, 1]}),
    ((1, 17, 6, 6), (17, 1, 3, 3), {"group": 17, "pads": [1, 1, 1, 1]}),
    ((1, 3, 6, 6), (6, 1, 3, 3), {"group": 3, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 2, 7, 6), (3, 2, 2, 4), {"auto_pad": "SAME_LOWER"}),
    ((1, 2, 7, 6), (3, 2, 1, 1), {"auto_pad": "SAME_UPPER", "strides": [3, 3]}),
    ((1, 2, 5, 4, 6), (3, 2, 2, 3, 2), {"auto_pad": "VALID", "kernel_shape": [2, 3, 2]}),
    ((1, 2, 1, 2), (3, 2, 3, 3), {"pads": [3, 1, 1, 1]}),
    ((0, 2, 4, 4), (3, 2, 3, 3), {}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_conv(x, w, attributes):
    check_node("Conv", floats(*x), fixed(floats(*w)), fixed(floats(w[0])), **attributes)


def test_conv_of_half_floats_rounds_once():
    x, w = floats(1, 32, 5, 5, dtype=np.float16), floats(4, 32, 3, 3, dtype=np.float16)
    (exact,) = reference(*node_model("Conv", x.astype(np.float64), w.astype(np.float64)))
    assert_same(run_node("Conv", x, w), [exact.astype(np.float16)], rtol=2**-10)


TRANSPOSED = [
    ((1, 3, 4, 5), (3, 2, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((2, 3, 4, 3), (3, 17, 4, 3), {"strides": [2, 2], "pads": [1, 1, 1, 0], "output_padding": [0, 1]}),
    ((2, 5, 1, 1), (5, 3, 4, 4), {}),
    ((1, 2, 1, 3), (2, 3, 3, 2), {"strides": [2, 1], "dilations": [2, 3], "pads": [1, 0, 0, 1]}),
    ((1, 4, 7), (4, 3, 16), {"strides": [8], "pads": [4, 4]}),
    ((1, 6, 3, 4), (6, 2, 3, 2), {"group": 3, "strides": [2, 3]}),
    ((1, 4, 5), (4, 1, 3), {"group": 4, "strides": [2], "auto_pad": "SAME_UPPER"}),
    ((1, 2, 5), (2, 2, 5), {"strides": [2], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 4, 5), (2, 2, 3, 4), {"strides": [3, 4], "dilations": [2, 6], "pads": [2, 3, 1, 0]}),
    ((1, 2, 3, 3), (2, 2, 3, 3), {"strides": [3, 2], "output_shape": [10, 6]}),
    ((1, 2, 2, 3, 2), (2, 1, 2, 2, 3), {"strides": [2, 1, 2]}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), TRANSPOSED)
def test_conv_transpose(x, w, attributes):
    bias = floats(w[1] * attributes.get("group", 1))
    check_node("ConvTranspose", floats(*x), fixed(floats(*w)), fixed(bias), **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {"pads": [1, 1, 1, 1], "strides": [2, 1]}),
        ("Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("ConvTranspose", {"pads": [1, 0, 1, 2], "strides": [2, 3]}),
    ],
)
def test_free_image_sizes(op, attributes):
    model, _ = node_model(op, floats(2, 3, 8, 9), fixed(floats(3, 3, 3, 3)), symbolic=True, **attributes)
    check(model, *[{"x0": floats(2, 3, *size)} for size in [(8, 9), (12, 7), (5, 11)]])


@pytest.mark.parametrize("masked", [False, True])
def test_deform_conv(masked):
    x, w, offset = floats(2, 4, 5, 6), floats(6, 2, 2, 3), 2 * floats(2, 24, 3, 4)
    mask = floats(2, 12, 3, 4) if masked else None
    attributes = {"group": 2, "offset_group": 2, "pads": [1, 1, 0, 1], "strides": [2, 1], "dilations": [1, 2]}
    check_node("DeformConv", x, w, offset, floats(6), mask, oracle=reference, **attributes)


def test_col2im_adds_overlapping_blocks():
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    check_node("Col2Im", floats(2, 12, 15), fixed([5, 6]), fixed([3, 2]), **attributes)


@pytest.mark.parametrize(("length", "past"), list(itertools.product([1, 7], [False, True])))
def test_causal_conv_with_state(length, past):
    operands = floats(2, 5, length), floats(5, 1, 3), floats(5), floats(2, 5, 4) if past else None
    check_node("CausalConvWithState", *operands, dilation=2, activation="silu", outputs=2, opset=29, oracle=reference)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "complaint"),
    [
        ("Conv", [floats(1, 4, 5), floats(2, 3, 3)], {}, "weights must have the shape"),
        ("Conv", [floats(1, 4, 5), floats(3, 2, 3)], {"group": 2}, "cannot divide 3 filters"),
        ("Conv", [floats(1, 4, 5), floats(2, 4, 3), floats(3)], {}, "bias must have the shape"),
        ("Conv", [floats(1, 4, 5), floats(2, 4, 3)], {"strides": [0]}, "strides"),
        ("Conv", [floats(1, 4, 5), floats(2, 4, 3)], {"pads": [-1, 0]}, "pads"),
        ("Conv", [floats(1, 4, 5), floats(2, 4, 3)], {"kernel_shape": [2]}, "kernel_shape"),
        ("Conv", [floats(1, 4, 2), floats(2, 4, 5)], {}, "window"),
        ("ConvTranspose", [floats(1, 4, 5), floats(2, 4, 3)], {}, "weights must have the shape"),
        ("ConvTranspose", [floats(1, 2, 2), floats(2, 4, 3)], {"pads": [3, 3]}, "negative size"),
        ("ConvTranspose", [floats(1, 1, 2), fixed(floats(1, 1, 2))], {"strides": [2**40], "pads": [2**40, 0]}, "limit"),
        ("Conv", [floats(1, 1, 4), floats(1, 1, 1)], {"strides": [2**40], "pads": [2**40, 0]}, "limit"),
        ("Col2Im", [floats(1, 4, 5), fixed([3, 3]), fixed([2, 2])], {}, "input must have the shape"),
        ("ConvInteger", [integers(0, 9, 1, 2, dtype=np.uint8)] * 2, {}, "rank 3 or more"),
    ],
)
def test_misfits_are_refused(op, operands, attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *operands, **attributes)
