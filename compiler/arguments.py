"""Checks of the arguments that mean the same everywhere. Shapes and arrays are checked against the model, later."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

from tilewright.base.errors import InputError
from tilewright.base.text import read_duration
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.runtime.limits import MAX_THREADS, default_threads
from tilewright.compiler.target import Target

_LONGEST_BUDGET = 365 * 24 * 3600


def budget_seconds(budget: object) -> float:
    seconds = math.nan
    if isinstance(budget, str):
        seconds = read_duration(budget) or math.nan
    elif isinstance(budget, numbers.Real) and not isinstance(budget, bool):
        seconds = float(budget)
    if not 0 < seconds <= _LONGEST_BUDGET:
        raise InputError(f"the budget must be a time above 0 and up to a year, not {budget!r}", "90s, 2m or 1h30m")
    return seconds


def thread_count(threads: object) -> int:
    if threads is None:
        return min(default_threads(), MAX_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, numbers.Integral) or not 1 <= int(threads) <= MAX_THREADS:
        raise InputError(
            f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}",
            "leave it out, to use every core",
        )
    return int(threads)


def target_named(name: object) -> Target:
    if name is not None and not isinstance(name, str):
        raise InputError(f"a target is given by its name, not as {type(name).__name__}", "'native' or 'avx2'")
    return resolve_target(name)


def check_by_input_name(**arguments: object) -> None:
    for argument, value in arguments.items():
        if value is not None and not isinstance(value, Mapping):
            raise InputError(f"`{argument}` must be a dict by input name, not a {type(value).__name__}")
