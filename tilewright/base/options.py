"""The values that options take. A command can declare them without loading the compiler."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, fields
from typing import Literal, get_args

from tilewright.base.errors import InputError

Records = Literal["prefer", "require", "ignore"]
Precision = Literal["f32", "bf16"]
Strategy = Literal["model", "optuna", "random"]
Objective = Literal["latency", "throughput"]

LARGEST_SEED = 2**32 - 1  # What Optuna's samplers take.


@dataclass(frozen=True)
class SearchOptions:
    """The keywords of `tilewright.tune` that steer the search, checked."""

    trials: int | None
    seed: int
    strategy: Strategy
    early_stop: bool
    force: bool = False
    objective: Objective = "latency"

    def __post_init__(self) -> None:
        if self.trials is not None and not _is_within(self.trials, 1, math.inf):
            problem = f"trials must be a whole number above 0, not {self.trials!r}"
            raise InputError(problem, "leave it out, to use the whole budget")
        if not _is_within(self.seed, 0, LARGEST_SEED):
            raise InputError(f"the seed must be a whole number from 0 to {LARGEST_SEED}, not {self.seed!r}")
        for kind, word, words in (("strategy", self.strategy, Strategy), ("objective", self.objective, Objective)):
            if not isinstance(word, str) or word not in get_args(words):
                raise InputError(f"there is no {kind} named {word!r}", f"one of: {', '.join(get_args(words))}")
        for name, value in (("early_stop", self.early_stop), ("force", self.force)):
            if not isinstance(value, bool):
                raise InputError(f"`{name}` must be True or False, not {value!r}")


# Those of `tune` that the commands and the service hand on as they are.
JOB_KEYWORDS = ("threads", "precision", "max_error", *(field.name for field in fields(SearchOptions)))


def threads_for(objective: Objective, threads: int | None) -> int | None:
    if objective == "throughput" and threads not in (None, 1):
        raise InputError("for throughput, each core has a caller of its own with one thread", "leave `threads` out")
    return 1 if objective == "throughput" else threads


def _is_within(value: object, least: int, most: float) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and least <= int(value) <= most
