"""How far a compiled model's arithmetic may stray from what the model says."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import get_args

from tilewright.base.errors import InputError
from tilewright.base.options import Precision


@dataclass(frozen=True)
class Numerics:
    """The user's `precision` and `max_error`, checked."""

    precision: Precision = "f32"
    max_error: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.precision, str) or self.precision not in get_args(Precision):
            names = ", ".join(get_args(Precision))
            raise InputError(f"there is no precision named {self.precision!r}", f"one of: {names}")
        if self.max_error is not None and not _is_bound(self.max_error):
            raise InputError(
                f"max_error must be a number of 0 or more, not {self.max_error!r}",
                "0.02 for a relative error of 2%, or 0 for the plain algorithms alone",
            )
        if self.max_error is not None and self.precision != "f32":
            raise InputError(f"max_error cannot bound the rounding of precision={self.precision!r}", "leave one out")

    @property
    def is_plain(self) -> bool:
        """No rewrite may go beyond reordering a sum."""
        return self.max_error == 0


def _is_bound(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


FLOAT_ROUNDING = Numerics()
