"""Decisions about symbolic sizes.

A question that the bounds of a size cannot answer is answered from its hint, and the answer is recorded as a guard.
The compiled code is right for exactly those sizes that pass all guards.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tilewright.compiler.ir.dim import Dim, Index, Symbol, from_terms, provably_at_most, terms, value_of
from tilewright.compiler.ir.term import variables

LARGEST_SYMBOL = 2**31 - 1  # Larger values are sentinels such as "to the end", and would overflow index arithmetic.

# The least value of a free size. Specialized code has no axis of length 1, so its loops and indices are the plainest.
GENERAL, SPECIALIZED = 1, 2


class UndecidableError(Exception):
    """A decision was needed about something that varies within one run, such as a loop's counter."""


@dataclass(frozen=True)
class Guard:
    """`slack >= 0`, or else `slack != 0`."""

    slack: Dim
    nonzero: bool = False

    @property
    def names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in variables(self.slack) if isinstance(symbol, Symbol))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        slack = value_of(self.slack, sizes)
        return slack != 0 if self.nonzero else slack >= 0

    def __str__(self) -> str:
        larger = from_terms({monomial: weight for monomial, weight in terms(self.slack) if weight > 0})
        return f"{larger - self.slack} {'!=' if self.nonzero else '<='} {larger}"


_RECORDED: ContextVar[dict[Guard, None]] = ContextVar("guards")


@contextmanager
def recording() -> Iterator[dict[Guard, None]]:
    """Collect the guards of every decision made inside, in order."""
    guards: dict[Guard, None] = {}
    token = _RECORDED.set(guards)
    try:
        yield guards
    finally:
        _RECORDED.reset(token)


def free_size(name: str, hint: int, least: int = SPECIALIZED) -> Dim:
    """A size that arrives at run time. Each value below `least` gets code of its own."""
    raw = Symbol(name, hint, -math.inf)
    if at_most(least, raw) and at_most(raw, LARGEST_SYMBOL):
        return Symbol(name, hint, least)
    return concrete(raw)


def extent(size: Dim) -> Dim:
    """The size as the length of an axis: a number if it is 0, and in specialized code also if it is 1."""
    if not isinstance(size, Index):
        return int(size)
    is_general = any(isinstance(symbol, Symbol) and symbol.low < SPECIALIZED for symbol in size.variables)
    return size if at_most(GENERAL if is_general else SPECIALIZED, size) else concrete(size)


def at_most(left: Dim, right: Dim) -> bool:
    if provably_at_most(left, right):
        return True
    if provably_at_most(right + 1, left):
        return False
    holds = _hint(right - left) >= 0
    _RECORDED.get()[Guard(right - left if holds else left - right - 1)] = None
    return holds


def same(left: Dim, right: Dim) -> bool:
    """Whether two sizes are equal. Use this, not `==`, wherever one of them may be symbolic."""
    if left == right:
        return True
    if provably_at_most(left + 1, right) or provably_at_most(right + 1, left):
        return False
    if _hint(left - right) == 0:
        return at_most(left, right) and at_most(right, left)
    _RECORDED.get()[Guard(left - right, nonzero=True)] = None
    return False


def concrete(dim: Dim) -> int:
    """The value itself. Every other value will need another compile, so ask only where nothing else works."""
    if not isinstance(dim, Index):
        return dim
    value = _hint(dim)
    same(dim, value)
    return value


def _hint(dim: Dim) -> int:
    if not all(isinstance(symbol, Symbol) and symbol.hint is not None for symbol in variables(dim)):
        raise UndecidableError(f"{dim} varies while the model runs")
    return value_of(dim)
