"""A kernel's description gives back the operator's geometry, although the kernel holds only flat offsets."""

import pytest
from kernel_cases import Forced, kernels_of
from onnx_models import fixed, floats, node_model, parse

import tilewright
from tilewright.compiler.ir.describe import describe
from tilewright.inspect.explanation import entries_of


def descriptions(op, *operands, **attributes):
    model, feeds = node_model(op, *operands, **attributes)
    return [entry.description for entry in entries_of(tilewright.compile(model, inputs=feeds, records="ignore"))]


@pytest.mark.parametrize(
    ("image", "weights", "attributes", "expected"),
    [
        ((1, 8, 12, 12), (6, 8, 3, 3), {"pads": [1] * 4}, "conv 3x3 s1 8->6 12x12 +bias"),
        ((1, 3, 21, 21), (8, 3, 7, 7), {"strides": [2, 2]}, "conv 7x7 s2 3->8 8x8 +bias"),
        ((2, 8, 12, 13), (6, 8, 2, 4), {"strides": [2, 2], "pads": [1] * 4}, "conv 2x4 s2 8->6 2x7x6 +bias"),
        ((1, 4, 40), (6, 4, 5), {"dilations": [3]}, "conv 5 s1 d3 4->6 28 +bias"),
        ((1, 8, 13, 13), (8, 1, 3, 3), {"group": 8, "strides": [2, 2]}, "depthwise 3x3 s2 8ch 6x6 +bias"),
    ],
)
def test_convolutions(image, weights, attributes, expected):
    operands = floats(*image), fixed(floats(*weights)), fixed(floats(weights[0]))
    assert expected in descriptions("Conv", *operands, **attributes)


def test_every_step_of_winograd_is_a_convolution():
    found = descriptions("Conv", floats(1, 64, 32, 32), fixed(floats(64, 64, 3, 3)), pads=[1] * 4)
    arithmetic = [words for words in found if not words.startswith(("copy", "fill"))]
    assert all(words.startswith("conv 3x3 s1 64") and "winograd" in words for words in arithmetic), found
    assert any("64->64" in words for words in arithmetic)


@pytest.mark.parametrize(
    ("image", "taps", "option", "expected"),
    [
        ((1, 32, 60), (3,), "winograd6", "conv 3 s1 32"),
        ((1, 32, 60), (7,), "winograd2", "conv 7 s1 32"),
        ((1, 128, 8, 8), (5, 5), "winograd2", "conv 5x5 s1 128"),
    ],
)
def test_winograds_transforms_tell_their_window(image, taps, option, expected):
    model, _ = node_model("Conv", floats(*image), fixed(floats(image[1], image[1], *taps)))
    found = [describe(kernel) for kernel in kernels_of(model, Forced(option))]
    transforms = [words for words in found if "patches" not in words and not words.startswith(("copy", "matmul"))]
    assert transforms
    assert all(words.startswith(expected) and option in words for words in transforms), found


def test_a_product_over_attentions_heads_is_no_convolution():
    graph = """g (float[2,4,20,16] x) => (y) <int64[3] rows = {2, 20, 64}> {
        t = Transpose<perm=[0,2,1,3]>(x)  r = Reshape(t, rows)  y = MatMul(r, w) }"""
    assert list(map(describe, kernels_of(parse(graph, w=floats(64, 48))))) == ["matmul 2x20 64->48"]


def test_free_sizes_are_described_at_their_hints():
    model, feeds = node_model("Conv", floats(2, 33, 9), fixed(floats(7, 33, 5)), pads=[2, 2], symbolic=True)
    compiled = tilewright.compile(model, records="ignore")
    compiled.run(feeds)
    assert "conv 5 s1 33->7" in compiled.explain()


def test_other_kinds():
    assert "matmul 5 24->16" in descriptions("MatMul", floats(5, 24), fixed(floats(24, 16)))
    assert descriptions("Softmax", floats(8, 50)) == ["softmax 8x50"]
    assert descriptions("LayerNormalization", floats(8, 50), fixed(floats(50))) == ["norm 8x50"]
    pooled = descriptions("MaxPool", floats(1, 4, 9, 9), kernel_shape=[3, 3], strides=[2, 2])
    assert any(words.startswith("pool max 3x3 s2") for words in pooled), pooled
