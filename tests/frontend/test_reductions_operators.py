import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, reference, run_node

from tilewright import TilewrightError

KINDS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", KINDS)
def test_axes_as_input_and_as_attribute(kind):
    x = np.abs(floats(3, 4, 5)) if kind == "LogSum" else floats(3, 4, 5)
    check_node(f"Reduce{kind}", x, fixed([-1, 0]), keepdims=0, symbolic=True)
    check_node(f"Reduce{kind}", x, axes=[1], opset=11)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"Mean"}))
def test_no_elements_give_the_neutral_value(kind):
    check_node(f"Reduce{kind}", floats(2, 0), fixed([1]), oracle=reference)


def test_no_axes_mean_all_or_none():
    x = floats(2, 3)
    check_node("ReduceSum", x)
    assert_same(run_node("ReduceSum", x, noop_with_empty_axes=1), [x])
    assert_same(run_node("ReduceSumSquare", x, fixed([], np.int64), noop_with_empty_axes=1), [x * x])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(("op", "sign"), [("ReduceMax", -1), ("ReduceMin", 1), ("ReduceProd", 1), ("ArgMax", -1)])
def test_spare_lanes_leak_no_zero_at_any_length(op, sign, dtype):
    dtype = np.int64 if op == "ReduceProd" and dtype is np.int8 else dtype
    model, _ = node_model(op, np.zeros((2, 2), dtype), symbolic=True, opset=13, **axis_of(op))
    check(model, *[{"x0": sign * integers(1, 3, 3, length, dtype=dtype)} for length in (3, 7, 15, 16, 17, 33, 65)])


def axis_of(op):
    return {"axis": 1} if op.startswith("Arg") else {"axes": [1]}


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_extremes_of_booleans_and_of_nan(op):
    check_node(op, np.array([[True, False], [True, True], [False, False]]), fixed([1]), oracle=reference)
    check_node(op, np.where(np.eye(19), np.nan, floats(19, 19)), fixed([1]), oracle=reference)


def test_a_mean_fits_where_its_sum_does_not():
    assert_same(run_node("ReduceMean", np.full(3000, 60.5, np.float16), keepdims=0), [np.float16(60.5)], 0, 0)
    assert_same(run_node("ReduceMean", np.full(5, 2**30, np.int32), keepdims=0), [np.int32(2**30)])


def test_log_sum_exp_far_from_zero():
    x = np.float32([[1000, 1001], [-1000, -1001], [-np.inf, -np.inf], [np.inf, 1], [-np.inf, 3]])
    assert_same(run_node("ReduceLogSumExp", x, fixed([1]), keepdims=0), [np.logaddexp(*x.T)])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "last"), [(0, 0), (-1, 0), (-1, 1)])
def test_ties_go_to_the_first_or_last_index(op, axis, last):
    check_node(op, integers(0, 3, 6, 37, dtype=np.float32), axis=axis, select_last_index=last, keepdims=last)


def test_argmax_finds_nan_and_refuses_an_empty_axis():
    assert_same(run_node("ArgMax", np.float32([1, np.inf, np.nan, np.nan])), [np.array([2])])
    with pytest.raises(TilewrightError, match="empty"):
        run_node("ArgMax", floats(0, 3))


def test_a_product_survives_lanes_of_large_and_of_small_factors():
    check_node("ReduceProd", np.tile(np.float32([4, 0.25]), 2048), keepdims=0)
