"""Predicts a schedule's time from physical features, and learns across kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import xgboost

from tilewright.compiler.ir.dtype import Array
from tilewright.tuner.task import Candidate, Task

FIRST_TRAINING = 16  # Trials. Until then the analytic estimate ranks alone.
GROWTH = 1.12  # Retraining after such growth keeps its cost a fixed share of the job.
MOST_ROWS = 4000
ROUNDS = 60
WORST = math.log(3)  # How bad a bad schedule is does not matter. A failure counts as this.

_PARAMETERS = {
    "objective": "reg:squarederror",
    "tree_method": "hist",
    "max_bin": 32,
    "max_depth": 5,
    "eta": 0.15,
    "subsample": 0.8,
    "colsample_bytree": 0.7,
    "nthread": 1,  # More would still be spinning while the next candidate is timed.
    "verbosity": 0,
}


class CostModel:
    """Boosted trees that start from the analytic estimate, and learn where it is wrong.

    A prediction is the logarithm of a time over the kernel's best, so kernels of any size teach each other.
    """

    def __init__(self, seed: int) -> None:
        self._seed, self._trained_on = seed, 0
        self._booster: xgboost.Booster | None = None

    def predict(self, candidates: Sequence[Candidate]) -> Array:
        if self._booster is None:
            return _priors(candidates)
        return np.asarray(self._booster.inplace_predict(_features(candidates), base_margin=_priors(candidates)))

    def learn(self, tasks: Sequence[Task]) -> None:
        """Retrain, if enough trials have finished since the last time."""
        count = sum(len(task.timed) for task in tasks)
        if count < max(FIRST_TRAINING, GROWTH * self._trained_on):
            return
        rows = [
            (candidate, min(math.log(relative / task.relative), WORST))
            for task in tasks
            for candidate, relative in task.timed[-max(MOST_ROWS // len(tasks), FIRST_TRAINING) :]
        ]
        candidates, labels = [candidate for candidate, _ in rows], np.array([label for _, label in rows])
        weights = np.exp(-np.maximum(labels, 0))  # The order among good schedules is what matters.
        data = xgboost.DMatrix(
            _features(candidates), labels, weight=weights, base_margin=_priors(candidates), nthread=1
        )
        self._booster = xgboost.train(_PARAMETERS | {"seed": self._seed % 2**31}, data, ROUNDS)
        self._trained_on = count


def _features(candidates: Sequence[Candidate]) -> Array:
    return np.array([candidate.features for candidate in candidates], np.float32)


def _priors(candidates: Sequence[Candidate]) -> Array:
    return np.minimum([candidate.prior for candidate in candidates], WORST).astype(np.float32)
