"""The error of a model's outputs against those in float32, by the built-in measure or by the user's."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.difference import difference
from tilewright.compiler.ir.dtype import DType

Outputs = Mapping[str, Any]
Metric = Callable[[Outputs, Outputs], float]  # From one sample's outputs, narrow and exact, to an error of 0 or more.


@dataclass(frozen=True)
class MeasuredError:
    """A mean over samples, with its standard error."""

    mean: float
    doubt: float

    @property
    def at_most(self) -> float:
        return self.mean + self.doubt


def name_of(metric: Metric | None) -> str:
    return "" if metric is None else getattr(metric, "__name__", type(metric).__name__)


def measured_error(got: Sequence[Outputs], exact: Sequence[Outputs], metric: Metric | None) -> MeasuredError:
    """The worst output counts."""
    if metric is None:
        errors = np.array([[_error(a[name], b[name]) for name in b] for a, b in zip(got, exact, strict=True)])
    else:
        errors = np.array([[_checked(metric(a, b))] for a, b in zip(got, exact, strict=True)])
    worst = errors[:, errors.mean(0).argmax()]
    if not np.isfinite(worst).all():
        return MeasuredError(math.inf, 0)
    return MeasuredError(float(worst.mean()), float(worst.std()) / math.sqrt(len(worst)))


def is_continuous(exact: Outputs) -> bool:
    return all(DType.of(np.asarray(part).dtype).is_float for value in exact.values() for part in _parts(value))


def _parts(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _error(got: Any, exact: Any) -> float:
    """The relative norm of the difference, or for integers the share that differs."""
    ours, theirs = _parts(got), _parts(exact)
    if [np.shape(part) for part in ours] != [np.shape(part) for part in theirs]:
        return math.inf
    if not theirs:
        return 0
    actual, expected = (np.concatenate([np.ravel(part) for part in parts]) for parts in (ours, theirs))
    if DType.of(expected.dtype).is_float:
        return difference(actual, expected).relative
    return float(np.count_nonzero(actual != expected) / max(expected.size, 1))


def _checked(error: object) -> float:
    if not isinstance(error, numbers.Real | np.bool_) or not float(error) >= 0:
        raise InputError(
            f"the metric gave {error!r}, and must give an error: a number of 0 or more",
            "lambda got, exact: float(got['y'].argmax() != exact['y'].argmax())",
        )
    return float(error)
