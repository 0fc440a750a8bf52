import numpy as np
import pytest
from onnx_models import assert_same, check_node, fixed, floats, integers, reference, run_node


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("axis", [0, -1])
def test_short_and_long_axes(op, exclusive, reverse, axis):
    check_node(op, floats(3, 2, 21), fixed(axis), exclusive=exclusive, reverse=reverse, opset=26, oracle=reference)


@pytest.mark.parametrize("shape", [(4, 50), (0, 3), (1, 1)])
def test_free_sizes_and_an_axis_from_data(shape):
    check_node("CumSum", integers(-9, 9, *shape), np.int32(1), symbolic=True)


def test_half_floats_keep_counting():
    expected = np.arange(1, 4001).astype(np.float16)
    assert_same(run_node("CumSum", np.ones(4000, np.float16), fixed(0)), [expected], 0, 0)


def test_log_cum_sum_exp_at_extremes():
    x = np.float32([[-np.inf, -np.inf, 1000, 1000, 1], [-1000, 2, np.inf, np.inf, np.nan]])
    with np.errstate(all="ignore"):
        assert_same(run_node("LogCumSumExp", x, axis=1, opset=29), [np.logaddexp.accumulate(x, 1)])


def test_a_long_running_sum_does_not_drift():
    x = np.full(1_000_000, 0.1, np.float32)
    (y,) = run_node("CumSum", x, fixed(0))
    np.testing.assert_allclose(y, np.cumsum(x, dtype=np.float64), rtol=1e-6)
