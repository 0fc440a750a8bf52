import numpy as np
import pytest
from onnx_models import check_node, fixed, reference


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_window(op, periodic):
    check_node(op, np.array(11), periodic=periodic)


def test_hamming_has_other_coefficients_from_opset_29():
    check_node("HammingWindow", fixed(10), opset=29, oracle=reference)
    check_node("HammingWindow", fixed(10), alpha=0.6, beta=0.4, opset=29, oracle=reference)


@pytest.mark.parametrize("wrap", [np.asarray, fixed])
@pytest.mark.parametrize(("bands", "points"), [(8, 16), (40, 400)])
def test_mel_filters_narrower_and_wider_than_a_bin(bands, points, wrap):
    check_node("MelWeightMatrix", *map(wrap, [bands, points, 16000, np.float32(20), np.float32(7600)]))
