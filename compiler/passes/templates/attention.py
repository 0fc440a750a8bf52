"""Attention that reads just the rows of a cache that its queries see, once for all the heads that share them.

Many queries lie along the lanes, and pass over blocks of keys with a running softmax. With few, the lanes hold
features, and threads divide the keys: each chunk gives a part, and the parts are merged. Which of the two has any tasks
follows from the number of queries as the model runs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import CachedAttention, Sight
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, Source, as_expr, const
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.loops import Across, Builder, Prefetch, Register, Template
from tilewright.compiler.ir.term import Term, substitute, walk
from tilewright.compiler.lower.tiling import Span, Tile, lanes, tiles
from tilewright.compiler.passes.templates.operands import (
    as_loads,
    output,
    results,
    scratch,
    store,
    update,
    vectors,
    whole,
)
from tilewright.compiler.schedule.work import CACHE_LINE
from tilewright.compiler.target import Target

QUERY_VECTORS = 3
BLOCK_KEYS = 64  # Their scores stay in the L1 cache, beside the queries and the results.
CHUNK_KEYS = 128
MOST_HEADS = 6  # In one register tile.
AHEAD_KEYS = 8

ZERO: Expr = const(0, DType.F32)
FLOOR: Expr = const(float(np.finfo(np.float32).min), DType.F32)


class Operands(Term):
    """`queries` are by batch, head of the cache, head within its group, position and feature."""

    queries: Source
    keys: Source
    values: Source
    sight: Sight
    scale: float
    cap: float
    width: int
    registers: int

    def capped(self, score: Expr) -> Expr:
        return (score * (1 / self.cap)).tanh() * self.cap if self.cap > 0 else score


def _power(x: Expr) -> Expr:
    return Expr.call("normal_exp", x)


def _unseen(sinks: Source | None, head: Dims) -> tuple[Expr, Expr]:
    """The largest score and the sum of powers before the first key."""
    if sinks is None:
        return FLOOR, ZERO
    top = FLOOR.larger(sinks[head])
    return top, _power(sinks[head] - top)


def _inverse(total: Expr) -> Expr:
    return 1 / total.eq(0).where(1, total)


class AttendByTiles(Template):
    """A task has a tile of rows, each a head at a position. `y` is by batch, position, the two heads and feature."""

    of: Operands
    sinks: Source | None
    y: Source
    length: Dim  # Of the queries, or 0 where they are few.

    @property
    def tasks(self) -> Dim:
        return dim.product(self._grid)

    @property
    def _rows(self) -> int:
        return QUERY_VECTORS * self.of.width

    @property
    def _grid(self) -> Dims:
        batch, heads, group = self.of.queries.shape[:3]
        return batch, heads, dim.ceil_div(self.length * group, self._rows)

    @property
    def _vectors(self) -> list[Dim]:
        return [n * self.of.width + lanes(self.of.width) for n in range(QUERY_VECTORS)]

    @property
    def _unroll(self) -> int:
        return self.of.registers // (QUERY_VECTORS + 1)

    def _scratch(self, name: str, *outer: Dim, dtype: DType = DType.F32) -> Source:
        return scratch(name, dtype, *outer, self._rows)

    def write(self, code: Builder, task: Dim) -> None:
        sequence, head, turn = dim.unflatten(task, self._grid)
        _, _, group, length, features = self.of.queries.shape
        row = (self._grid[2] - 1 - turn) * self._rows  # The longest first, so that threads end together.
        count = dim.least(self._rows, length * group - row)
        self._gather(code, sequence, head, row, count)
        first = self.of.sight.first(sequence, row // group)
        seen = self.of.sight.stop(sequence, (row + count - 1) // group) - first
        with code.loop(dim.ceil_div(seen, BLOCK_KEYS), "block") as block:
            keys = Span(first + block * BLOCK_KEYS, dim.least(BLOCK_KEYS, seen - block * BLOCK_KEYS), BLOCK_KEYS, None)
            fades = self._weigh(code, self._score(code, (sequence, head), keys), keys.length)
            self._mix(code, (sequence, head), keys, fades)
        with code.loop(count, "row") as n:
            inverse = code.register(_inverse(self._scratch("totals")[n]), "inverse")
            with code.loop(features, "feature") as feature:
                place = self.y[sequence, (row + n) // group, head, (row + n) % group, feature]
                code.store(place, self._scratch("mixed", features)[feature, n] * inverse)

    def _gather(self, code: Builder, sequence: Dim, head: Dim, row: Dim, count: Dim) -> None:
        """Put each row in a lane. Spare lanes repeat the last."""
        _, _, group, _, features = self.of.queries.shape
        with code.loop(self._rows, "row") as n:
            position, member = dim.unflatten(row + dim.least(n, count - 1), (self.length, group))
            for name, limit in (("firsts", self.of.sight.first), ("stops", self.of.sight.stop)):
                code.store(self._scratch(name, dtype=DType.I32)[n], limit(sequence, position))
            store(code, [self._scratch("tops")[n], self._scratch("totals")[n]], _unseen(self.sinks, (head, member)))
            with code.loop(features, "feature") as feature:
                query = self.of.queries[sequence, head, member, position, feature]
                code.store(self._scratch("queries", features)[feature, n], query * self.of.scale)
        with code.loop(features, "feature") as feature:
            store(code, [self._scratch("mixed", features)[feature, n] for n in self._vectors], [ZERO] * QUERY_VECTORS)

    def _score(self, code: Builder, head: Dims, keys: Span) -> list[Register]:
        """Gives the largest scores so far."""
        features = self.of.keys.shape[3]
        queries, scores = self._scratch("queries", features), self._scratch("scores", BLOCK_KEYS)
        firsts, stops = (self._scratch(name, dtype=DType.I32) for name in ("firsts", "stops"))
        tops = vectors(code, "top", [self._scratch("tops")[n] for n in self._vectors], self.of.width)
        for tile in tiles(code, "key", keys, self._unroll):
            points = list(itertools.product(tile.points, self._vectors))
            sums = vectors(code, "score", [ZERO] * len(points), self.of.width)
            with code.loop(features, "feature") as feature:
                pairs = [(self.of.keys[*head, key, feature].cast(DType.F32), queries[feature, n]) for key, n in points]
                update(code, sums, [k.fma(q, total) for (k, q), total in zip(pairs, sums, strict=True)])
            for (key, n), total, top in zip(points, sums, itertools.cycle(tops)):
                is_seen = stops[n] > key if self.of.sight.left < 0 else (stops[n] > key) & (firsts[n] <= key)
                code.assign(total, is_seen.where(self.of.capped(total), -math.inf))
                code.assign(top, top.larger(total))
                code.store(scores[key - keys.start, n], total)
        return tops

    def _weigh(self, code: Builder, tops: list[Register], count: Dim) -> Source:
        """Turn the scores into powers. Gives the factors by which what was summed before them fades."""
        scores, fades = self._scratch("scores", BLOCK_KEYS), self._scratch("fades")
        before, kept = ([self._scratch(name)[n] for n in self._vectors] for name in ("tops", "totals"))
        store(code, [fades[n] for n in self._vectors], [_power(a - b) for a, b in zip(before, tops, strict=True)])
        store(code, before, tops)
        totals = vectors(code, "total", [a * fades[n] for a, n in zip(kept, self._vectors, strict=True)], self.of.width)
        with code.loop(count, "key") as key:
            places = [scores[key, n] for n in self._vectors]
            powers = vectors(code, "power", [_power(a - b) for a, b in zip(places, tops, strict=True)], self.of.width)
            store(code, places, powers)
            update(code, totals, [a + b for a, b in zip(totals, powers, strict=True)])
        store(code, kept, totals)
        return fades

    def _mix(self, code: Builder, head: Dims, keys: Span, fades: Source) -> None:
        features = self.of.values.shape[3]
        powers, mixed = self._scratch("scores", BLOCK_KEYS), self._scratch("mixed", features)
        for tile in tiles(code, "feature", Span.whole(features), self._unroll):
            points = list(itertools.product(tile.points, self._vectors))
            sums = vectors(code, "mixed", [mixed[feature, n] * fades[n] for feature, n in points], self.of.width)
            with code.loop(keys.length, "key") as key:
                row = (*head, keys.start + key)
                pairs = [(self.of.values[*row, feature].cast(DType.F32), powers[key, n]) for feature, n in points]
                update(code, sums, [v.fma(p, total) for (v, p), total in zip(pairs, sums, strict=True)])
            store(code, [mixed[point] for point in points], sums)


class AttendToChunk(Template):
    """`parts` are by batch, position, head of the cache, chunk, head and feature.

    After the features come the largest score and the sum of powers. Chunks count from a query's first key.
    """

    of: Operands
    parts: Source

    @property
    def tasks(self) -> Dim:
        return dim.product(self.parts.shape[:4])

    @property
    def _scores(self) -> Source:
        return scratch("scores", DType.F32, self.parts.shape[4], CHUNK_KEYS)

    def _heads(self, code: Builder) -> Iterator[Tile]:
        group = dim.value_of(self.parts.shape[4])
        return tiles(code, "head", Span.whole(group), math.ceil(group / math.ceil(group / MOST_HEADS)))

    def write(self, code: Builder, task: Dim) -> None:
        part = sequence, position, _, chunk = dim.unflatten(task, self.parts.shape[:4])
        first = self.of.sight.first(sequence, position) + chunk * CHUNK_KEYS
        count = dim.least(CHUNK_KEYS, self.of.sight.stop(sequence, position) - first)
        with code.when(as_expr(count) > 0):
            keys = Span(first, count, CHUNK_KEYS, None)
            self._score(code, part, keys)
            with code.loop(self.parts.shape[4], "head") as member:
                self._weigh(code, part, member, count)
            self._mix(code, part, keys)

    def _score(self, code: Builder, part: Dims, keys: Span) -> None:
        sequence, position, head, _ = part
        features, width = dim.value_of(self.of.keys.shape[3]), self.of.width
        with code.loop(keys.length, "key") as key:
            row = keys.start + key
            lines = range(0, features, CACHE_LINE // self.of.keys.dtype.size)
            code.add(Prefetch(as_loads([self.of.keys[sequence, head, row + AHEAD_KEYS, n] for n in lines]), 1))
            code.add(Prefetch(as_loads([self.of.values[sequence, head, row, n] for n in lines]), 2))
            for heads in self._heads(code):
                sums = vectors(code, "score", [ZERO] * len(heads.points), width)
                for start in range(0, features, width):
                    feature = start + lanes(width, min(width, features - start))
                    k = self.of.keys[sequence, head, row, feature].cast(DType.F32)
                    queries = [self.of.queries[sequence, head, member, position, feature] for member in heads.points]
                    update(code, sums, [k.fma(q, total) for q, total in zip(queries, sums, strict=True)])
                scores = [Across(DType.F32, "add", total) for total in sums]
                store(code, [self._scores[member, key] for member in heads.points], scores)

    def _weigh(self, code: Builder, part: Dims, member: Dim, count: Dim) -> None:
        features, width = self.of.keys.shape[3], self.of.width
        tops, totals = vectors(code, "running", [FLOOR, ZERO], width)
        with code.loop(dim.ceil_div(count, width), "keys") as number:
            place = self._scores[member, number * width + lanes(width)]
            is_seen = as_expr(lanes(width), DType.I32) < count - number * width
            code.store(place, is_seen.where(self.of.capped(place * self.of.scale), -math.inf))
            code.assign(tops, Expr.call("larger", tops, place))
        top = code.register(Across(DType.F32, "larger", tops), "top")
        with code.loop(dim.ceil_div(count, width), "keys") as number:
            place = self._scores[member, number * width + lanes(width)]
            code.store(place, _power(place - top))
            code.assign(totals, place + totals)
        code.store(self.parts[*part, member, features], top)
        code.store(self.parts[*part, member, features + 1], Across(DType.F32, "add", totals))

    def _mix(self, code: Builder, part: Dims, keys: Span) -> None:
        sequence, _, head, _ = part
        width, span = self.of.width, Span.whole(self.of.values.shape[3])
        for heads in self._heads(code):
            for tile in tiles(code, "feature", span, self.of.registers // (MOST_HEADS + 2) * width, width):
                points = list(itertools.product(heads.points, tile.points))
                sums = vectors(code, "mixed", [ZERO] * len(points), width)
                with code.loop(keys.length, "key") as key:
                    row = (sequence, head, keys.start + key)
                    pairs = [(self.of.values[*row, n].cast(DType.F32), self._scores[m, key]) for m, n in points]
                    update(code, sums, [v.fma(p, total) for (v, p), total in zip(pairs, sums, strict=True)])
                store(code, [self.parts[*part, *point] for point in points], sums)


class MergeChunks(Template):
    parts: Source
    sight: Sight
    sinks: Source | None
    y: Source
    width: int

    @property
    def tasks(self) -> Dim:
        return dim.product(self.parts.shape[:2])

    def write(self, code: Builder, task: Dim) -> None:
        query = dim.unflatten(task, self.parts.shape[:2])
        heads, chunks, group = self.parts.shape[2:5]
        count = dim.least(chunks, dim.ceil_div(self.sight.stop(*query) - self.sight.first(*query), CHUNK_KEYS))
        with code.loop(heads, "head") as head, code.loop(group, "head") as member:
            self._merge(code, query, (head, member), count)

    def _merge(self, code: Builder, query: Dims, head: Dims, count: Dim) -> None:
        features = self.y.shape[4]
        weights = scratch("weights", DType.F32, self.parts.shape[3])
        first_top, first_total = _unseen(self.sinks, head)

        def part(chunk: Dim, feature: Dim) -> Expr:
            return self.parts[*query, head[0], chunk, head[1], feature]

        top = code.register(first_top, "top")
        with code.loop(count, "chunk") as chunk:
            code.assign(top, Expr.call("larger", top, part(chunk, features)))
        total = code.register(ZERO if self.sinks is None else first_total * _power(first_top - top), "total")
        with code.loop(count, "chunk") as chunk:
            code.store(weights[chunk], _power(part(chunk, features) - top))
            code.assign(total, weights[chunk].fma(part(chunk, features + 1), total))
        for tile in tiles(code, "feature", Span.whole(features), 4 * self.width, self.width):
            sums = vectors(code, "mixed", [ZERO] * len(tile.points), self.width)
            with code.loop(count, "chunk") as chunk:
                update(
                    code, sums, [part(chunk, n).fma(weights[chunk], s) for n, s in zip(tile.points, sums, strict=True)]
                )
            store(code, [self.y[*query, *head, n] for n in tile.points], [each * _inverse(total) for each in sums])


def attended(form: CachedAttention, target: Target) -> Tensor:
    batch, all_heads, length, features = form.queries.shape
    heads, width = form.keys.shape[1], target.vector_bytes // 4
    group = dim.value_of(all_heads // heads)
    sight = substitute(form.sight, {limit: whole(limit, (batch,)) for limit in walk(form.sight, Tensor)})
    queries = whole(form.queries, (batch, heads, group, length, features))
    keys, values = whole(form.keys), whole(form.values)
    operands = Operands(queries, keys, values, sight, form.scale, form.cap, width, target.vector_registers)
    sinks = None if form.sinks is None else whole(form.sinks, (heads, group))

    most = max(width // group, 1)  # Few queries fill one vector at most.
    few = length * dim.clamp(most + 1 - length, 0, 1)
    chunks = dim.ceil_div(
        dim.least(sight.reach, sight.left + 1) if sight.left >= 0 and sight.is_causal else sight.reach, CHUNK_KEYS
    )
    y = output(0, DType.F32, batch, length, heads, group, features)
    templates: list[Template] = [] if few == length else [AttendByTiles(operands, sinks, y, length - few)]
    if few != 0:
        parts = output(0, DType.F32, batch, few, heads, chunks, group, features + width)
        templates.insert(0, MergeChunks(results([parts], AttendToChunk(operands, parts))[0], sight, sinks, y, width))
    return whole(results([y], *templates)[0], (batch, length, all_heads * features))
