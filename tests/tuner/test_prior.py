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
    places = []
    for table in held_out[:5]:
        _, candidates = table.restore()
        ranks = np.argsort(np.argsort([row.relative for row in table.rows])) / len(table.rows)
        places.append(ranks[np.argsort(CostModel(0).predict(candidates))[:20]].mean())
    assert np.mean(places) < 0.4  # Chance gives a half.
