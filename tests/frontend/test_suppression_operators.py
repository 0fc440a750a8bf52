import numpy as np
import pytest
from onnx_models import check, check_node, fixed, floats, integers, node_model


def detections(count, seed=0):
    boxes = np.random.default_rng(seed).uniform(0, 4, (2, count, 4)).astype(np.float32)
    return boxes, floats(2, 3, count, seed=seed)


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize("limit", [3, np.iinfo(np.int64).max])
def test_boxes_with_flipped_corners_at_several_thresholds(centered, limit):
    operands = *detections(40), fixed([limit]), np.float32([0]), np.float32([0])
    model, _ = node_model("NonMaxSuppression", *operands, center_point_box=centered, symbolic=True)
    for_each = [(40, 0.3, -0.5), (25, 0.0, 0.4), (31, 1.0, -9), (40, 0.5, 9)]
    feeds = [(*detections(count), np.float32([iou]), np.float32([floor])) for count, iou, floor in for_each]
    check(model, *[dict(zip(["x0", "x1", "x3", "x4"], arrays, strict=True)) for arrays in feeds])


def test_equal_scores_go_to_the_earlier_box():
    boxes, _ = detections(12)
    check_node("NonMaxSuppression", boxes, integers(0, 2, 2, 3, 12, dtype=np.float32), [5], np.float32([0.2]))


def test_without_a_limit_or_without_boxes_nothing_is_selected():
    check_node("NonMaxSuppression", *detections(5))
    check_node("NonMaxSuppression", *detections(0), fixed([5]))
    check_node("NonMaxSuppression", *detections(1), fixed([5]))
