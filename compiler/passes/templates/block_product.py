"""Products with weights of a few bits, in integers: the data is rounded to bytes by the weights' own blocks.

Each lane is one column. A word of weights holds four bytes, and so one, two or four *fields* of four levels each. A
field is unpacked once for all rows of a tile, and multiplies four bytes of a row, which rounding put side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.composites import BlockProduct
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Expr, Source, const
from tilewright.compiler.ir.graph import Alias, Tensor, compute
from tilewright.compiler.ir.loops import Across, Builder, Prefetch, Register, Template
from tilewright.compiler.lower.levels import ROUNDER
from tilewright.compiler.lower.tiling import Span, Tile, lanes, tiles
from tilewright.compiler.passes.formats.words import TINY, Dot
from tilewright.compiler.passes.templates.operands import as_loads, output, results, store, update, vectors, whole
from tilewright.compiler.schedule.work import CACHE_LINE
from tilewright.compiler.target import Target

LARGEST_LEVEL = 127
WORD_BYTES = 4
SHORTEST_BLOCK = 16  # It fills a word with levels of two bits.
TASK_ROWS = 96  # Their bytes stay in the L2 cache while the panels pass.
ROUNDED_ROWS = 8  # In one task.
RUN = 32  # Steps that are unrolled. Without a dot product they add up in 16 bits, two to a lane: 16 * 15 * 127 fits.
AHEAD_BYTES = 4096  # More than memory delivers within its latency.


class RoundBlocks(Template):
    """`levels` are by row, block, field and byte. `totals` has each block's sum of them, times `factor`."""

    x: Source
    levels: Source
    steps: Source
    totals: Source
    factor: int
    width: int

    @property
    def tasks(self) -> Dim:
        return dim.ceil_div(self.x.shape[0], ROUNDED_ROWS)

    def write(self, code: Builder, task: Dim) -> None:
        rows, blocks, _ = self.x.shape
        span = Span.tile(rows, ROUNDED_ROWS, task)
        with code.loop(span.length, "row") as row, code.loop(blocks, "block") as block:
            self._round(code, span.start + row, block)

    def _round(self, code: Builder, row: Dim, block: Dim) -> None:
        fields, count = map(dim.value_of, self.levels.shape[2:])
        width = min(self.width, count)
        places = [(field, start + lanes(width)) for field in range(fields) for start in range(0, count, width)]
        numbers = [vectors(code, "x", [self.x[row, block, byte * fields + field]], width)[0] for field, byte in places]
        # Compared as integers, by which NaN is the largest of all and reaches the result.
        top = _over_all("max", [abs(x).bitcast(DType.I32) for x in numbers])
        largest = code.register(top.bitcast(DType.F32).larger(TINY), "largest")
        inverse = code.register(LARGEST_LEVEL / largest, "inverse")
        levels = vectors(code, "level", [(x.fma(inverse, ROUNDER) - ROUNDER).cast(DType.I32) for x in numbers], width)
        store(code, [self.levels[row, block, *place] for place in places], [each.cast(DType.I8) for each in levels])
        code.store(self.steps[row, block], largest * (1 / LARGEST_LEVEL))
        code.store(self.totals[row, block], _over_all("add", levels) * self.factor)


def _over_all(op: str, parts: Sequence[Expr]) -> Expr:
    total, *others = parts
    for other in others:
        total = Expr.call(op, total, other)
    return Across(total.dtype, op, total)


class MultiplyBlocks(Template):
    """`words` are by panel, block, word and column; `scales` and `zeros` by panel, block and column."""

    levels: Source
    steps: Source
    totals: Source
    words: Source
    scales: Source
    zeros: Source | None
    y: Source
    dot: str
    tile_rows: int
    width: int

    @property
    def tasks(self) -> Dim:
        return dim.ceil_div(self.y.shape[0], TASK_ROWS) * self.words.shape[0]

    @property
    def columns(self) -> list[Dim]:
        return [n + lanes(self.width) for n in range(0, dim.value_of(self.words.shape[3]), self.width)]

    def write(self, code: Builder, task: Dim) -> None:
        panels, blocks = self.words.shape[:2]
        panel = task % panels
        for tile in tiles(code, "row", Span.tile(self.y.shape[0], TASK_ROWS, task // panels), self.tile_rows):
            points = list(itertools.product(tile.points, self.columns))
            sums = vectors(code, "sum", [const(0, DType.F32)] * len(points), self.width)
            with code.loop(blocks, "block") as block:
                self._prefetch(code, tile, panel, block)
                self._add_block(code, sums, points, panel, block)
            places = [self.y[row, column] for row in tile.points for column in self._existing(panel)]
            store(code, places, sums)

    def _existing(self, panel: Dim) -> list[Dim]:
        """The panel's columns in the result, with those past its end masked off."""
        total, span = self.y.shape[1], self.words.shape[3]
        starts = [panel * span + n for n in range(0, dim.value_of(span), self.width)]
        return [n + lanes(self.width, None if total % span == 0 else dim.least(self.width, total - n)) for n in starts]

    def _prefetch(self, code: Builder, tile: Tile, panel: Dim, block: Dim) -> None:
        """Few rows wait for memory, and fetch what comes soon. Full tiles take turns at fetching the next panel."""
        per_block, line = dim.value_of(dim.product(self.words.shape[2:])), CACHE_LINE // WORD_BYTES
        if len(tile.points) == self.tile_rows:
            turn = tile.number * 2 * line % per_block
            places = [self.words[panel + 1, block, 0, turn + n] for n in (0, line)]
            code.add(Prefetch(as_loads([*places, self.scales[panel + 1, block, 0]]), 2))
        else:
            later = block + dim.ceil_div(AHEAD_BYTES // WORD_BYTES, per_block)
            places = [self.words[panel, later, 0, n] for n in range(0, per_block, line)]
            code.add(Prefetch(as_loads([*places, self.scales[panel, later, 0]]), 1))

    def _add_block(
        self, code: Builder, sums: list[Register], points: list[tuple[Dim, Dim]], panel: Dim, block: Dim
    ) -> None:
        fields, count = map(dim.value_of, self.levels.shape[2:])
        run = min(count, RUN // WORD_BYTES // fields)
        starts = [self.totals[row, block] if self.zeros is None else const(0, DType.I32) for row, _ in points]
        dots = vectors(code, "dot", starts, self.width)
        with code.loop(count // run, "run") as number:
            steps = [(number * run + n, field) for n in range(run) for field in range(fields)]
            if self.dot == "quad_product":
                halves = vectors(code, "halves", [const(0, DType.I32)] * len(points), self.width)
                self._accumulate(code, "half_dot", halves, points, (panel, block), steps)
                ones = const(1 << 16 | 1, DType.I32)
                update(
                    code, dots, [Expr.call("pair_product", x, ones, dot) for x, dot in zip(halves, dots, strict=True)]
                )
            else:
                self._accumulate(code, self.dot, dots, points, (panel, block), steps)
        terms = []
        for (row, column), dot, total in zip(points, dots, sums, strict=True):
            exact: Expr = dot.cast(DType.F32)
            if self.zeros is not None:
                zero = self.zeros[panel, block, column].cast(DType.F32)
                exact = zero.fma(self.totals[row, block].cast(DType.F32), exact)
            terms.append(exact.fma(self.scales[panel, block, column].cast(DType.F32) * self.steps[row, block], total))
        update(code, sums, terms)

    def _accumulate(
        self,
        code: Builder,
        op: str,
        totals: list[Register],
        points: list[tuple[Dim, Dim]],
        at: Dims,
        steps: Sequence[tuple[Dim, int]],
    ) -> None:
        bits = 8 // dim.value_of(self.levels.shape[2])
        mask = const(0x01010101 * (2**bits - 1), DType.I32)
        for word, field in steps:
            weights = {column: (self.words[*at, word, column] >> field * bits) & mask for column in self.columns}
            pairs = [(weights[column], self.levels[row, at[1], field, word]) for row, column in points]
            update(code, totals, [Expr.call(op, *pair, total) for pair, total in zip(pairs, totals, strict=True)])


def byte_dot(form: BlockProduct, target: Target) -> str | None:
    """The target's product of these levels with signed bytes, if it has one that never saturates."""
    dot = Dot.of(target, 8)
    if dot is None or form.block < SHORTEST_BLOCK or form.block.bit_count() != 1:
        return None
    takes_bytes = not dot.form.data.is_signed and dot.form.largest_weight is None
    return dot.op if form.bits < 8 or takes_bytes else None


def _register_tile(target: Target) -> tuple[int, int]:
    """Rows and vectors. Each point has an integer sum, and a float one that may wait in memory."""
    if target.vector_registers > 16:
        return 6, 2
    dot = Dot.of(target, 8)
    return (4, 2) if dot and dot.form.instructions == 1 else (8, 1)


@dataclass(frozen=True)
class Panels:
    """The weights of a product, with so many neighbouring columns innermost."""

    words: Tensor
    scales: Tensor
    zeros: Tensor | None

    @staticmethod
    def of(form: BlockProduct, target: Target) -> Panels:
        span = _register_tile(target)[1] * target.vector_bytes // WORD_BYTES
        count = form.block * form.bits // 8 // WORD_BYTES
        packed = tensors.reshape(form.packed, (*form.scales.shape, count * WORD_BYTES))
        halves = (DType.BF16, DType.F16) if "f16c" in target.features else (DType.BF16,)
        zeros = None if form.zeros is None else _in_panels(_narrowest(form.zeros, (DType.U8,)), span)
        return Panels(
            _in_panels(Tensor(DType.I32, (*form.scales.shape, count), Alias(packed)), span),
            _in_panels(_narrowest(form.scales, halves), span),
            zeros,
        )

    def byte(self, offset: Dim) -> Expr:
        """The one that lies here among the model's own."""
        panels, blocks, count, span = self.words.shape
        column, block, word, byte = dim.unflatten(offset, (panels * span, blocks, count, WORD_BYTES))
        return (self.words[column // span, block, word, column % span] >> 8 * byte).cast(DType.U8)

    def scale(self, offset: Dim) -> Expr:
        _, blocks, span = self.scales.shape
        column = offset // blocks
        return self.scales[column // span, offset % blocks, column % span]


def _in_panels(by_column: Tensor, span: int) -> Tensor:
    columns, *rest = by_column.shape
    none = (0,) * by_column.rank
    padded = by_column if columns % span == 0 else tensors.pad(by_column, none, (-columns % span, *none[1:]))
    panels = compute((padded.shape[0] // span, *rest, span), lambda i: padded[i[0] * span + i[-1], *i[1:-1]])
    return Tensor(panels.dtype, panels.shape, Alias(panels))  # As a view, it would sink into a lookup.


def _narrowest(numbers: Tensor, types: Sequence[DType]) -> Tensor:
    """In the first of the types that holds each of them exactly. Scales that were taken from half floats are such."""
    values = evaluate(numbers)
    with np.errstate(all="ignore"):
        exact = (each for each in types if np.array_equal(values.astype(each.numpy).astype(values.dtype), values))
        return numbers.cast(next(exact, DType.F32))


def multiplied(form: BlockProduct, panels: Panels, dot: str, target: Target) -> Tensor:
    *outer, depth = form.x.shape
    columns, blocks = form.scales.shape
    rows, fields, none = dim.product(outer), 8 // form.bits, (0,) * form.x.rank
    spare = blocks * form.block - depth
    x = form.x if spare == 0 else tensors.pad(form.x, none, (*none[1:], spare))
    outputs = (
        output(0, DType.I8, rows, blocks, fields, form.block // fields),
        output(1, DType.F32, rows, blocks),
        output(2, DType.I32, rows, blocks),
    )
    factor = -(2 ** (form.bits - 1)) if form.zeros is None else -1
    rounding = RoundBlocks(whole(x, (rows, blocks, form.block)), *outputs, factor, target.vector_bytes // WORD_BYTES)
    levels, steps, totals = results(outputs, rounding)
    words = whole(levels, (rows, blocks, fields, form.block // fields // WORD_BYTES), DType.I32)
    y = output(0, DType.F32, rows, columns)
    width = target.vector_bytes // WORD_BYTES
    product = MultiplyBlocks(
        words, steps, totals, panels.words, panels.scales, panels.zeros, y, dot, _register_tile(target)[0], width
    )
    return whole(results([y], product)[0], (*outer, columns))
