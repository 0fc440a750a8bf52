import math

import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_same, check_node, fixed, floats, reference, run_node

SPECIAL = np.array([0.0, -0.0, 0.3, -0.7, 1, -1, 2.5, -20, 80, np.inf, -np.inf, np.nan], np.float32)

FUNCTIONS = {
    "Abs": np.abs, "Neg": np.negative, "Ceil": np.ceil, "Floor": np.floor, "Sqrt": np.sqrt, "Sign": np.sign,
    "Reciprocal": np.reciprocal, "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "IsNaN": np.isnan, "IsInf": np.isinf, "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf, [np.float32]),
}  # fmt: skip


@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_agrees_with_numpy_at_special_values(op):
    with np.errstate(all="ignore"):
        assert_same(run_node(op, SPECIAL, opset=29), [FUNCTIONS[op](SPECIAL)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_round_sends_halves_to_even_and_leaves_their_neighbours_alone(dtype):
    halves = (np.arange(-6, 6) + 0.5).astype(dtype)
    beside = [np.nextafter(halves, np.array(toward, dtype)) for toward in (-9, 9)]
    x = np.concatenate([halves, *beside, np.array([1023, 60000], dtype)])
    assert_same(run_node("Round", x, opset=22), [np.rint(x.astype(np.float64)).astype(dtype)], 0, 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize(("op", "function"), [("Sign", np.sign), ("Abs", np.abs), ("BitwiseNot", np.invert)])
def test_integer_function(op, function, dtype):
    x = np.array([-128, -3, 0, 1, 127]).astype(dtype)
    assert_same(run_node(op, x), [function(x)])


@pytest.mark.parametrize("sign", ["detect_negative", "detect_positive"])
def test_isinf_can_ignore_one_sign(sign):
    check_node("IsInf", SPECIAL, **{sign: 0})


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.5), (None, 0), (0, None), (None, None), (1, -1)])
def test_clip_takes_any_of_its_bounds_and_keeps_nan(low, high):
    bounds = [None if bound is None else np.float32(bound) for bound in (low, high)]
    check_node("Clip", SPECIAL, *bounds, oracle=reference)


def test_clip_on_integers_and_with_attributes():
    check_node("Clip", np.arange(-9, 9), fixed(-2), fixed(5))
    check_node("Clip", floats(3, 7), opset=9, min=-0.25)
