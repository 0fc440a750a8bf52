"""A plan is adopted only if it computes what the original model does."""

import numpy as np
import pytest
from onnx_models import floats
from tuning_rigs import TARGET, EveryChallengerWins, WrongInPlace, two_products

from tilewright.compiler.numerics import FLOAT_ROUNDING
from tilewright.tuner import job
from tilewright.tuner.measure.checking import agrees


def test_schedules_that_change_the_whole_models_outputs_are_never_planned(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "KernelBench", EveryChallengerWins)
    monkeypatch.setattr(job, "ModelBench", WrongInPlace)
    options = {"budget": 600, "trials": 2, "shapes": {"x": (24, 48)}, "threads": 1}
    report = job.tune(two_products(), db=tmp_path / "log.db", target=TARGET, **options)
    assert report.trials == 2
    assert "tuned" not in {kernel.outcome for kernel in report.results[0].kernels}
    assert "outputs change" in report.notes[0]


@pytest.mark.parametrize(
    ("error", "sensitivity", "verdict"), [(1e-4, 0, True), (1e-2, 1e-6, False), (1e-2, 1e-2, True)]
)
def test_only_a_model_that_amplifies_rounding_may_differ_by_more(error, sensitivity, verdict):
    y = floats(100)
    assert (
        agrees([y * np.float32(1 + error)], [y], lambda: [y * np.float32(1 - sensitivity)], FLOAT_ROUNDING) == verdict
    )
