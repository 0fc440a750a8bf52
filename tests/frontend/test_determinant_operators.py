import numpy as np
import pytest
from onnx_models import assert_same, floats, run_node


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3, 2, 2), (3, 7, 7), (2, 0, 0), (0, 2, 2)])
def test_determinant_agrees_with_numpy(shape, symbolic):
    assert_same(run_node("Det", floats(*shape), symbolic=symbolic), [np.linalg.det(floats(*shape))])


def test_zero_pivots_and_singular_matrices():
    x = np.float32([np.eye(3)[[1, 2, 0]], np.eye(3)[[1, 0, 2]], np.zeros((3, 3)), np.ones((3, 3))])
    assert_same(run_node("Det", x), [np.float32([1, -1, 0, 0])])
