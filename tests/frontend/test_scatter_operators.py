import numpy as np
import pytest
from onnx_models import assert_same, check_node, fixed, floats, integers, reference, run_node

from tilewright import TilewrightError

REDUCTIONS = ["none", "add", "mul", "max", "min"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("axis", "shape"), [(0, (6, 2, 4)), (-1, (3, 3, 7)), (1, (2, 5, 3))])
def test_scatter_elements_applies_repeated_indices_in_order(axis, shape, reduction):
    operands = floats(3, 3, 4), integers(-3, 3, *shape), floats(*shape)
    check_node("ScatterElements", *operands, axis=axis, reduction=reduction)


@pytest.mark.parametrize("wrap", [np.asarray, fixed])
@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scatter_nd(depth, reduction, wrap):
    data = floats(3, 4, 5)
    operands = data, wrap(integers(-3, 3, 2, 4, depth)), floats(2, 4, *data.shape[depth:])
    check_node("ScatterND", *operands, reduction=reduction, oracle=reference)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_mean_includes_the_original_and_rounds_integers_down(dtype):
    operands = np.array([-2, 100, 9], dtype), np.array([0, 0, 1]), np.array([-3, -3, 120], dtype)
    expected = np.array([-8 / 3 if dtype is np.float32 else -3, 110, 9], dtype)
    assert_same(run_node("ScatterElements", *operands, reduction="mean", opset=29), [expected])


def test_free_sizes_and_no_updates():
    check_node("ScatterND", floats(5, 3), np.array([[4], [0]]), floats(2, 3), symbolic=True)
    check_node("ScatterND", floats(5, 3), integers(0, 1, 0, 1), floats(0, 3))
    check_node("Scatter", floats(2, 5), np.array([[1, 3]]), floats(1, 2), axis=1, opset=9, symbolic=True)


def test_booleans_add_up_to_true():
    operands = np.array([True, False, False]), np.array([0, 1, 1]), np.ones(3, bool)
    check_node("ScatterElements", *operands, reduction="add")


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("wrong", [4, -5, 2**40])
def test_an_index_out_of_range_names_the_node(wrong, reduction):
    with pytest.raises(TilewrightError, match=r"tested.*out of range"):
        run_node("ScatterElements", floats(4), np.array([0, wrong]), floats(2), reduction=reduction)
    with pytest.raises(TilewrightError, match=r"tested.*out of range"):
        run_node("ScatterND", floats(4, 4), np.array([[0, wrong]]), floats(1), reduction=reduction)


@pytest.mark.parametrize(("mode", "starts"), [("linear", None), ("linear", [3, 1]), ("circular", [4, 13])])
def test_tensor_scatter(mode, starts):
    operands = floats(2, 2, 5, 3), floats(2, 2, 2, 3), starts and np.array(starts)
    check_node("TensorScatter", *operands, mode=mode, opset=24, symbolic=True, oracle=reference)


def test_tensor_scatter_refuses_to_write_past_the_cache():
    with pytest.raises(TilewrightError, match="out of range"):
        run_node("TensorScatter", floats(1, 5, 3), floats(1, 2, 3), np.array([4]), opset=24)
