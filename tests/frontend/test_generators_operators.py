import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import assert_same, check, check_node, fixed, floats, parse, run_node

from tilewright import TilewrightError


@pytest.mark.parametrize("shape", [[], [2, 3], [2, 0]])
def test_constant_of_shape(shape):
    check_node("ConstantOfShape", np.array(shape, np.int64))
    check_node("ConstantOfShape", fixed(shape, np.int64), value=numpy_helper.from_array(np.int8([-3])))


@pytest.mark.parametrize("wrap", [np.asarray, fixed])
@pytest.mark.parametrize(
    "bounds",
    [np.int64([3, 10, 3]), np.int32([10, 3, -2]), np.int16([4, 4, 1]), np.float32([1, 2, 0.3]), np.float64([1, 5, -1])],
)
def test_range(bounds, wrap):
    check_node("Range", *map(wrap, bounds))


@pytest.mark.parametrize(("name", "code", "dtype"), [("int64", 7, np.int64), ("float", 1, np.float32)])
def test_range_up_to_a_free_size(name, code, dtype):
    body = f"n = Size(x)  limit = Cast<to={code}>(n)  y = Range(one, limit, two)"
    model = parse(f"g (float[N] x) => ({name}[?] y) {{ {body} }}", one=dtype(1), two=dtype(2))
    check(model, *[{"x": floats(size)} for size in (8, 9, 2, 0)])


@pytest.mark.parametrize("bounds", [np.int64([0, 5, 0]), np.float32([0, 5, 0]), np.float32([0, np.nan, 1])])
def test_an_endless_range_is_refused(bounds):
    with pytest.raises(TilewrightError, match=r"not be 0|no end"):
        run_node("Range", *bounds)


@pytest.mark.parametrize("k", [-1, 0, 2])
def test_eye_like(k):
    check_node("EyeLike", floats(3, 5), k=k, dtype=TensorProto.INT32, symbolic=True)


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [None, np.array(-1), fixed(2), fixed(-99)])
def test_trilu(upper, k):
    check_node("Trilu", floats(2, 4, 5), k, upper=upper, symbolic=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_ignores_indices_outside_its_depth(axis):
    check_node("OneHot", np.array([[0, 3, 4], [-1, -4, -5]]), fixed(4), np.float32([2, 5]), axis=axis)


def test_one_hot_before_opset_11_has_no_negative_indices():
    result = run_node("OneHot", np.float32([1.5, -1]), np.float32([2]), fixed([0, 1]), opset=9)
    assert_same(result, [np.array([[0, 1], [0, 0]])])
