"""What makes random operators draw new numbers in each run: two sizes that the call is given, and not its caller."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

RUN_NUMBER = "draw0"  # For nodes with a seed. It counts a model's runs from 0.
ENTROPY = "draw1"  # For the others.
DRAWS = (RUN_NUMBER, ENTROPY)

_REPEATING = ContextVar("repeating", default=False)


@contextmanager
def same_draws() -> Iterator[None]:
    """Inside, every run draws the same numbers, so that two builds of a model can be compared."""
    token = _REPEATING.set(True)
    try:
        yield
    finally:
        _REPEATING.reset(token)


def drawn(name: str, call: dict[Hashable, Any]) -> int:
    """All regions of one call get the same, since a later one may compute a value again. Tracing gets 0."""
    if RUN_NUMBER not in call or _REPEATING.get():
        return 0
    return int(call.setdefault(name, int.from_bytes(os.urandom(7))))
