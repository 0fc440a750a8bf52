"""The shipped prior, against the stored measurements."""

import json
from pathlib import Path

import numpy as np
import pytest

from tilewright.tuner.search.cost_model import CostModel, prior_fingerprint


@pytest.fixture
def stored(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return __import__("search_tables")


def test_the_prior_was_trained_on_todays_features(stored):
    today = stored.fingerprint(stored.read(stored.FOLDER / stored.TRAINING))
    assert today == pytest.approx(json.loads(prior_fingerprint()), abs=1e-3), "run benchmarks/search_train.py"


def test_the_prior_tells_fast_from_slow_on_kernels_that_it_has_not_seen(stored):
    training, held_out = (stored.read(stored.FOLDER / name) for name in (stored.TRAINING, stored.HELD_OUT))
    assert not any(table.layer == other.layer for table in held_out for other in training)
    wins = []
    for table in held_out:
        _, candidates = table.restore()
        times = np.array([row.relative for row in table.rows])
        chosen = times[np.argsort(CostModel(0).predict(candidates))[:5]].min()
        wins.append((chosen < np.random.default_rng(0).choice(times, (500, 5)).min(1)).mean())
    assert np.mean(wins) > 0.55  # How often the best of its first five beats that of any five. Chance gives a half.
