"""The values that options take. A command can declare them without loading the compiler."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Literal, get_args

from tilewright.base.errors import InputError

Records = Literal["prefer", "require", "ignore"]
Precision = Literal["f32", "bf16"]
Strategy = Literal["model", "optuna", "random"]

LARGEST_SEED = 2**32 - 1  # What Optuna's samplers take.


@dataclass(frozen=True)
class SearchOptions:
    """The keywords of `tilewright.tune` that steer the search, checked."""

    trials: int | None
    seed: int
    strategy: Strategy
    early_stop: bool
    force: bool = False

    def __post_init__(self) -> None:
        if self.trials is not None and not _is_within(self.trials, 1, math.inf):
            problem = f"trials must be a whole number above 0, not {self.trials!r}"
            raise InputError(problem, "leave it out, to use the whole budget")
        if not _is_within(self.seed, 0, LARGEST_SEED):
            raise InputError(f"the seed must be a whole number from 0 to {LARGEST_SEED}, not {self.seed!r}")
        if not isinstance(self.strategy, str) or self.strategy not in get_args(Strategy):
            names = ", ".join(get_args(Strategy))
            raise InputError(f"there is no strategy named {self.strategy!r}", f"one of: {names}")
        for name, value in (("early_stop", self.early_stop), ("force", self.force)):
            if not isinstance(value, bool):
                raise InputError(f"`{name}` must be True or False, not {value!r}")


def _is_within(value: object, least: int, most: float) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most
