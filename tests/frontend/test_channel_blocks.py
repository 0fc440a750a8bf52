"""A model in ONNX Runtime's NCHWc form gives the original's results, whichever CPU saved it, or is refused."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_same, floats, onnx_runtime, parse, run

import tilewright
from tilewright.compiler.frontend import channel_blocks
from tilewright.compiler.runtime.host import runnable_targets

PADS = "pads = [1, 1, 1, 1]"


def saved_with(block, w):
    """One convolution, as a CPU with this block saves it."""
    filters, depth = w.shape[:2]
    padded = np.pad(w, [(0, -filters % block), (0, -depth % block), (0, 0), (0, 0)])
    blocks = padded.reshape(len(padded) // block, block, -1, block, 3, 3).transpose(0, 2, 4, 5, 3, 1)
    graph = f"""g (float[1, {depth}, 5, 5] x) => (float[1, {filters}, 5, 5] y) {{
        a = com.microsoft.nchwc.ReorderInput(x)
        b = com.microsoft.nchwc.Conv<{PADS}>(a, w)
        y = com.microsoft.nchwc.ReorderOutput<channels = {filters}>(b)
    }}"""
    model = parse(graph, w=blocks.reshape(padded.shape))
    model.opset_import.append(helper.make_opsetid("com.microsoft.nchwc", 1))
    return model


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize(("filters", "spread"), [(24, 0), (32, 0.5)], ids=["padded", "trained"])
def test_the_block_follows_from_the_file(block, filters, spread):
    w = floats(filters, 32, 3, 3) * np.exp(spread * floats(filters, 1, 1, 1, seed=1))
    feeds = {"x": floats(1, 32, 5, 5)}
    original = parse(f"g (float[1, 32, 5, 5] x) => (float[1, {filters}, 5, 5] y) {{ y = Conv<{PADS}>(x, w) }}", w=w)
    assert_same(run(saved_with(block, w), feeds), onnx_runtime(original, feeds), atol=1e-3)


def test_a_file_that_does_not_tell_runs_as_in_onnx_runtime():
    cpu, w, feeds = runnable_targets()[0], floats(32, 32, 3, 3), {"x": floats(1, 32, 5, 5)}
    saved = saved_with(8 if cpu.architecture == "x86_64" and cpu.name != "avx512" else 16, w)
    original = parse(f"g (float[1, 32, 5, 5] x) => (float[1, 32, 5, 5] y) {{ y = Conv<{PADS}>(x, w) }}", w=w)
    assert_same(run(saved, feeds), onnx_runtime(original, feeds), atol=1e-3)


def test_a_file_that_only_hints_at_another_cpu_is_refused(monkeypatch):
    monkeypatch.setattr(channel_blocks, "CERTAIN", np.inf)
    w, outcomes = floats(32, 32, 3, 3) * np.exp(floats(32, 1, 1, 1, seed=2) / 2), []
    for block in (8, 16):
        try:
            tilewright.compile(saved_with(block, w))
        except tilewright.TilewrightError as error:
            outcomes.append(error.message)
    assert ["whether of 8 or of 16" in each for each in outcomes] == [True]
