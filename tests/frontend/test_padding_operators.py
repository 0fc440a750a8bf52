import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, node_model, reference, run_node

from tilewright import TilewrightError

MODES = ["constant", "edge", "reflect", "wrap"]


@pytest.mark.parametrize("mode", MODES)
def test_borders_agree_with_numpy_even_if_wider_than_the_data(mode):
    model, _ = node_model("Pad", floats(1, 1), fixed([1, 7, 2, 3]), mode=mode, symbolic=True)
    sizes = [{"x0": floats(*shape)} for shape in [(3, 9), (4, 3), (1, 2)]]
    check(model, *sizes, oracle=lambda _, feeds: [np.pad(feeds["x0"], [(1, 2), (7, 3)], mode)])


@pytest.mark.parametrize("mode", MODES)
def test_negative_widths_crop_before_the_border_is_added(mode):
    x = floats(5, 6)
    expected = np.pad(x[1:, :-2], [(0, 2), (3, 0)], mode)
    assert_same(run_node("Pad", x, fixed([-1, 3, 2, -2]), mode=mode), [expected])


def test_cropping_more_than_there_is_leaves_only_the_border():
    check_node("Pad", floats(3), fixed([-4, 3]), np.float32(7), oracle=reference)


def test_fill_widths_and_axes_may_come_from_data():
    check_node("Pad", np.arange(12).reshape(2, 3, 2), np.array([1, 0, 2, 1]), np.array(-5), np.array([-1, 0]))


def test_attributes_of_old_opsets():
    check_node("Pad", floats(2, 3), pads=[0, 1, 2, 0], value=1.5, opset=10)


def test_an_empty_tensor_takes_only_a_constant_border():
    check_node("Pad", floats(0, 2), fixed([1, 0, 1, 1]), oracle=reference)
    with pytest.raises(TilewrightError, match="empty"):
        run_node("Pad", floats(0, 2), fixed([1, 0, 1, 1]), mode="edge")


@pytest.mark.parametrize("shape", [[3, 9], [9, 2], [6, 5]])
def test_center_crop_pad(shape):
    check_node("CenterCropPad", floats(6, 2, 5), fixed(shape), axes=[0, -1], symbolic=True, oracle=reference)
