import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, run_node

from tilewright import TilewrightError


def test_nonzero_serves_every_count():
    model, _ = node_model("NonZero", floats(2, 3, 4))
    masks = [integers(0, 2, 2, 3, 4, seed=seed) for seed in range(3)] + [0, 1, np.arange(24).reshape(2, 3, 4) == 23]
    check(model, *[{"x0": floats(2, 3, 4) * np.float32(mask)} for mask in masks])


def test_nonzero_of_free_empty_constant_and_special_values():
    check_node("NonZero", integers(0, 2, 5, 7, dtype=bool), symbolic=True)
    check_node("NonZero", floats(2, 0))
    check_node("NonZero", fixed([[0, 3], [1, 0]]))
    check_node("NonZero", np.float32([-0.0, np.nan, 0, 1e-30]))


@pytest.mark.parametrize("wrap", [np.asarray, fixed])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_compress_with_a_short_condition(axis, wrap):
    check_node("Compress", floats(4, 3), wrap(np.array([True, False, True])), axis=axis)


def test_compress_ignores_only_false_conditions_beyond_the_axis():
    assert_same(run_node("Compress", floats(2), np.array([False, True, False])), [floats(2)[1:]])
    with pytest.raises(TilewrightError, match="out of range"):
        run_node("Compress", floats(2), np.array([False, True, True]))
