"""bfloat16 is opt-in, and says what it costs."""

import numpy as np
import pytest
from command_line import X, command, dense, lay_out

import tilewright


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_reported_error_is_the_difference_from_float32():
    exact, rounded = (tilewright.compile(dense("rows"), precision=precision) for precision in ("f32", "bf16"))
    y, z = (model.run({"x": X})["y"].astype(np.float64) for model in (exact, rounded))
    assert rounded.precision_error({"x": X}) == {"y": pytest.approx(abs(z - y).max() / abs(y).max())}
    assert 1e-4 < rounded.precision_error({"x": X})["y"] < 1e-2
    assert exact.precision_error({"x": X}) == {"y": 0}


@pytest.mark.parametrize("name", ["run", "explain", "bench --rounds 1 --seconds 0.01"])
def test_commands_report_the_error(name):
    outcome = command(f"{name} dense.onnx --inputs in.npz --precision bf16 --json")
    error = outcome.json["precision_error"]["y"]
    assert 1e-4 < error < 1e-2
    assert f"bf16 changes y by up to {error:.1e}" in outcome.err


def test_an_unknown_precision_is_refused():
    with pytest.raises(tilewright.TilewrightError, match=r"(?s)'f16'.*f32, bf16"):
        tilewright.compile(dense(), precision="f16")
