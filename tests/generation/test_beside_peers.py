"""Folders from onnxruntime-genai's builder, against that library and Transformers. `make test-generation` runs it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx_models import assert_same

import tilewright

PEERS = os.environ.get("TILEWRIGHT_PEERS")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PEERS, reason="$TILEWRIGHT_PEERS names no Python with the peers"),
]


def recorded(family, precision, folder):
    subprocess.run([PEERS, Path(__file__).with_name("peer_logits.py"), family, precision, folder], check=True)
    return np.load(folder / "logits.npz")


def along(peers, generator):
    logits = np.stack([generator.logits(peers["text"][:end]) for end in peers["ends"]])
    assert generator.model.compiles <= 1
    return logits


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "phi3", "gemma2"])
def test_float_logits_at_each_step(family, tmp_path):
    peers = recorded(family, "fp32", tmp_path)
    ours = along(peers, tilewright.Generator(tmp_path))
    assert_same([ours, ours], [peers["genai"], peers["transformers"]], atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
def test_rounding_to_bytes_costs_no_more_than_in_onnxruntime_genai(family, tmp_path):
    peers = recorded(family, "int4", tmp_path)
    ours, exact = (along(peers, tilewright.Generator(tmp_path, max_error=bound)) for bound in (None, 0))
    assert np.linalg.norm(ours - exact) < 1.3 * np.linalg.norm(peers["genai"] - exact) < 0.1 * np.linalg.norm(exact)
