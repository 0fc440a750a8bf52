"""No rewrite turns a rounding error into a wrong answer, and `max_error=0` leaves only the plain algorithms."""

import numpy as np
import pytest
from kernel_cases import Forced, kernels_of
from onnx_models import assert_same, check, floats, integers, onnx_runtime, parse, run

import tilewright
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.frontend.load import load
from tilewright.compiler.ir.expr import Call
from tilewright.compiler.ir.term import walk
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.host import resolve_target

LEARNED = floats(32, 32, 3, 3) / 17


def convolution(weights, then="y = Identity(c)", kind="float", **constants):
    text = f"g (float[1,32,24,24] x) => ({kind}[1,?,?,?] y) {{ c = Conv<pads=[1,1,1,1]>(x, w)  {then} }}"
    return parse(text, w=weights.astype(np.float32), zero=np.float32(0), **constants)


def is_winograd_offered(model):
    choices = Forced("winograd4")
    kernels_of(model, choices)
    return any("winograd4" in choice.options for choice in choices.offered.values())


def with_every_winograd(model, feeds):
    """The outputs under each of its options."""
    target = resolve_target(None)
    offered = tilewright.compile(model).variant_for(feeds).offered
    [(site, choice)] = [(name, each) for name, each in offered.items() if each.site.kind == "conv"]
    for option in choice.options[1:]:
        advice = Advice(default_advisor(target, 2)({}).picker, {site: option})
        compiled = CompiledModel(load(model), target=target, threads=2, advisor=lambda _, advice=advice: advice)
        yield list(compiled.run(feeds).values())


def operations(model):
    return [call.op for kernel in kernels_of(model) for call in walk(kernel.stages, Call)]


@pytest.mark.parametrize(
    "weights",
    [np.ones_like(LEARNED), abs(LEARNED), -abs(LEARNED), np.sign(LEARNED) / 3, (LEARNED * 999).round()],
    ids=["ones", "positive", "negative", "two values", "whole numbers"],
)
def test_a_constructed_filter_is_applied_directly(weights):
    assert not is_winograd_offered(convolution(weights))


@pytest.mark.parametrize(
    ("then", "kind", "offered"),
    [
        ("y = Relu(c)", "float", True),
        ("y = LeakyRelu(c)", "float", True),
        ("y = Elu(c)", "float", True),
        ("d = Conv(c, v)  y = Greater(d, zero)", "bool", True),
        ("y = Greater(c, zero)", "bool", False),
        ("y = ThresholdedRelu(c)", "float", False),
        ("p = MaxPool<kernel_shape=[2,2]>(c)  y = Equal(p, zero)", "bool", False),
        ("s = Sigmoid(c)  y = Round(s)", "float", False),
        ("d = Conv(c, ones)  y = Cast<to=6>(d)", "int32", False),
    ],
)
def test_a_result_that_reaches_a_threshold_is_computed_directly(then, kind, offered):
    model = convolution(LEARNED, then, kind, v=floats(40, 32, 1, 1), ones=np.ones((40, 32, 1, 1), np.float32))
    assert is_winograd_offered(model) == offered


def test_a_mask_convolved_with_ones_keeps_its_zeros():
    mask = (floats(1, 32, 24, 24) > 2.9).astype(np.float32)
    check(convolution(np.ones_like(LEARNED), "y = Equal(c, zero)", "bool"), {"x": mask})


@pytest.mark.parametrize(
    ("shape", "taps", "attributes"),
    [((1, 16, 13, 14), (3, 3), "pads=[1,1,1,1]"), ((2, 20, 90), (5,), "pads=[6,6], dilations=[3]")],
)
def test_winograd_keeps_infinities_and_nans_within_their_windows(shape, taps, attributes):
    text = f"g (float{list(shape)} x) => (y) {{ a = LeakyRelu(x)  c = Conv<{attributes}>(a, w, b)  y = Abs(c) }}"
    model = parse(text, w=floats(24, shape[1], *taps) / 12, b=floats(24))
    x = floats(*shape)
    x.flat[[40, 1500, x.size - 1]] = np.inf, -np.inf, np.nan
    expected = onnx_runtime(model, {"x": x})
    for outputs in with_every_winograd(model, {"x": x}):
        assert_same(outputs, expected, atol=1e-4)


@pytest.mark.parametrize("weights", ["w", "v"], ids=["constant", "given"])
@pytest.mark.parametrize("divisor", [3, 7, 41, 255])
def test_exact_quotients_stay_exact(weights, divisor):
    text = f"g (float[40,8] x, float[8,24] v) => (q, y) {{ p = MatMul(x, {weights})  q = Div(p, c)  y = Floor(q) }}"
    w, x = integers(-9, 9, 8, 24, dtype=np.float32), integers(0, 50, 40, 8, dtype=np.float32) * divisor
    for output in run(parse(text, w=w, c=np.float32(divisor)), {"x": x, "v": w}):
        np.testing.assert_array_equal(output, x @ w / divisor)


@pytest.mark.parametrize(("c", "scale"), [(1.5 * 2**23, 9), (1.5 * 2**15, 1), (1, 1e-9)])
def test_adding_a_number_and_taking_it_away_rounds(c, scale):
    text = "g (float[9,1] x) => (y) { p = Gemm(x, w, b)  q = Add(p, c)  y = Sub(q, c) }"
    w, x, b = floats(1, 24), floats(9, 1) * np.float32(scale), np.zeros(24, np.float32)
    (y,) = run(parse(text, w=w, b=b, c=np.float32(c)), {"x": x})
    np.testing.assert_array_equal(y, x * w + np.float32(c) - np.float32(c))


def test_a_scale_folds_into_learned_weights_unless_a_threshold_follows():
    text = "g (float[9,40] x) => (y) {{ p = MatMul(x, w)  q = Div(p, c)  y = {}(q) }}"
    models = (parse(text.format(op), w=floats(40, 24), c=np.float32(3)) for op in ("Relu", "Floor"))
    assert ["div" in operations(model) for model in models] == [False, True]


def test_an_outlier_costs_other_windows_nothing_with_no_error_allowed():
    model, x = convolution(LEARNED), floats(1, 32, 24, 24)
    x[0, :, 9, 9] = -1e7
    assert "winograd" in tilewright.compile(model).explain()
    far = np.ones((24, 24), bool)
    far[8:11, 8:11] = False
    y = tilewright.compile(model, max_error=0).run({"x": x})["y"]
    assert_same(y[..., far], onnx_runtime(model, {"x": x})[0][..., far])


def test_no_factor_moves_with_no_error_allowed():
    text = "g (float[9,1] x) => (y) { p = MatMul(x, w)  q = Div(p, c)  r = Add(q, c)  y = Mul(r, c) }"
    w, x, c = floats(1, 24), floats(9, 1), np.float32(0.3)
    y = tilewright.compile(parse(text, w=w, c=c), max_error=0).run({"x": x})["y"]
    np.testing.assert_array_equal(y, (x * w / c + c) * c)


@pytest.mark.parametrize("bound", [-1, float("nan"), float("inf"), "0", True])
def test_a_bound_that_is_no_error_is_refused(bound):
    with pytest.raises(tilewright.TilewrightError, match="max_error"):
        tilewright.compile(convolution(LEARNED), max_error=bound)


def test_half_floats_overflow_only_where_the_model_converts_to_them():
    text = """g (float16[2,8] x) => (float16[2,8] y, float[2,8] z) {
        s = Mul(x, x)  j = Concat<axis=0>(s, s)  m = ReduceMean<axes=[0]>(j)  r = Sqrt(m)  y = Div(x, r)
        wide = Cast<to=1>(s)  narrow = Cast<to=10>(wide)  z = Cast<to=1>(narrow) }"""
    x = (floats(2, 8) * 300).astype(np.float16)
    y, z = run(parse(text, opset=17), {"x": x})
    squares = x.astype(np.float32) ** 2
    assert_same(y, (x / np.sqrt(squares.mean(0))).astype(np.float16), rtol=1e-3)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(z, squares.astype(np.float16))
