"""Finding the leaf that each row reaches in each tree, and combining their values. No way here branches on a test.

Trees come in groups of equal size, each with targets of its own. `values` has a row for each leaf, and results are
[row, group, target], in float64, where votes that are equal stay so in any order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend.operators.classical.forest import Forest
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.graph import Alias, Tensor, compute, constant, reduction
from tilewright.compiler.ir.loops import Assign, Buffer, Builder, Register
from tilewright.compiler.ir.ops import identity
from tilewright.compiler.ir.tensors import routine

WORD_BITS = 32
WALKS = 12  # Side by side. A step is a chain of two loads, and this many hide their latency.
ROWS_PER_TASK = 64
_KEY, _LIMIT, _NEXT, _LEAF = range(4)  # The fields of a slot.


def by_elimination(keys: Tensor, forest: Forest, values: Array, op: str) -> Tensor:
    """Make every test of every tree, on vectors of rows. `keys` is [key, row].

    A tree's leaves are bits, from left to right. A test that leads right rules out those on its left, and the first
    that is left over is the one reached. This is QuickScorer's method (Lucchese et al., 2015).
    """
    (groups, trees), rows = forest.roots.shape, keys.shape[1]
    tested, limits, masks, leaves = _words(forest, len(values))
    key, limit, mask = constant(tested), constant(limits), constant(masks)
    table, words = constant(values[leaves]), tested.shape[1]

    def ruled_out(i: Dims, r: Dims) -> Expr:
        test = (i[0], i[1], r[0])
        return (keys[key[test].as_index(keys.shape[0]), i[2]] > limit[test]).where(mask[test], 0)

    out = reduction("or", (groups * trees, words, rows), tested.shape[2:], ruled_out)

    def first(i: Dims, r: Dims) -> Expr:
        word = ~out[i[0], r[0], i[1]]
        exponent = (abs((word & -word).cast(DType.F32)).bitcast(DType.I32) >> 23) - 127
        return word.eq(0).where(DType.I32.highest, exponent + r[0] * WORD_BITS)

    reached = reduction("min", (groups * trees, rows), (words,), first)

    def value(i: Dims, r: Dims) -> Expr:
        tree = i[0] * trees + r[0]
        return table[tree, reached[tree, i[2]].as_index(table.shape[1]), i[1]].cast(DType.F64)

    totals = reduction(op, (groups, values.shape[1], rows), (trees,), value)
    return compute((rows, groups, values.shape[1]), lambda i: totals[i[1], i[2], i[0]])


def _words(forest: Forest, leaf_count: int) -> tuple[Array, Array, Array, Array]:
    """[tree, word, test]: each test's key and limit, and the bits that it rules out. Then [tree, bit]: the leaves."""
    sizes = forest.folded(np.add, np.ones(leaf_count, np.int64))
    nodes = forest.roots.ravel()
    count, words = len(nodes), -(-int(sizes[nodes].max()) // WORD_BITS)
    leaves = np.zeros((count, sizes[nodes].max()), np.int64)
    trees, starts, found = np.arange(count), np.zeros(count, np.int64), []
    while nodes.size:
        is_leaf = nodes >= forest.branch_count
        leaves[trees[is_leaf], starts[is_leaf]] = nodes[is_leaf] - forest.branch_count
        nodes, trees, starts = nodes[~is_leaf], trees[~is_leaf], starts[~is_leaf]
        ends = starts + sizes[forest.children[nodes, 0]]
        found.append((nodes, trees, starts, ends))
        nodes, trees, starts = forest.children[nodes].T.ravel(), np.tile(trees, 2), np.concatenate([starts, ends])
    nodes, trees, starts, ends = map(np.concatenate, zip(*found, strict=True))

    low, high = (np.clip(edge[:, None] - WORD_BITS * np.arange(words), 0, WORD_BITS) for edge in (starts, ends))
    ruled_out = (1 << high) - (1 << low)
    test, word = np.nonzero(ruled_out)
    order = np.argsort(trees[test] * words + word, kind="stable")
    test, word = test[order], word[order]
    place = trees[test], word, rank_among_equals(trees[test] * words + word)
    shape = (count, words, place[2].max(initial=0) + 1)
    tested, limits, masks = np.zeros(shape, np.uint32), np.zeros(shape, forest.limits.dtype), np.zeros(shape, np.int64)
    tested[place], limits[place] = forest.keys[nodes[test]], forest.limits[nodes[test]]
    masks[place] = ruled_out[test, word]
    return tested, limits, masks.astype(np.int32), leaves


def rank_among_equals(ascending: Array) -> Array:
    """[3, 3, 5, 5, 5]  ->  [0, 1, 0, 1, 2]."""
    ranks: Array = np.arange(len(ascending)) - np.searchsorted(ascending, ascending)
    return ranks


def by_walking(keys: Tensor, forest: Forest, values: Array, op: str) -> Tensor:
    """Take a row down several trees at once, until it rests in a leaf of each. `keys` is [row, key].

    The last leaf must change no result: it fills up the last bundle of trees.
    """
    (groups, trees), rows, width = forest.roots.shape, keys.shape[0], values.shape[1]
    bundles = -(-trees // WALKS)
    walks = -(-trees // bundles)
    neutral = forest.branch_count + len(values) - 1
    roots = np.pad(forest.roots, [(0, 0), (0, bundles * walks - trees)], constant_values=neutral)
    keys = Tensor(keys.dtype, keys.shape, Alias(keys))  # Stored by rows, whatever layout its producer would like.
    slots, table = constant(_slots(forest, roots.ravel())), constant(values)

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        (group, block), (totals,) = task, outputs
        start = block * ROWS_PER_TASK
        count = dim.least(rows - start, ROWS_PER_TASK)
        with code.loop(count) as row, code.loop(width) as target:
            code.store(totals[start + row, group, target], identity(op, DType.F64))
        with code.loop(bundles) as bundle, code.loop(count) as row:
            first = (group * bundles + bundle) * walks
            ends = _walk(code, keys, start + row, slots, range(walks), first, len(forest.levels))
            leaves = [code.register(_field(slots, end, _LEAF), "leaf") for end in ends]
            with code.loop(width) as target:
                terms = [table[leaf.as_index(len(values)), target].cast(DType.F64) for leaf in leaves]
                total = totals[start + row, group, target]
                code.store(total, functools.reduce(functools.partial(Expr.call, op), [*terms, total]))

    tasks = (groups, dim.ceil_div(rows, ROWS_PER_TASK))
    return routine("trees", [(DType.F64, (rows, groups, width))], tasks, write)[0]


def _walk(code: Builder, keys: Tensor, row: Dim, slots: Tensor, walks: range, first: Dim, depth: int) -> list[Register]:
    """The slots in which the walks from `first` on end."""
    places = [code.register(Expr.call("cast", first + n, dtype=DType.U32), "slot") for n in walks]
    steps = code.register(depth, "steps")
    with code.repeat_while(steps > 0):
        tested = [_field(slots, place, _KEY) for place in places]
        following = []
        for place, key in zip(places, tested, strict=True):
            is_above = keys[row, key.as_index(keys.shape[1])] > slots[_position(slots, place), _LIMIT]
            following.append(_field(slots, place, _NEXT) + is_above.cast(DType.U32))
        rests = functools.reduce(operator.or_, tested).eq(0)
        code.add(Assign((*places, steps), (*following, rests.where(0, steps - 1))))
    return places


def _position(slots: Tensor, place: Expr) -> Dim:
    """Slots are a power of two in number, so a mask leaves the clamp nothing to do, and LLVM drops it."""
    return (place & (slots.shape[0] - 1)).as_index(slots.shape[0])


def _field(slots: Tensor, place: Expr, field: int) -> Expr:
    return slots[_position(slots, place), field].cast(DType.U32)


def _slots(forest: Forest, roots: Array) -> Array:
    """The roots, and then both children of each branch. A leaf tests key 0, and leads to itself."""
    nodes = np.concatenate([roots, forest.children.ravel()])
    is_branch = nodes < forest.branch_count
    branches, dtype = np.flatnonzero(is_branch), forest.limits.dtype
    slots = np.zeros((1 << (len(nodes) - 1).bit_length(), 4), dtype)
    slots[:, _LIMIT] = np.iinfo(dtype).max
    slots[:, _NEXT] = np.arange(len(slots))
    slots[np.flatnonzero(~is_branch), _LEAF] = nodes[~is_branch] - forest.branch_count
    slots[branches, _KEY] = forest.keys[nodes[branches]]
    slots[branches, _LIMIT] = forest.limits[nodes[branches]]
    slots[branches, _NEXT] = len(roots) + 2 * nodes[branches]
    return slots
