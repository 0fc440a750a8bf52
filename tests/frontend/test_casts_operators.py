import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_same, check, check_node, floats, parse, run_node

from tilewright import TilewrightError

TYPES = [bool, np.int8, np.uint16, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16, np.float64, ml_dtypes.int4]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_to_and_from_float32(dtype):
    x = np.float32([0, 0.4, 1, 1.9, 2.5, 7])
    assert_same(run_node("Cast", x, to=code(dtype)), [x.astype(dtype)], 0, 0)
    assert_same(run_node("CastLike", x.astype(dtype), x), [x.astype(dtype).astype(np.float32)], 0, 0)


@pytest.mark.parametrize("middle", [np.int32, np.int8, bool, np.float16])
def test_a_chain_keeps_what_its_middle_loses(middle):
    model = parse(f"g (float[9] x) => (float[9] y) {{ m = Cast<to={code(middle)}>(x)  y = Cast<to=1>(m) }}")
    check(
        model, {"x": floats(9) * 20}, oracle=lambda _, feeds: [feeds["x"].astype(middle).astype("f4")], rtol=0, atol=0
    )


def test_narrower_integers_wrap():
    check_node("Cast", np.array([-129, -1, 200, 2**40 + 5]), to=TensorProto.INT8)


def test_floats_outside_a_nibble_become_zero():
    x = np.float32([-9, -8.5, 7.9, 8, np.nan])
    assert_same(run_node("Cast", x, to=TensorProto.INT4), [np.array([0, -8, 7, 0, 0], ml_dtypes.int4)])


def test_nan_is_true():
    assert_same(run_node("Cast", np.float32([np.nan, -0.0]), to=TensorProto.BOOL), [np.array([True, False])])


def test_bitcast_keeps_bits_and_needs_equal_widths():
    assert_same(run_node("BitCast", floats(5), to=TensorProto.INT32, opset=26), [floats(5).view(np.int32)])
    with pytest.raises(TilewrightError, match="widths differ"):
        run_node("BitCast", floats(5), to=TensorProto.INT64, opset=26)
