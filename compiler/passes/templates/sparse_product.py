"""Products with weights that are mostly zero. The lanes run along the data's rows, and each weight is broadcast.

A task copies a block of the data into the L1 cache, and walks the weights that meet it. Columns go in bundles with
about as many weights each, so loops are few and their lengths easy to predict. The code does not depend on the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, Source, as_expr, const
from tilewright.compiler.ir.loops import Across, Builder, Template
from tilewright.compiler.lower.tiling import lanes
from tilewright.compiler.passes.templates.operands import scratch, store, update, vectors
from tilewright.compiler.target import Target

BYTE_VALUES = 256  # A place within a block, or a column within a task, is one byte.
L1_SHARE = 2 / 3  # For a block of the data.
MOST_BUNDLED = 4
SPARE_REGISTERS = 4
FEWEST_TASKS = 8
WEIGHT_LOADS = 1.5  # What fetching a weight and its place costs, in loads of a vector.

_ZERO = const(0, DType.F32)


@dataclass(frozen=True)
class SparseTiling:
    """A task has `vectors` of `width` rows, and `columns` in bundles of `bundle`. A block has `depth` steps."""

    width: int
    vectors: int
    bundle: int
    columns: int
    depth: int

    @staticmethod
    def of(rows: int, depth: int, columns: int, target: Target) -> SparseTiling:
        width, registers = target.vector_bytes // DType.F32.size, target.vector_registers - SPARE_REGISTERS
        count = min(range(1, 7), key=lambda n: math.ceil(rows / (n * width)) * (n + WEIGHT_LOADS))
        bundle = min(registers // count, MOST_BUNDLED)
        parts = max(math.ceil(columns / (BYTE_VALUES - bundle)), FEWEST_TASKS // math.ceil(rows / (count * width)))
        steps = min(int(L1_SHARE * target.l1_bytes) // (count * target.vector_bytes), BYTE_VALUES - 1)
        even = math.ceil(depth / math.ceil(depth / steps))
        return SparseTiling(width, count, bundle, math.ceil(columns / parts / bundle) * bundle, even)

    def loads(self, rows: int, depth: int, columns: int, weights: int) -> float:
        """Of vectors, in all. They bound its speed."""
        sums = 2 * self.vectors * columns * math.ceil(depth / self.depth)
        return math.ceil(rows / (self.vectors * self.width)) * (weights * (self.vectors + WEIGHT_LOADS) + sums)

    def packed(self, matrix: Array) -> tuple[Array, Array, Array, Array]:
        """`members`, `bounds`, `places` and `values`, from [columns, depth]. A filler's place is a row of zeros."""
        parts, blocks = math.ceil(len(matrix) / self.columns), math.ceil(matrix.shape[1] / self.depth)
        padded = np.zeros((parts * self.columns, blocks * self.depth), np.float32)
        padded[: len(matrix), : matrix.shape[1]] = matrix
        cells = padded.reshape(parts, self.columns, blocks, self.depth).swapaxes(1, 2)
        members = np.argsort(np.count_nonzero(cells, -1), -1, kind="stable")
        lines = np.take_along_axis(cells, members[..., None], 2).reshape(-1, self.depth)
        line, place = np.nonzero(lines)
        counts = np.bincount(line, minlength=len(lines))
        bounds = np.concatenate([[0], counts.reshape(-1, self.bundle).max(1).cumsum()])
        at = bounds[line // self.bundle] + np.arange(len(line)) - (counts.cumsum() - counts)[line], line % self.bundle
        unit = 1 << max(int(bounds[-1]).bit_length() - 2, 0)  # Layers of about one density then share a kernel.
        places = np.full(((int(bounds[-1]) // unit + 1) * unit, self.bundle), self.depth, np.uint8)
        values = np.zeros(places.shape, np.float32)
        places[at], values[at] = place, lines[line, place]
        return members.astype(np.uint8).reshape(parts, blocks, -1, self.bundle), bounds.astype(np.int32), places, values


class MultiplySparse(Template):
    """`x` is [depth, rows] and `y` [columns, rows].

    `members` are by task's columns, block and bundle. A bundle's `places` and `values` lie between two `bounds`.
    """

    x: Source
    members: Source
    bounds: Source
    places: Source
    values: Source
    y: Source
    width: int
    vectors: int
    depth: int

    @property
    def tasks(self) -> Dim:
        return dim.ceil_div(self.x.shape[1], self.vectors * self.width) * self.members.shape[0]

    def write(self, code: Builder, task: Dim) -> None:
        parts, _, bundles, bundle = self.members.shape
        part, first_row = task % parts, task // parts * self.vectors * self.width
        starts = [first_row + n * self.width for n in range(self.vectors)]
        rows = [n + lanes(self.width, dim.clamp(self.x.shape[1] - n, 0, self.width)) for n in starts]
        first, count = part * bundles * bundle, dim.least(bundles * bundle, self.y.shape[0] - part * bundles * bundle)
        sums, lost = self._sums(code, part, rows, lambda x: x, lambda weight: weight)
        with code.loop(count, "column") as column:
            store(code, [self.y[first + column, row] for row in rows], [sums[column, n] for n in self._lanes])
        # A zero times infinity is NaN. So is each result that has skipped any of its row's non-finite numbers.
        with code.when(Across(DType.F32, "add", sum(lost[1:], lost[0])) > 0):
            met, _ = self._sums(code, part, rows, _count_if_lost, lambda _: const(1, DType.F32))
            with code.loop(count, "column") as column:
                places = [self.y[first + column, row] for row in rows]
                skipped = [met[column, n] < each for n, each in zip(self._lanes, lost, strict=True)]
                store(code, places, [bad.where(math.nan, y) for bad, y in zip(skipped, places, strict=True)])

    @property
    def _lanes(self) -> list[Dim]:
        return [n * self.width + lanes(self.width) for n in range(self.vectors)]

    def _sums(
        self, code: Builder, part: Dim, rows: list[Dim], data: Callable[[Expr], Expr], weight: Callable[[Expr], Expr]
    ) -> tuple[Source, list[Expr]]:
        """By column and row. And how many numbers in each row are not finite."""
        _, blocks, bundles, bundle = self.members.shape
        sums, copy = (scratch(name, DType.F32, BYTE_VALUES, self.vectors * self.width) for name in ("sums", "block"))
        with code.loop(bundles * bundle, "column") as column:
            store(code, [sums[column, n] for n in self._lanes], [_ZERO] * self.vectors)
        store(code, [copy[self.depth, n] for n in self._lanes], [_ZERO] * self.vectors)
        lost = vectors(code, "lost", [_ZERO] * self.vectors, self.width)
        with code.loop(blocks, "block") as block:
            with code.loop(dim.least(self.depth, self.x.shape[0] - block * self.depth), "step") as step:
                xs = vectors(code, "x", [self.x[block * self.depth + step, row] for row in rows], self.width)
                store(code, [copy[step, n] for n in self._lanes], [*map(data, xs)])
                update(code, lost, [total + _count_if_lost(x) for total, x in zip(lost, xs, strict=True)])
            with code.loop(bundles, "bundle") as number:
                self._add_bundle(code, (part, block, number), sums, copy, weight)
        return sums, [*lost]

    def _add_bundle(
        self, code: Builder, at: tuple[Dim, Dim, Dim], sums: Source, copy: Source, weight: Callable[[Expr], Expr]
    ) -> None:
        points = list(itertools.product(range(dim.value_of(self.members.shape[3])), self._lanes))
        places = [sums[self.members[*at, member].as_index(BYTE_VALUES), n] for member, n in points]
        totals = vectors(code, "sum", places, self.width)
        number = dim.flatten(at, self.members.shape[:3])
        entry, end = (code.register(self.bounds[number + n].cast(DType.I64), "entry") for n in (0, 1))
        with code.repeat_while(entry < end):
            index = as_expr(entry).as_index(self.values.shape[0])
            xs = [copy[self.places[index, member].as_index(BYTE_VALUES), n] for member, n in points]
            weights = [weight(self.values[index, member]) for member, _ in points]
            update(code, totals, [x.fma(w, total) for x, w, total in zip(xs, weights, totals, strict=True)])
            code.assign(entry, entry + 1)
        store(code, places, totals)


def _count_if_lost(x: Expr) -> Expr:
    return (abs(x) < math.inf).where(_ZERO, 1)
