import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, reference, run_node

import tilewright

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def scales(*values):
    return fixed([1, 1, *values], np.float32)


@pytest.mark.parametrize("nearest_mode", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric", "align_corners"])
def test_ties_go_the_way_of_nearest_mode(nearest_mode, transformation):
    attributes = {"nearest_mode": nearest_mode, "coordinate_transformation_mode": transformation}
    check_node("Resize", floats(1, 2, 4, 8, 5), None, None, fixed([1, 2, 8, 4, 9]), oracle=reference, **attributes)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(transformation, mode):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    check_node("Resize", floats(1, 3, 5, 9), None, scales(1.7, 0.6), oracle=reference, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
        {"mode": "nearest", "keep_aspect_ratio_policy": "not_smaller"},
    ],
)
def test_sizes_along_chosen_axes(attributes):
    check_node("Resize", floats(2, 13, 3, 5), None, None, fixed([8, 4]), axes=[-1, 1], oracle=reference, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_cropping_extrapolates(mode):
    roi = np.array([0, 0, -0.2, 0.3, 1, 1, 0.95, 1.4], np.float32)
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "mode": mode}
    check_node("Resize", floats(1, 2, 6, 7), roi, None, fixed([1, 2, 5, 6]), oracle=reference, **attributes)


def test_integers_round_and_saturate():
    x = integers(0, 2, 1, 1, 6, 5, dtype=np.uint8) * np.uint8(255)
    check_node("Resize", x, None, scales(2, 2), mode="cubic", oracle=reference)


def test_a_scale_that_float32_cannot_hold_gives_the_size_that_was_meant():
    check_node("Resize", floats(1, 1, 10, 9), None, scales(0.7, 1 / 3), mode="linear")


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_early_versions(op, opset, mode):
    check_node(op, floats(1, 2, 4, 7), scales(2.5, 3 if op == "Upsample" else 0.75), mode=mode, opset=opset)


def test_scales_as_an_attribute():
    check_node("Upsample", floats(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 1.5], opset=7)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("target", [(scales(2, 0.5),), (None, fixed([2, 3, 7, 4]))])
def test_free_image_sizes(mode, target):
    model, _ = node_model("Resize", floats(2, 3, 4, 6), None, *target, mode=mode, symbolic=True)
    check(model, *[{"x0": floats(2, 3, *size)} for size in [(4, 6), (9, 11)]], oracle=reference)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(
    ("padding_mode", "align_corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
def test_grid_sample(mode, padding_mode, align_corners):
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_node("GridSample", floats(2, 3, 4, 5), 1.5 * floats(2, 3, 6, 2), **attributes)


def test_grid_sample_in_three_dimensions():
    check_node("GridSample", floats(1, 2, 3, 4, 5), floats(1, 2, 3, 2, 3))


def test_no_grid_leads_outside_the_image():
    grid = np.array([[[[1e30, 0], [-1e30, 1e12], [np.nan, np.inf]]]], np.float32)
    (y,) = run_node("GridSample", floats(1, 1, 3, 3), grid)
    assert_same(y[..., :2], np.zeros((1, 1, 1, 2), np.float32))


@pytest.mark.parametrize(("space", "align_corners"), [((4, 5), 0), ((3, 2, 4), 1)])
def test_affine_grid(space, align_corners):
    theta = floats(2, len(space), len(space) + 1)
    check_node("AffineGrid", theta, fixed([2, 3, *space]), align_corners=align_corners)


@pytest.mark.parametrize(
    ("operands", "attributes", "complaint"),
    [
        ([None, scales(2)], {}, "must have the shape"),
        ([None, scales(2, 0)], {}, "positive"),
        ([None, scales(2, np.nan)], {}, "positive"),
        ([None, None, fixed([1, 1, -2, 2])], {}, "cannot resize"),
        ([None, scales(2, 2), fixed([1, 1, 2, 2])], {}, "exactly one"),
        ([None, scales(2, 2)], {"mode": "area"}, "mode"),
        ([None, scales(2, 2)], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi"),
    ],
)
def test_misfits_are_refused(operands, attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node("Resize", floats(1, 1, 3, 3), *operands, **attributes)
