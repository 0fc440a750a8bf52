"""The examples run as scripts, which have no guard against being imported by a worker."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright.cli.app import main
from tilewright.compiler.frontend import custom
from tilewright.notation import kernel

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_formula_becomes_a_tuned_kernel(default_log):
    printed = output_of(EXAMPLES / "own_kernel.py")
    random = np.random.default_rng(0)
    queries, points = random.random((128, 96), np.float32), random.random((512, 96), np.float32)
    assert printed.endswith(f"nearest points: {abs(queries[:4, None] - points).sum(2).argmin(1)}\n")
    assert "for r0" in printed
    assert len(list(tilewright.TuningLog(default_log).trials())) > 1


def test_an_operator_joins_the_product_before_it(monkeypatch, capsys):
    monkeypatch.setattr(custom, "_REGISTERED", {})
    runpy.run_path(EXAMPLES / "custom_operator.py")
    printed = capsys.readouterr().out
    assert printed.count("# kernel") == 1 and "sin(" in printed
    assert f"[{0.64 + np.sin(0.32) ** 2 / 0.5:.4f}" in printed


def test_the_commands_take_a_saved_kernel(tmp_path, capsys):
    path = tmp_path / "double.onnx"
    path.write_bytes(kernel(x="float32[8]")(lambda x: 2 * x).to_onnx())
    with pytest.raises(SystemExit, match="0"):
        main(["explain", str(path), "--json"])
    assert len(json.loads(capsys.readouterr().out)["kernels"]) == 1


def test_the_manuals_code_runs(monkeypatch):
    monkeypatch.setattr(tilewright, "tune", lambda *_, **__: None)  # The script above tunes this very kernel.
    monkeypatch.setattr(custom, "_REGISTERED", {})
    page, names = (EXAMPLES.parent / "docs" / "kernels.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert (names["distances"] == 96).all()
    assert list(custom.registered()) == ["com.example.Snake"]
