import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, node_model, reference, run_node

from tilewright import TilewrightError


def complex_of(x):
    return x[..., 0] + 1j * x[..., 1]


def parts_of(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 2, 15, 67, 400])
def test_short_prime_and_composite_lengths(length):
    x = floats(2, length, 2)
    assert_same(run_node("DFT", x), [parts_of(np.fft.fft(complex_of(x)))])


def test_a_free_length():
    model, _ = node_model("DFT", floats(2, 9, 1), onesided=1, symbolic=True)
    signals = [{"x0": floats(2, length, 1)} for length in (9, 20, 31)]
    check(model, *signals, oracle=lambda _, feeds: [parts_of(np.fft.rfft(feeds["x0"][..., 0]))])


@pytest.mark.parametrize("length", [None, fixed(5), fixed(12)])
@pytest.mark.parametrize(("inverse", "onesided", "parts"), [(0, 1, 1), (1, 0, 2), (1, 1, 2)])
def test_lengths_that_cut_or_extend_the_signal(length, inverse, onesided, parts):
    x = floats(2, 6, 3, parts)
    check_node("DFT", x, length, fixed(1), inverse=inverse, onesided=onesided, oracle=reference)


def test_the_default_axis_changed_in_opset_20():
    check_node("DFT", floats(2, 3, 4, 1), opset=17, oracle=reference)
    check_node("DFT", floats(2, 3, 4, 1), opset=20, oracle=reference)


@pytest.mark.parametrize(("window", "length", "onesided"), [(floats(8), None, 1), (None, fixed(7), 0)])
def test_stft_at_free_sizes(window, length, onesided):
    window = None if window is None else fixed(window)
    model, _ = node_model("STFT", floats(1, 1, 1), fixed(3), window, length, onesided=onesided, symbolic=True)
    check(model, {"x0": floats(2, 30, 1)}, {"x0": floats(3, 41, 1)}, {"x0": floats(1, 8, 1)})


def test_a_frame_must_fit_the_signal():
    with pytest.raises(TilewrightError, match="cannot cut frames"):
        run_node("STFT", floats(1, 5, 1), fixed(1), None, fixed(6))
