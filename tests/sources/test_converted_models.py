"""What the real converters wrote gives the results of the frameworks themselves. `converted/make_*.py` made both."""

from pathlib import Path

import numpy as np
import pytest
from onnx_models import assert_same

import tilewright

FOLDER = Path(__file__).with_name("converted")


@pytest.mark.parametrize("framework", ["keras", "paddle"])
def test_a_converted_model_agrees_with_its_framework(framework):
    with np.load(FOLDER / f"{framework}.npz") as arrays:
        inputs, expected = {"x": arrays["x"]}, arrays["y"]
    (actual,) = tilewright.compile(FOLDER / f"{framework}.onnx", inputs=inputs).run(inputs).values()
    assert_same(actual, expected)
