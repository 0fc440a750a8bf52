import numpy as np
import pytest
from onnx_models import assert_same, check_node, floats, reference, run_node

from tilewright import TilewrightError

WIDE = np.concatenate([floats(23) * 3, np.array([0, -1e4, -100, -30, 30, 89, 100, 1e4], np.float32)])


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Relu", {}),
        ("LeakyRelu", {}),
        ("LeakyRelu", {"alpha": 2.0}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Elu", {"alpha": 2.0}),
        ("Selu", {}),
        ("Celu", {"alpha": 2.0}),
        ("HardSigmoid", {}),
        ("HardSwish", {}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("Mish", {}),
        ("Softsign", {}),
        ("Shrink", {"bias": 1.5, "lambd": 1.0}),
    ],
)
def test_activation_is_right_far_from_zero_too(op, attributes):
    check_node(op, WIDE, **attributes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_softplus_neither_overflows_nor_loses_its_tail(dtype):
    x = np.concatenate([WIDE[WIDE != -100], [np.inf, -np.inf]]).astype(dtype)
    expected = np.logaddexp(0, x.astype(np.float64)).astype(dtype)
    assert_same(run_node("Softplus", x), [expected], rtol=4 * np.finfo(dtype).eps, atol=0)


def test_half_floats_round_once():
    x = (floats(50) * 2).astype(np.float16)
    wide = x.astype(np.float64)
    assert_same(run_node("Swish", x, opset=24), [(wide / (1 + np.exp(-wide))).astype(np.float16)], 0, 0)


def test_prelu_broadcasts_its_slope_from_the_last_axis():
    check_node("PRelu", floats(2, 3, 3), floats(3))
    check_node("PRelu", floats(2, 3, 3), floats(3, 1))


@pytest.mark.parametrize("op", ["SwiGLU", "GeGLU"])
def test_gated_unit_needs_equal_shapes(op):
    check_node(op, floats(3, 5), floats(3, 5, seed=1), opset=29, oracle=reference)
    with pytest.raises(TilewrightError, match="must have the shape"):
        run_node(op, floats(3, 5), floats(5), opset=29)
