"""The main job as a user does it: tune in one process, and compile from the log in another."""

import json
import subprocess
import sys

import numpy as np
import pytest
from command_line import EXPECTED, command, lay_out
from onnx_models import assert_same

from tilewright import api
from tilewright.cli.options import parse_shapes
from tilewright.tuner.events import PhaseStarted, TrialFinished
from tilewright.tuner.report import Interrupted, KernelResult, ModelResult, Report


def test_a_later_process_compiles_with_what_tune_recorded(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)
    tuning = command("tune free.onnx --shape x=24x48 --db log.db --budget 1m --trials 3 --threads 1 --json")
    assert (tuning.json["budget"], tuning.json["trials"]) == (60, 3)
    assert tuning.json["results"][0]["shapes"] == {"x": [24, 48]}
    assert "searching" in tuning.err

    script = """if True:
        import sys
        from tilewright.cli.app import main
        try:
            main("run free.onnx --inputs in.npz --output out.npz --db log.db --threads 1 --records require".split())
        finally:
            assert not {"optuna", "xgboost", "alembic"} & set(sys.modules)
    """
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "1 kernel: 1 tuned" in process.stderr
    assert_same(np.load("out.npz")["y"], EXPECTED)

    [kernel] = command("explain free.onnx --inputs in.npz --db log.db --threads 1 --json").json["kernels"]
    [record] = command("db best free.onnx --db log.db --target native --json").json
    assert (kernel["status"], kernel["key"]) == ("tuned", record["kernel"])
    assert kernel["description"] in command("db best free --db log.db").out
    assert command("db best --db log.db --threads 2 --json").json == []
    assert "holds no model" in command("db best dense.onnx --db log.db").err
    assert "another thread count" in command("explain free.onnx --inputs in.npz --db log.db --threads 2").out


def test_shapes_for_several_sizes():
    shapes = parse_shapes(["a=b=1,2x16,64", "a=b=4x8", "s=scalar"])
    assert shapes == {"a=b": [(1, 16), (1, 64), (2, 16), (2, 64), (4, 8)], "s": [()]}


def report(interrupted):
    kernels = (
        KernelResult("a", "copy", 1, 0, 2e-6, 1e-6, "", "not tried"),
        KernelResult("b", "[red]matmul", 2, 9, 4e-3, 2e-3, "", "tuned", "/dense", (1.9, 2.1)),
    )
    result = ModelResult(
        {"x\x1b": (1, 8)}, 5e-3, 4e-3, not interrupted, {}, kernels, None if interrupted else (1.2, 1.3)
    )
    return Report("[/model]\n", "avx2", 1, "log.db", 10, 9, 9, 1, interrupted, (result,), ("A note.",))


def test_tune_ends_with_the_table_and_reports_progress_apart(monkeypatch):
    def tune(*_, progress, **__):
        progress(PhaseStarted(0, "searching", "2 kernels"))
        for number, (status, improved) in enumerate([("ok", False), ("ok", True), ("crashed", False)]):
            progress(TrialFinished(1, number, "matmul", status, None, improved, 2, 1.25))
        return report(interrupted=False)

    monkeypatch.setattr(api, "tune", tune)
    outcome = command("tune model.onnx")
    rows = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert rows[0] == r"[/model]\n at x\x1b=1x8 on avx2, 1 thread"
    assert rows[4:6] == ["[red]matmul 2 9 4.00 ms 2.00 ms 2.00x tuned /dense", "copy 1 0 2.00 us 1.00 us - not tried"]
    assert "whole model 3 9 5.00 ms 4.00 ms 1.25x measured" in rows
    assert [line.split()[3:5] for line in outcome.err.splitlines()] == [
        ["searching", "2"],
        ["trial", "1:"],
        ["trial", "2:"],
    ]


@pytest.mark.parametrize("options", ["", "--json"])
def test_an_interrupted_job_still_reports(monkeypatch, options):
    def tune(*_, **__):
        raise Interrupted(report(interrupted=True))

    monkeypatch.setattr(api, "tune", tune)
    outcome = command(f"tune model.onnx {options}")
    assert outcome.status == 130
    assert json.loads(outcome.out)["interrupted"] if options else "estimated" in outcome.out
