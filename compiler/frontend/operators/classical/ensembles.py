"""Tree ensembles: random forests and boosted trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.classical import leaves
from tilewright.compiler.frontend.operators.classical.forest import Branches, Forest, Mode, normalized
from tilewright.compiler.frontend.operators.classical.scores import (
    TRANSFORM_NAMES,
    as_rows,
    best_label,
    either_label,
    of_two_classes,
    transformed,
)
from tilewright.compiler.frontend.registry import ML, operator
from tilewright.compiler.ir import ops
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ir.tensors import narrow, reshape

# Elimination makes all tests, by vectors of rows. Past these bounds, walking down the trees is less work.
MOST_LEAVES_TO_ELIMINATE = 128
FEWEST_ROWS_TO_ELIMINATE = 8

_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # In the order of TreeEnsemble's numbers.


@dataclass(frozen=True)
class _Ensemble:
    """Leaf `voters[n]` gives `weights[n]` to `targets[n]`."""

    branches: Branches
    roots: Array
    leaf_count: int
    voters: Array
    targets: Array
    weights: Array

    def scores(self, x: Tensor, count: int, aggregate: str) -> Tensor:
        """[row, target], in float64 if `x` is, and else in float32."""
        require_choice(aggregate, "aggregate_function", _AGGREGATES)
        x = as_rows(x, DType.F64 if x.dtype is DType.F64 else DType.F32)
        _require_below(self.targets, count, "a target")
        _require_below(self.branches.modes, len(Mode), "a mode")
        if (used := self.branches.features).min(initial=0) < 0 or x.shape[1] <= int(used.max(initial=0)):
            raise OperandError(f"the trees test features {used.min()} to {used.max()}, which the input lacks")
        op = _AGGREGATES[aggregate]
        forest, keys = normalized(self.branches, self.roots, x.dtype)
        forest, table = self._grouped(forest, count, op, x.dtype)
        is_small = forest.folded(np.add, np.ones(len(table)))[forest.roots].max() <= MOST_LEAVES_TO_ELIMINATE
        if is_small and x.shape[0] >= FEWEST_ROWS_TO_ELIMINATE:
            totals = leaves.by_elimination(keys.of(x, by_rows=False), forest, table, op)
        else:
            totals = leaves.by_walking(keys.of(x, by_rows=True), forest, table, op)
        totals = reshape(totals, (x.shape[0], count))
        if op != "add":
            totals = totals.eq(ops.identity(op, DType.F64)).where(0, totals)
        return (totals / len(self.roots) if aggregate == "AVERAGE" else totals).cast(x.dtype)

    def _grouped(self, forest: Forest, count: int, op: str, dtype: DType) -> tuple[Forest, Array]:
        """With its roots as [group, tree], and the values of its leaves. One more leaf, the last, has none.

        Boosting grows each tree for one target. Such trees are grouped by it, and their leaves hold one value.
        """
        lowest, highest = np.full(self.leaf_count, count - 1), np.zeros(self.leaf_count, np.int64)
        np.minimum.at(lowest, self.voters, self.targets)
        np.maximum.at(highest, self.voters, self.targets)
        target = forest.folded(np.minimum, lowest)[forest.roots]
        if (target >= forest.folded(np.maximum, highest)[forest.roots]).all():
            order = np.argsort(target, kind="stable")
            ranks = leaves.rank_among_equals(target[order])
            roots = np.full((count, ranks.max() + 1), forest.branch_count + self.leaf_count)
            roots[target[order], ranks] = forest.roots[order]
        else:
            roots = forest.roots[None]
        width = count // len(roots)
        table = np.full((self.leaf_count + 1, width), ops.identity(op, dtype), dtype.numpy)
        combine: Any = ops.BASIC[op]
        combine.at(table, (self.voters, self.targets % width), self.weights.astype(dtype.numpy))
        return replace(forest, roots=roots), table


@operator(domain=ML, since=5)
def TreeEnsemble(
    x: Tensor, *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Tensor:
    names = "nodes_featureids", "nodes_modes", "nodes_splits", "nodes_missing_value_tracks_true"
    features, modes, splits, missing = _columns(attributes, *names)
    targets, weights = _columns(attributes, "leaf_targetids", "leaf_weights")
    children = []
    for side in ("true", "false"):
        _, ids, is_leaf = _columns(attributes, "nodes_modes", f"nodes_{side}nodeids", f"nodes_{side}leafs")
        _require_below(ids, np.where(is_leaf, len(targets), len(modes)), "a child")
        children.append(np.where(is_leaf, ids + len(modes), ids))
    roots, listed = _array(attributes, "tree_roots"), _array(attributes, "membership_values")
    _require_below(roots, len(modes), "a root")
    sets = [tuple(part[:-1].tolist()) for part in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:-1]]
    members = dict(zip(np.flatnonzero(modes == Mode.BRANCH_MEMBER).tolist(), sets, strict=True))
    branches = Branches(features, modes, splits, missing != 0, np.stack(children, axis=1), members)
    ensemble = _Ensemble(branches, roots, len(targets), np.arange(len(targets)), targets, weights)
    scores = ensemble.scores(x, n_targets, list(_AGGREGATES)[aggregate_function])
    return transformed(scores, TRANSFORM_NAMES[post_transform]).cast(x.dtype)


@operator(domain=ML)
def TreeEnsembleRegressor(
    x: Tensor, *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Tensor:
    scores = _by_node_ids(attributes, "target").scores(x, n_targets, aggregate_function)
    return transformed(_with_base(scores, attributes), post_transform).cast(DType.F32)


@operator(domain=ML)
def TreeEnsembleClassifier(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), post_transform: str = "NONE", **attributes: Any
) -> tuple[Tensor, Tensor]:
    """Of two classes, exporters score only the second. That is a margin if any weight is negative."""
    ensemble, labels = _by_node_ids(attributes, "class"), classlabels_int64s
    if len(labels) != 2 or len(np.unique(ensemble.targets)) > 1:
        scores = _with_base(ensemble.scores(x, len(labels), "SUM"), attributes)
        return best_label(scores, labels), transformed(scores, post_transform).cast(DType.F32)
    score = replace(ensemble, targets=np.zeros_like(ensemble.targets)).scores(x, 1, "SUM")
    score = narrow(_with_base(score, attributes), 1, 0, 1)
    is_margin = bool((ensemble.weights < 0).any())
    scores = of_two_classes(score, post_transform, is_margin)
    return either_label(score > (0 if is_margin else 0.5), labels), scores.cast(DType.F32)


def _with_base(scores: Tensor, attributes: dict[str, Any]) -> Tensor:
    base = _array(attributes, "base_values")
    return scores + constant(base, scores.dtype) if base.size else scores


def _by_node_ids(attributes: dict[str, Any], prefix: str) -> _Ensemble:
    """Before opset 5, leaves lie among the branches, and a node is known by its tree and an id. Roots come first."""
    names = "treeids", "nodeids", "truenodeids", "falsenodeids", "featureids", "values", "missing_value_tracks_true"
    trees, ids, true, false, features, thresholds, missing = _columns(attributes, *[f"nodes_{n}" for n in names])
    numbers = {"LEAF": -1} | {mode.name: mode.value for mode in Mode}
    modes = np.array([numbers[mode] for mode in attributes["nodes_modes"]])
    is_branch = modes >= 0
    count = int(is_branch.sum())
    renumbered = np.where(is_branch, np.cumsum(is_branch), count + np.cumsum(~is_branch)) - 1
    known, positions = np.unique((trees << 32) + ids, return_index=True)

    def find(tree: Array, node: Array) -> Array:
        places = np.searchsorted(known, (tree << 32) + node) % len(known)
        if (known[places] != (tree << 32) + node).any():
            raise OperandError("it refers to a node that its tree does not have")
        found: Array = renumbered[positions[places]]
        return found

    children = np.stack([find(trees[is_branch], side[is_branch]) for side in (true, false)], axis=1)
    branches = Branches(
        features[is_branch], modes[is_branch], thresholds[is_branch], missing[is_branch] != 0, children, {}
    )
    roots = renumbered[np.unique(trees, return_index=True)[1]]
    tree, node, targets, weights = _columns(
        attributes, *[f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    )
    voters = find(tree, node) - count
    counts = voters >= 0  # Old exporters gave weights to branches too.
    return _Ensemble(branches, roots, len(modes) - count, voters[counts], targets[counts], weights[counts])


def _array(attributes: dict[str, Any], name: str) -> Array:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return values.array(given).ravel() if isinstance(given, Tensor) else np.array(given)


def _columns(attributes: dict[str, Any], *names: str) -> list[Array]:
    """Attributes of one length. Only that on missing values may be left out."""
    columns = [_array(attributes, name) for name in names]
    for n, name in enumerate(names):
        if "missing" in name and not columns[n].size:
            columns[n] = np.zeros(len(columns[0]), np.int64)
        if not columns[n].size or len(columns[n]) != len(columns[0]):
            raise OperandError(f"{name} has {len(columns[n])} elements, and {names[0]} has {len(columns[0])}")
    return columns


def _require_below(numbers: Array, bound: int | Array, what: str) -> None:
    if ((numbers < 0) | (numbers >= bound)).any():
        raise OperandError(f"{what} is out of range")
