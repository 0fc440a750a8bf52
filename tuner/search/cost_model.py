"""Predicts the logarithm of a schedule's time over its kernel's default, so that kernels of any size teach each other.

Two sets of trees add up: the shipped prior, and those for what it gets wrong on this machine.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.base.cores import openmp_unbound
from tilewright.base.errors import TilewrightError
from tilewright.compiler.ir.dtype import Array
from tilewright.tuner.search.task import Candidate, TrainingSample, decode

with openmp_unbound():
    import xgboost

PRIOR = Path(__file__).with_name("prior.ubj")
WORST = 0.3  # How bad a bad schedule is does not matter.
FIRST_TRAINING = 16  # Trials.
GROWTH = 1.25  # Retraining after such growth keeps its cost a small share of the job.
MOST_SAMPLES = 2000

_TREES = {
    "objective": "reg:squarederror",
    "tree_method": "hist",
    "subsample": 0.8,
    "colsample_bytree": 0.5,
    "nthread": 1,  # More would still be spinning while the next candidate is timed.
    "verbosity": 0,
}
# All else being equal, what the analytic estimate finds slower is not faster.
_PRIOR_TREES = _TREES | {"max_depth": 6, "eta": 0.05, "min_child_weight": 6, "monotone_constraints": "(1,1)"}
_OWN_TREES = _TREES | {"max_depth": 4, "eta": 0.12, "min_child_weight": 4, "max_bin": 32}
_PRIOR_ROUNDS, _OWN_ROUNDS = 200, 30


class CostModel:
    """`samples` are the log's, newest first. Those of a release with other features are passed over."""

    def __init__(self, seed: int, samples: Sequence[TrainingSample] = ()) -> None:
        self._seed, self._earlier, self._prior = seed, list(samples), _load(PRIOR)
        self._own: xgboost.Booster | None = None
        self._trained_at: int | None = None

    def predict(self, candidates: Sequence[Candidate]) -> Array:
        features = np.array([candidate.features for candidate in candidates])
        known = np.asarray(self._prior.inplace_predict(features))
        return known if self._own is None else np.asarray(self._own.inplace_predict(features, base_margin=known))

    def learn(self, samples: Sequence[TrainingSample], pending: int = 0) -> None:
        """From all of this job's trials so far. It retrains only if enough are new, and as many as are `pending`."""
        last = self._trained_at
        if last is not None and len(samples) < max(GROWTH * last, last + pending, FIRST_TRAINING):
            return
        self._trained_at, width = len(samples), self._prior.num_features()
        decoded = ((decode(text), relative) for text, relative in self._latest(samples))
        rows = [(f, time) for f, time in decoded if len(f) == width and np.isfinite(f).all() and 0 < time < math.inf]
        if len(rows) >= FIRST_TRAINING:
            features, relatives = map(np.array, zip(*rows, strict=True))
            known = self._prior.inplace_predict(features)
            parameters = _OWN_TREES | {"seed": self._seed % 2**31}
            self._own = xgboost.train(parameters, _data(features, relatives, known), _OWN_ROUNDS)

    def _latest(self, samples: Sequence[TrainingSample]) -> list[TrainingSample]:
        """A long job's own are thinned out evenly, since they come kernel by kernel."""
        return [*samples[:: len(samples) // MOST_SAMPLES + 1], *self._earlier][:MOST_SAMPLES]


def train_prior(features: Array, relatives: Array, path: Path, fingerprint: str) -> None:
    """`fingerprint` is kept with it, to tell later whether the features still mean the same."""
    booster = xgboost.train(_PRIOR_TREES, _data(features, relatives), _PRIOR_ROUNDS)
    booster.set_attr(fingerprint=fingerprint)
    path.write_bytes(booster.save_raw("ubj"))
    _load.cache_clear()


def prior_fingerprint() -> str | None:
    return _load(PRIOR).attr("fingerprint")


@functools.cache
def _load(path: Path) -> xgboost.Booster:
    try:
        return xgboost.Booster({"nthread": 1, "verbosity": 0}, model_file=str(path))
    except xgboost.core.XGBoostError:
        raise TilewrightError(f"the cost model {path} is missing or damaged", "install Tilewright again") from None


def _data(features: Array, relatives: Array, known: Array | None = None) -> xgboost.DMatrix:
    return xgboost.DMatrix(features, np.minimum(np.log(relatives), WORST), base_margin=known, nthread=1)
