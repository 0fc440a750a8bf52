import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, parse, run_node

import tilewright
from tilewright import TilewrightError


@pytest.mark.parametrize("wrap", [np.asarray, fixed])
@pytest.mark.parametrize("indices", [-1, [0, 2, 4], [-1, -3], [[4, -5], [0, 1]], [1, 0, -1], np.int32([3, 3, 0]), []])
def test_gather_counts_negative_indices_from_the_end(indices, wrap):
    indices = np.asarray(indices, getattr(indices, "dtype", np.int64))
    model, feeds = node_model("Gather", floats(2, 5, 3), wrap(indices), axis=1, symbolic=True)
    check(model, feeds, feeds | {"x0": floats(3, 8, 2)})


@pytest.mark.parametrize("axis", [0, -1])
def test_gather_elements_with_fewer_indices_than_data(axis):
    check_node("GatherElements", floats(4, 3, 4), integers(-4, 4, 2, 3, 3), axis=axis)


@pytest.mark.parametrize(("shape", "batch_dims"), [((5, 1), 0), ((2, 2, 3), 0), ((3, 4, 1), 1), ((3, 2), 1), ((2,), 0)])
def test_gather_nd(shape, batch_dims):
    check_node("GatherND", floats(3, 3, 4), integers(-3, 3, *shape), batch_dims=batch_dims)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_names_the_node_and_spoils_no_later_run(op):
    good = integers(-4, 4, 19, 1)
    model, feeds = node_model(op, floats(4, 1), good)
    compiled = tilewright.compile(model)
    expected = compiled.run(feeds)["y0"]
    for wrong in (4, -5, 2**32, np.iinfo(np.int64).max, np.iinfo(np.int64).min):
        with pytest.raises(TilewrightError, match=r"tested.*out of range"):
            compiled.run(feeds | {"x1": np.concatenate([good[1:], [[wrong]]])})
    assert_same(compiled.run(feeds)["y0"], expected)


def test_a_constant_index_is_checked_against_each_size():
    compiled = tilewright.compile(node_model("Gather", floats(9), fixed(5), symbolic=True)[0])
    compiled.run({"x0": floats(9)})
    with pytest.raises(TilewrightError, match="index 5 is out of range"):
        compiled.run({"x0": floats(5)})


@pytest.mark.parametrize("rows", [0, 1])
def test_an_axis_that_leaves_no_choice_is_checked_too(rows):
    with pytest.raises(TilewrightError, match="out of range"):
        run_node("Gather", floats(rows, 3), np.array([rows]))


def test_indices_that_a_reduction_gives():
    body = "best = ArgMax<axis=1, keepdims=0>(scores)  y = Gather(x, best)"
    model = parse(f"g (float[19,4] scores, float[4] x) => (float[19] y) {{ {body} }}")
    check(model, {"scores": floats(19, 4), "x": floats(4)})


@pytest.mark.parametrize(("batch_axis", "time_axis"), [(0, 1), (1, 0)])
def test_reverse_sequence(batch_axis, time_axis):
    check_node("ReverseSequence", floats(4, 4, 3), np.array([4, 0, 1, 3]), batch_axis=batch_axis, time_axis=time_axis)


def test_reverse_sequence_refuses_a_length_beyond_the_data():
    with pytest.raises(TilewrightError, match="out of range"):
        run_node("ReverseSequence", floats(3, 2), np.array([1, 4]))
