import numpy as np
import pytest
from onnx_models import assert_same, check_node, floats, reference, run_node

from tilewright import TilewrightError


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_skip_the_ignored_class(op, reduction):
    labels = np.array([[0, -100], [4, 2], [-100, 1]])
    check_node(op, floats(3, 5, 2), labels, np.abs(floats(5)), ignore_index=-100, reduction=reduction, oracle=reference)


def test_a_very_unlikely_label_has_a_finite_loss():
    assert_same(run_node("SoftmaxCrossEntropyLoss", np.float32([[0, 200]]), np.array([0])), [np.float32(200)])


@pytest.mark.parametrize("label", [-1, 5])
def test_an_unknown_label_names_the_node(label):
    with pytest.raises(TilewrightError, match=r"tested.*out of range"):
        run_node("NegativeLogLikelihoodLoss", floats(2, 5), np.array([0, label]))
