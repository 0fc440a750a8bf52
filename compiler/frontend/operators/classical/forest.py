"""Decision trees in one form, whatever their tests and their opset: every branch asks whether `key > limit`.

Keys are integers that order as the features do. A feature has one for each side that its missing values may take, and
one, 0 or 1, for each set that it is tested against. So no kernel that follows knows of modes or of NaN.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, constant, reduction
from tilewright.compiler.ir.tensors import concat

DEEPEST_TREE = 10_000


class Mode(enum.IntEnum):
    """As TreeEnsemble numbers them."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass(frozen=True)
class Branches:
    """As a model states them, with an element for each. `children` has the true one first."""

    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array
    children: Array
    members: Mapping[int, tuple[float, ...]]


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered from the branches on to the leaves. A key above the limit leads to the second child."""

    keys: Array  # The number of the key that each branch reads.
    limits: Array
    children: Array
    roots: Array

    @property
    def branch_count(self) -> int:
        return len(self.keys)

    @cached_property
    def levels(self) -> list[Array]:
        """The branches at each depth. Branches may share a subtree, which then lies at several."""
        levels: list[Array] = []
        nodes = self.roots
        while (branches := np.unique(nodes[nodes < self.branch_count])).size:
            if len(levels) >= min(self.branch_count, DEEPEST_TREE):
                raise OperandError(f"a tree has a cycle, or is deeper than the limit of {DEEPEST_TREE:,}")
            levels.append(branches)
            nodes = self.children[branches]
        return levels

    def folded(self, combine: np.ufunc, of_leaves: Array) -> Array:
        """For each node, the values of the leaves below it, combined."""
        of_nodes = np.concatenate([np.zeros(self.branch_count, of_leaves.dtype), of_leaves])
        for branches in reversed(self.levels):
            of_nodes[branches] = combine.reduce(of_nodes[self.children[branches]], axis=1)
        return of_nodes


@dataclass(frozen=True)
class Keys:
    """Key 0 is no branch's. Those of features that are compared come next, and last those of sets."""

    features: Array
    missing: Array  # The key of NaN, in the keys' type.
    sets: list[tuple[int, bool, tuple[float, ...]]]  # A feature, whether NaN is outside, and the members.

    def of(self, x: Tensor, by_rows: bool) -> Tensor:
        """[row, key] or [key, row]."""
        parts = [self._ordered(x, by_rows), *([self._outside(x, by_rows)] if self.sets else [])]
        return concat(parts, int(by_rows))

    def _ordered(self, x: Tensor, by_rows: bool) -> Tensor:
        features, missing = constant(self.features), constant(self.missing)

        def key(i: Dims) -> Expr:
            row, number = _swapped(i[0], i[1], by_rows)
            value = x[row, features[number].as_index(x.shape[1])]
            magnitude = abs(value).bitcast(missing.dtype)
            return value.ne(value).where(missing[number], (value < 0).where(-magnitude, magnitude))

        return compute(_swapped(x.shape[0], features.size, by_rows), key)

    def _outside(self, x: Tensor, by_rows: bool) -> Tensor:
        features, missing, sets = zip(*self.sets, strict=True)
        longest = max(map(len, sets))
        members = constant([(*each, *[np.nan] * (longest - len(each))) for each in sets], x.dtype)
        feature, of_nan = constant(features), constant(missing)

        def differs(i: Dims, r: Dims) -> Expr:
            row, number = _swapped(i[0], i[1], by_rows)
            value = x[row, feature[number].as_index(x.shape[1])]
            is_other = value.ne(members[number, r[0]]) & (value.eq(value) | of_nan[number])
            return is_other.cast(DType.of(self.missing.dtype))

        return reduction("min", _swapped(x.shape[0], len(sets), by_rows), (longest,), differs)


def _swapped(first: Dim, second: Dim, stay: bool) -> tuple[Dim, Dim]:
    return (first, second) if stay else (second, first)


def normalized(branches: Branches, roots: Array, dtype: DType) -> tuple[Forest, Keys]:
    """For features of this type, float32 or float64."""
    modes, integer = branches.modes, np.dtype(f"i{dtype.size}")
    bounds = np.iinfo(integer)
    with np.errstate(over="ignore"):
        thresholds = branches.thresholds.astype(dtype.numpy)
    is_reversed = np.isin(modes, (Mode.BRANCH_GTE, Mode.BRANCH_GT, Mode.BRANCH_NEQ))
    missing_is_above = (branches.missing_is_true | (modes == Mode.BRANCH_NEQ)) == is_reversed
    magnitudes = abs(thresholds).view(integer)
    limits = np.where(thresholds < 0, -magnitudes, magnitudes) - np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE))
    limits = np.where(np.isnan(thresholds), np.where(is_reversed, bounds.max - 1, bounds.min), limits).astype(integer)

    is_compared = modes < Mode.BRANCH_EQ
    kinds, numbers = np.unique((2 * branches.features + missing_is_above)[is_compared], return_inverse=True)
    keys = np.zeros(len(modes), np.int64)
    keys[is_compared] = 1 + numbers
    sets: dict[tuple[int, bool, tuple[float, ...]], int] = {}
    for n in np.flatnonzero(~is_compared).tolist():
        test = int(branches.features[n]), bool(missing_is_above[n]), branches.members.get(n, (float(thresholds[n]),))
        keys[n], limits[n] = 1 + len(kinds) + sets.setdefault(test, len(sets)), 0

    kinds = np.concatenate([[0], kinds])
    children = np.where(is_reversed[:, None], branches.children[:, ::-1], branches.children)
    missing = np.where(kinds % 2, bounds.max, bounds.min).astype(integer)
    return Forest(keys, limits, children, roots), Keys(kinds // 2, missing, list(sets))
