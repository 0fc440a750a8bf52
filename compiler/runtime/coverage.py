"""Which combinations of sizes, out of the ranges that are compiled up front, still lack a variant."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Least, Quotient, Sum, Symbol
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.guards import LARGEST_SYMBOL, SPECIALIZED
from tilewright.compiler.runtime.signature import ANY_SIZE, Extent, Free
from tilewright.compiler.runtime.variant import Entrance, Sizes

_MOST_COMBINATIONS = 2**24  # Up to so many, every guard is checked at every one.
_LARGEST_GRID = 2**28
_MOST_LANDMARKS = 256
_LEAST_SAMPLES, _MOST_SAMPLES, _MOST_SAMPLED_COMBINATIONS = 8, 2048, 2**20
_USUAL_SIZE = 64  # Where nothing is known of a size. Few operators still meet a special case there.


class SizeCoverage:
    """A grid with an axis for each range. Sizes that have the same name and the same range move together.

    An axis for `ANY_SIZE` holds a sample of sizes, and so do long ranges if their combinations are too many. A variant
    that serves one of them mostly serves all around it.
    """

    def __init__(self, free: Sequence[Free], extents: Sequence[Extent]) -> None:
        keys = [(each.name or each, extent) for each, extent in zip(free, extents, strict=True)]
        axes = {key: key[1] for key in keys if isinstance(key[1], range)}
        ranges = [r for r in axes.values() if r is not ANY_SIZE]
        if any(r[-1] > LARGEST_SYMBOL for r in ranges):
            raise InputError(f"a range in `shapes` goes beyond {LARGEST_SYMBOL}", "narrower ranges")
        self.is_all_large = bool(axes) and all(r[0] >= SPECIALIZED for r in axes.values())  # No size can be 0 or 1.
        whole = _whole_ranges(ranges)
        room = _MOST_SAMPLED_COMBINATIONS / math.prod(map(len, whole))
        count = int(room ** (1 / max(len(axes) - len(whole), 1)))
        self._samples = [None if r is not ANY_SIZE and r in whole else _sample(r, count) for r in axes.values()]
        ticks = [
            np.arange(r.start, r.stop, r.step) if s is None else s
            for r, s in zip(axes.values(), self._samples, strict=True)
        ]
        if math.prod(map(len, ticks)) > _LARGEST_GRID:
            raise InputError(f"`shapes` has too many independent ranges: {len(ticks)}", "fixed sizes for some of them")
        along = dict(zip(axes, np.ix_(*ticks), strict=True))
        self._open = np.ones([len(each) for each in ticks], bool)
        self._values = [along[key] if key in along else np.array(key[1]) for key in keys]

    def uncovered(self) -> Sizes | None:
        """Sizes in the middle of what is left, since schedules are picked for them. None once all are covered."""
        if not self._open.any():
            return None
        point: list[int] = []
        for sample in self._samples:
            rest = self._open[tuple(point)]
            left = np.flatnonzero(rest.reshape(len(rest), -1).any(axis=1))
            middle = len(left) // 2 if sample is None else np.argmin(abs(sample[left] - _USUAL_SIZE))
            point.append(int(left[middle]))
        return self._at(point)

    def cover(self, entrance: Entrance) -> None:
        named = dict(zip(entrance.names, self._values, strict=True))
        passing = np.array(True)
        for a, b in entrance.twins:
            passing = passing & (self._values[a] == self._values[b])
        for guard in entrance.guards:
            slack = _evaluate(guard.slack, named)
            passing = passing & (slack != 0 if guard.nonzero else slack >= 0)
        self._open[np.newaxis] &= ~passing  # With an axis even if there is no range.

    def landmarks(self) -> Iterator[Sizes]:
        """Sizes spread evenly over the orders of magnitude of every range."""
        count = max(int(_MOST_LANDMARKS ** (1 / max(self._open.ndim, 1))), 1)
        steps = [sorted({round(n) - 1 for n in np.geomspace(1, length, count)}) for length in self._open.shape]
        return map(self._at, itertools.product(*steps))

    def _at(self, point: Sequence[int]) -> Sizes:
        return tuple(int(np.broadcast_to(values, self._open.shape)[tuple(point)]) for values in self._values)


def _whole_ranges(ranges: Sequence[range]) -> list[range]:
    """Those that are not sampled: all, or else the ones that are no longer than their share of the combinations."""
    if math.prod(map(len, ranges)) <= _MOST_COMBINATIONS:
        return list(ranges)
    return [each for each in ranges if len(each) ** len(ranges) <= _MOST_SAMPLED_COMBINATIONS]


def _sample(sizes: range, count: int) -> Array:
    """About this many: the ends and the special cases first, then what models commonly take, then the smallest."""
    ends = () if sizes is ANY_SIZE else (sizes[0], sizes[-1])
    common = (*(2**n for n in range(1, 16)), *range(12), *range(0, 1024, 32))
    telling = [size for size in (*ends, 0, 1, _USUAL_SIZE, *common, *sizes[:_MOST_SAMPLES]) if size in sizes]
    return np.array(sorted(list(dict.fromkeys(telling))[: max(count, _LEAST_SAMPLES)]))


def _evaluate(size: Dim, named: Mapping[str, Array]) -> Array:
    """`dim.value_of`, at all points of the grid at once."""
    match size:
        case Symbol():
            return named[size.name]
        case Sum():
            products = (math.prod([_evaluate(atom, named) for atom in atoms]) * _number(c) for atoms, c in size.terms)
            return np.asarray(sum(products))
        case Quotient():
            return np.asarray(_evaluate(size.dividend, named) // np.maximum(_evaluate(size.divisor, named), 1))
        case Least():
            return np.asarray(np.minimum(_evaluate(size.left, named), _evaluate(size.right, named)))
    return _number(dim.value_of(size))


def _number(value: int) -> Array:
    """Sentinels such as "to the end" would wrap in 64 bits, so they stay Python integers, which takes an axis."""
    return np.array([value], np.int64 if abs(value) <= 2**32 else object)
