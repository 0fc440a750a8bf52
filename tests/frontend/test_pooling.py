import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, parse, run_node

import tilewright

WINDOWS = [
    {"kernel_shape": [3, 2]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 4], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1},  # Windows hang over the end.
    {"kernel_shape": [2, 2], "strides": [4, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},  # The last would be empty.
    {"kernel_shape": [3, 2], "strides": [3, 2], "dilations": [2, 3], "pads": [2, 0, 0, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [4, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS)
def test_padding_never_wins_a_maximum(window):
    check_node("MaxPool", -1 - abs(floats(2, 3, 7, 8)), outputs=2, **window)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_an_average_counts_only_declared_cells(window, count_include_pad):
    check_node("AveragePool", floats(1, 3, 7, 8), count_include_pad=count_include_pad, **window)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("window", [WINDOWS[2], WINDOWS[5]])
def test_free_image_sizes(op, window):
    model, _ = node_model(op, floats(2, 3, 7, 8), symbolic=True, **window)
    check(model, *[{"x0": floats(2, 3, *size)} for size in [(7, 8), (8, 9), (10, 13)]])


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("own", [0, 1])
def test_zeros_from_pad_are_data(pool, own):
    graph = f"""g (float[1, 3, 5, 6] x) => (float[1, 3, H, W] y) {{
        padded = Pad(x, widths)
        y = {pool}<kernel_shape = [3, 3], pads = [{own}, {own}, {own}, {own}]>(padded)
    }}"""
    check(parse(graph, widths=[0, 0, 1, 2, 0, 0, 1, 0]), {"x": -1 - abs(floats(1, 3, 5, 6))})


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_name_the_first_of_equal_cells(storage_order):
    x = integers(1, 3, 2, 2, 4, 5, 3, dtype=np.uint8)
    check_node("MaxPool", x, kernel_shape=[2, 3, 2], pads=[1] * 6, storage_order=storage_order, outputs=2)


def test_indices_never_point_into_padding():
    x = np.zeros((1, 1, 3), np.uint8)
    assert_same(run_node("MaxPool", x, kernel_shape=[2], pads=[1, 1], outputs=2)[1], np.array([[[0, 0, 1, 2]]]))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(p):
    check_node("LpPool", floats(1, 3, 7, 8), p=p, **WINDOWS[1])
    check_node("GlobalLpPool", floats(2, 3, 4, 5), p=p)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("shape", [(2, 19, 7, 7), (1, 3, 37), (0, 3, 2, 2)])
def test_global_pools(op, shape):
    check_node(op, floats(*shape) - 5)


def test_unpool_puts_maxima_back():
    graph = """g (float[2, 3, 6, 4] x) => (float[2, 3, 6, 4] y) {
        pooled, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(pooled, places)
    }"""
    check(parse(graph), {"x": floats(2, 3, 6, 4)})


REGIONS = np.array([[0, 0, 9, 7], [2.3, 1.2, 4.1, 6.6], [-60, -3, 45, 30], [3, 3, 3, 3], [20, 20, 30, 30]], np.float32)
IMAGES = np.array([0, 1, 1, 0, 1])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("sampling_ratio", "opset"), [(0, 16), (0, 10), (2, 16)])
def test_roi_align(mode, sampling_ratio, opset):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.9, "sampling_ratio": sampling_ratio}
    check_node("RoiAlign", floats(2, 3, 8, 10), REGIONS, IMAGES, mode=mode, opset=opset, **attributes)


def test_roi_align_of_a_vast_region_ends():
    (y,) = run_node("RoiAlign", floats(1, 1, 4, 4), np.array([[-1e9, -1e9, 1e9, 1e9]], np.float32), np.array([0]))
    assert_same(y, np.zeros((1, 1, 1, 1), np.float32))


def test_max_roi_pool():
    regions = np.column_stack([IMAGES, REGIONS]).astype(np.float32)
    check_node("MaxRoiPool", floats(2, 3, 8, 10), regions, pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "complaint"),
    [
        ("MaxPool", [floats(1, 2, 4)], {"kernel_shape": [2, 2]}, "cannot slide"),
        ("AveragePool", [floats(1, 2, 4)], {"kernel_shape": [0]}, "cannot slide"),
        ("AveragePool", [floats(1, 2, 4)], {"kernel_shape": [2], "auto_pad": "SAME"}, "auto_pad"),
        ("MaxUnpool", [floats(1, 1, 2), np.array([[[0, 4]]])], {"kernel_shape": [2], "strides": [2]}, "out of range"),
        ("RoiAlign", [floats(1, 1, 4, 4), REGIONS, IMAGES], {}, "out of range"),
        ("RoiAlign", [floats(2, 1, 4, 4), REGIONS, fixed([0])], {}, "batch_indices"),
    ],
)
def test_misfits_are_refused(op, operands, attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *operands, **attributes)


@pytest.mark.parametrize(("op", "pool"), [("AveragePool", np.mean), ("MaxPool", np.max)])
def test_a_window_far_larger_than_the_image_costs_no_padding_of_its_size(op, pool):
    x = floats(2, 5, 3, 3)
    (y,) = run_node(op, x, kernel_shape=[10**5] * 2, strides=[10**5] * 2, ceil_mode=1)
    np.testing.assert_allclose(y, pool(x, (2, 3), keepdims=True), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MaxPool", {"outputs": 2}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {"auto_pad": "VALID"})],
)
def test_a_window_taller_than_its_image(op, attributes, symbolic):
    check_node(op, floats(1, 2, 2, 7), kernel_shape=[3, 3], strides=[3, 2], symbolic=symbolic, **attributes)
