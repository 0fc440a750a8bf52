"""Layouts and rewrites for unusual layers: each gives ONNX Runtime's results, and is taken where it is meant to be."""

import numpy as np
import pytest
from kernel_cases import Forced, kernels_of
from onnx_models import assert_same, check, fixed, floats, integers, node_model, onnx_runtime, parse, run

import tilewright
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call
from tilewright.compiler.ir.term import walk
from tilewright.compiler.passes import borders


def convolution(image, filters, **attributes):
    return node_model("Conv", floats(*image), fixed(floats(*filters) / 8), fixed(floats(filters[0])), **attributes)


def sums_in(model, choices=None):
    return [stage for kernel in kernels_of(model, choices) for stage in kernel.stages if stage.reduce is not None]


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((1, 3, 13, 11), (5, 3, 3, 3), {"dilations": [7, 5], "pads": [7, 5, 7, 5]}),
        ((2, 3, 21), (5, 3, 2), {"dilations": [30], "pads": [37, 36], "strides": [3]}),
        ((1, 4, 9, 6), (4, 2, 3, 1), {"dilations": [9, 1], "pads": [9, 0, 9, 0], "group": 2}),
        ((3, 4, 1, 1), (5, 4, 3, 3), {"pads": [1] * 4}),
        ((1, 4, 2, 1), (5, 4, 3, 3), {"pads": [1] * 4, "strides": [2, 1]}),
    ],
    ids=["plane", "windows of padding alone", "one tap inside", "one cell", "one output"],
)
def test_windows_skip_their_padding(image, filters, attributes, monkeypatch):
    monkeypatch.setattr(borders, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(borders, "FEWEST_OUTPUTS", 0)
    model, feeds = convolution(image, filters, **attributes)
    skipping, reading = (sum(stage.flops for stage in sums_in(model, Forced(how))) for how in ("skipped", "read"))
    assert skipping < 0.65 * reading
    assert_same(run(model, feeds), onnx_runtime(model, feeds))


@pytest.mark.parametrize("pads", [0, 1])
def test_narrow_groups_lie_along_the_lanes(pads):
    model, feeds = convolution((1, 4 * 19, 5, 6), (2 * 19, 4, 3, 3), group=19, pads=[pads] * 4)
    assert [stage.axes[-1].extent for stage in sums_in(model)] == [19]
    assert_same(run(model, feeds), onnx_runtime(model, feeds))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_convolution_on_its_own_stays_in_planes(stride):
    model, feeds = convolution((1, 17, 6, 37 * stride), (17, 1, 3, 3), group=17, pads=[1] * 4, strides=[stride] * 2)
    assert [stage.axes[-1].extent for stage in sums_in(model)] == [37]
    assert_same(run(model, feeds), onnx_runtime(model, feeds))


def test_an_antialiased_resize_runs_its_lanes_across_the_filter():
    graph = (
        'g (float[1, 2, 70, 90] x) => (float[1, 2, 17, 19] y) { y = Resize<mode = "cubic", antialias = 1>(x, , , n) }'
    )
    model = parse(graph, n=[1, 2, 17, 19])
    assert [stage.axes[-1].extent for stage in sums_in(model)] == [90, 17]
    check(model, {"x": floats(1, 2, 70, 90)}, atol=1e-4)


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("shape", [lambda n: (n, 83), lambda n: (83, n)], ids=["stores", "loads"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_short_strides_are_shuffled_exactly(count, shape, dtype):
    x = integers(0, 256, *shape(count)).astype(dtype)
    assert_same(run(*node_model("Transpose", x)), [x.T], rtol=0, atol=0)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(-128), np.int8(-3), np.int8(6)])
def test_levels_tie_to_even_and_saturate(zero):
    x = np.float32([*np.arange(-600, 600) / 4, np.inf, -np.inf, 1e30, -1e30, 2**23 + 1, -0.1])
    limits = np.iinfo(zero.dtype)
    levels = np.clip(np.rint(x.astype(float) * 2) + int(zero), limits.min, limits.max)
    assert_same(run(*node_model("QuantizeLinear", x, fixed(0.5, np.float32), fixed(zero))), [levels.astype(zero.dtype)])
    graph = f"""g (float[{len(x)}] x) => (float[{len(x)}] y) {{
        q = QuantizeLinear(x, scale, zero)  y = DequantizeLinear(q, scale, zero)
    }}"""
    (y,) = run(parse(graph, scale=np.float32(0.5), zero=zero), {"x": x})
    assert y.tobytes() == np.float32((levels - int(zero)) / 2).tobytes()


@pytest.mark.parametrize(("group", "scale", "divides"), [(1, 0.0731, False), (20, 0.0731, False), (1, 3, True)])
def test_a_calibrated_scale_merges_into_the_layer_before(group, scale, divides):
    graph = f"""g (uint8[1, 20, 6, 5] x) => (uint8[1, 20, 6, 5] y) {{
        a = DequantizeLinear(x, step, zero)
        w = DequantizeLinear<axis = 0>(filters, steps)
        c = Conv<pads = [1, 1, 1, 1], group = {group}>(a, w, bias)
        r = Relu(c)
        y = QuantizeLinear(r, scale, zero)
    }}"""
    constants = {"step": np.float32(0.013), "steps": abs(floats(20)) / 99, "bias": floats(20), "zero": np.uint8(101)}
    filters = integers(-64, 64, 20, 20 // group, 3, 3, dtype=np.int8)
    model = parse(graph, **constants, filters=filters, scale=np.float32(scale))
    assert any(call.op == "div" for call in walk(tuple(sums_in(model)), Call)) == divides
    feeds = {"x": integers(0, 256, 1, 20, 6, 5, dtype=np.uint8)}
    errors = abs(run(model, feeds)[0].astype(int) - onnx_runtime(model, feeds)[0])
    assert errors.max() <= 1
    assert errors.mean() < 0.005


def test_depthwise_sums_of_extreme_bytes_are_exact_in_floats():
    x, w = np.full((1, 17, 18, 18), 255, np.uint8), np.full((17, 1, 16, 16), 255, np.uint8)
    w[:, 0, 0, 0] = np.arange(17)
    model, feeds = node_model("ConvInteger", x, fixed(w), group=17, pads=[1] * 4)
    assert [stage.reduce.dtype for stage in sums_in(model)] == [DType.F32]
    assert_same(run(model, feeds), onnx_runtime(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize(("depth", "dtype"), [(258, DType.F32), (259, DType.I32)])
def test_products_of_two_byte_inputs_use_floats_while_those_are_exact(depth, dtype):
    a, b = np.full((3, depth), 255, np.uint8), np.full((depth, 17), 255, np.uint8)
    model, feeds = node_model("MatMulInteger", a, b)
    assert [stage.reduce.dtype for stage in sums_in(model)] == [dtype]
    assert_same(run(model, feeds), [a.astype(np.int32) @ b], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("dead", "then", "max_error", "is_dropped"),
    [(8, "Identity", None, True), (8, "Identity", 0, False), (8, "Sign", None, False), (24, "Identity", None, False)],
    ids=["some", "no error allowed", "before a threshold", "all"],
)
def test_dead_weights_are_dropped_only_where_nothing_can_tell(dead, then, max_error, is_dropped):
    w = floats(16, 24)
    w[:, :dead] *= np.float32(1e-39)
    model = parse(f"g (float[3, 16] x) => (float[3, 24] y) {{ p = MatMul(x, w)  y = {then}(p) }}", w=w)
    feeds = {"x": floats(3, 16)}
    y = tilewright.compile(model, max_error=max_error).run(feeds)["y"]
    assert_same([y], onnx_runtime(model, feeds))
    assert np.count_nonzero(y[:, :dead]) == (0 if is_dropped else 3 * dead)


@pytest.mark.parametrize("columns", [3, 21, 530])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1)])
def test_a_running_sum_of_whole_rows(columns, exclusive, reverse):
    model, feeds = node_model("CumSum", floats(2, 11, columns), fixed(1), exclusive=exclusive, reverse=reverse)
    assert_same(run(model, feeds), onnx_runtime(model, feeds))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_passes_over_vectors_and_keeps_the_first_of_equals(dtype, largest):
    x = integers(-20, 20, 3, 203).astype(dtype)
    x[0], x[1, -1], x[2, -1] = np.sort(x[0]), 99, -99
    order = np.argsort(-x if largest else x, kind="stable")[:, :7]
    actual = run(*node_model("TopK", x, fixed([7]), largest=largest, outputs=2))
    assert_same(actual, [np.take_along_axis(x, order, 1), order])
