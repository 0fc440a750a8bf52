"""One stage as a loop nest, built once from its schedule:

    for each block of the reduction:          (depth)
      copy the packed operands of this block  (pack)
      for each register tile:                 (tile, in order)
        set the accumulators
        for each step of the reduction:       (unroll)
          prefetch, accumulate
        store the epilogue of the accumulators

Products, convolutions, pools and plain maps differ only in the expression that is evaluated over the tile.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Lane, Loaded
from tilewright.compiler.ir.expr import TRUE, Call, Check, Expr, Load, Reduce, as_expr, const
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.loops import Across, Assign, Buffer, Builder, Prefetch, Register, Store
from tilewright.compiler.ir.ops import PRODUCTS, identity
from tilewright.compiler.ir.term import replaced, walk
from tilewright.compiler.lower import sums
from tilewright.compiler.lower.packing import Packing, panel_offset, panel_shape
from tilewright.compiler.lower.points import Instances, Point
from tilewright.compiler.lower.prefetch import Panels, lines_at, next_rows
from tilewright.compiler.lower.tiling import Span, Tile, lanes, tiles
from tilewright.compiler.lower.windows import Update, by_input
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.schedule import StageSchedule

Tiles = Mapping[Axis, Tile]

# The vector axis, with no lane masked off. Packed constants are padded, so their loads need no mask in a tail.
_WHOLE_VECTOR = Axis("whole_vector", 2**62)


def _points(tiled: Tiles) -> list[Point]:
    every = itertools.product(*(tile.points for tile in tiled.values()))
    return [dict(zip(tiled, indices, strict=True)) for indices in every]


class Nest:
    """`serial` has the current tile's number for each outer loop within the task, outermost first."""

    def __init__(
        self, code: Builder, stage: Stage, plan: StageSchedule, spans: Mapping[Axis, Span], serial: Mapping[str, Dim]
    ) -> None:
        self.code, self.stage, self.plan, self.serial = code, stage, plan, serial
        self.spans = {**{axis: Span.whole(axis.extent) for axis in stage.reduce_axes}, **spans}
        by_name = {axis.name: axis for axis in stage.axes}
        self.order = [by_name[name] for name, _ in plan.tile]
        self.vector = next((axis for axis in self.spans if axis.name == plan.vector), None)
        steps = plan.unrolled({axis.name: dim.ceil_div(axis.extent, self._width(axis)) for axis in stage.reduce_axes})
        self.sizes = {by_name[name]: size for name, size in plan.tile}
        self.sizes |= {axis: steps[axis.name] * self._width(axis) for axis in stage.reduce_axes}
        self.instances = Instances()
        self.panels: list[Panels] = []
        self.starts: Expr = TRUE  # Whether the current block is the reduction's first,
        self.ends: Expr = TRUE  # and its last.

    def write(self) -> dict[Buffer, Packing]:
        """Add the loops to the code. Returns how the constants that it reads must be packed."""
        reduce = self.stage.reduce
        if reduce is None:
            for tiled in self._loops(self.order, {}):
                self._store([(self.stage.place, self.stage.value, point) for point in _points(tiled)])
            return {}
        outermost = reduce.axes[0]
        depth = self.plan.depth if sums.has_few_blocks(reduce, self.plan.depth) else 0
        blocks = dim.ceil_div(outermost.extent, depth) if depth else 1
        with self.code.loop(blocks, f"{outermost.name}_block") as block:
            if blocks != 1:
                self.spans[outermost] = Span.tile(outermost.extent, depth, block)
                self.starts, self.ends = as_expr(block).eq(0), as_expr(block).eq(blocks - 1)
            term = reduce.value
            for load in walk(reduce, Load):
                if load.source.sort_key in self.plan.pack:
                    term = replaced(term, load, self._packed(load))
            for tiled in self._loops(self.order, {}):
                self._reduce(reduce, term, tiled)
        return {panel.source: panel.packing for panel in self.panels}

    def write_probing(self, probe: Expr) -> Expr:
        """The same for a map, of whose value `probe` is a part. Returns whether that was NaN anywhere."""
        dtype, width = probe.dtype, self.plan.width
        total, part = self.code.declare("probes", dtype, width), self.code.declare("probe", dtype)
        value = replaced(self.stage.value, probe, part)
        self.code.assign(total, 0)
        for tiled in self._loops(self.order, {}):
            points = _points(tiled)
            parts = tuple(self.code.declare("probe", dtype, width) for _ in points)
            self.code.add(Assign(parts, tuple(self.instances.at(probe, point) for point in points)))
            self.code.assign(total, total + functools.reduce(operator.add, parts))
            self._store([(self.stage.place, value, {**p, part: own}) for p, own in zip(points, parts, strict=True)])
        overall = Across(dtype, "add", total)
        return overall.ne(overall)

    def _width(self, axis: Axis) -> int:
        return self.plan.width if axis is self.vector else 1

    def _loops(self, axes: Sequence[Axis], outer: Tiles, sizes: Mapping[Axis, int] | None = None) -> Iterator[Tiles]:
        """Open a loop for each axis, and yield inside each form of the innermost body."""
        if not axes:
            yield outer
            return
        axis, sizes = axes[0], sizes or self.sizes
        for tile in tiles(self.code, axis.name, self.spans[axis], sizes[axis], self._width(axis)):
            yield from self._loops(axes[1:], {**outer, axis: tile}, sizes)

    def _store(self, writes: Sequence[tuple[Load, Expr, Point]]) -> None:
        at = self.instances.at
        self.code.add(Store(tuple(at(p, point) for p, _, point in writes), tuple(at(v, p) for _, v, p in writes)))

    def _packed(self, load: Load) -> Expr:
        """The same element, read from panels. An operand that is not constant is copied into them here."""
        outer, reduced = access.axes_in(load, self.stage.axes), access.axes_in(load, self.stage.reduce_axes)
        axes, source = (*outer, *reduced), load.source
        vector, width = (axes.index(self.vector), self.plan.width) if self.vector in axes else (len(axes) - 1, 1)
        if isinstance(source, Buffer) and source.role == "constant":
            extents = tuple(dim.value_of(axis.extent) for axis in axes)
            strides = tuple(access.stride(load, axis) for axis in axes)
            packing = Packing(dim.value_of(load.offset), strides, extents, vector, width)
            self.panels.append(Panels(source, packing, tuple(outer), tuple(reduced)))
            unmasked = None if self._steers(load) else self.vector
            return source[self.panels[-1].offset({axis: _WHOLE_VECTOR if axis is unmasked else axis for axis in axes})]
        lengths = tuple(self.spans[axis].longest for axis in axes)
        size = dim.product(panel_shape(lengths, vector, width))
        offset = panel_offset(tuple(axis - self.spans[axis].start for axis in axes), lengths, vector, width)
        place = Load(load.dtype, Buffer(load.dtype, (size,), f"{source.sort_key}_packed", "scratch"), (offset,))
        with self.code.when(self._is_new({axis.name for axis in axes})):
            for tiled in self._loops(axes, {}, {axis: self.sizes[axis] if axis is self.vector else 1 for axis in axes}):
                self._store([(place, load, point) for point in _points(tiled)])
        return place

    def _is_new(self, moving: set[str]) -> Expr:
        """Whether an operand along these axes differs from the last outer tile's. If not, its copy is still there."""
        loops = list(self.serial.items())[::-1]
        still = itertools.takewhile(lambda loop: loop[0] not in moving or loop[1] == 0, loops)
        return as_expr(sum(number for _, number in still)).eq(0) if self.starts is TRUE else TRUE

    def _steers(self, load: Load) -> bool:
        """Whether it feeds an index or a check. Those take their mask from the one lane that they mention."""
        value = self.stage.value
        return load in walk((*walk(value, Loaded), *(check.ok for check in walk(value, Check))), Load)

    def _reduce(self, reduce: Reduce, term: Expr, tiled: Tiles) -> None:
        """The body of one register tile."""
        points = _points(self._for_registers(tiled))
        across = self.vector in reduce.axes
        copies = self.sizes[reduce.axes[-1]] // self.plan.width if across else 1
        totals = [[self.code.declare("acc", reduce.dtype, self.plan.width) for _ in points] for _ in range(copies)]
        places = tuple(self.instances.at(self.stage.place, point) for point in points)
        every = tuple(itertools.chain(*totals))
        fresh = Assign(every, (const(identity(reduce.op, reduce.dtype), reduce.dtype),) * len(every))
        self.code.add(fresh)
        if self.plan.fetch:
            self.code.branch(self.ends, [self._epilogue_lines(points)], [])

        for steps in self._steps(reduce, every):
            for load in walk(term, Load) if self.plan.fetch > 1 else ():
                self.code.add(next_rows(load, tiled, steps, self.spans, self.sizes))
            for panel in self.panels if self.plan.stream else ():
                self.code.add(panel.following({**tiled, **steps}, self.spans, self.sizes))
            updates: list[list[Update]] = []
            for step in _points(steps):
                copy = steps[reduce.axes[-1]].points.index(step[reduce.axes[-1]]) if across else 0
                pairs = zip(totals[copy], points, strict=True)
                updates.append([self._update(reduce.op, term, total, {**point, **step}) for total, point in pairs])
            rounds = updates if across else by_input(updates)
            for number, each in enumerate(rounds):
                for panel in self.panels if self.plan.prefetch and number < len(updates) else ():
                    self.code.add(panel.ahead({**tiled, **steps}, number, self.plan.prefetch))
                self.code.add(Assign(*zip(*each, strict=True)))

        if self.starts is not TRUE:
            earlier = (place.bitcast(reduce.dtype) for place in places)
            merged = tuple(Expr.call(reduce.op, *pair) for pair in zip(every, earlier, strict=True))
            self.code.branch(self.starts, [], [Assign(every, merged)])
        result = self.code.declare("total", reduce.dtype)
        epilogue = replaced(self.stage.value, reduce, result)
        results = [
            functools.reduce(functools.partial(Expr.call, reduce.op), parts) for parts in zip(*totals, strict=True)
        ]
        results = [Across(reduce.dtype, reduce.op, total) for total in results] if across else results
        with self.code.nested() as finish:
            self._store([(self.stage.place, epilogue, {**p, result: s}) for p, s in zip(points, results, strict=True)])
        self.code.branch(self.ends, finish, [Store(places, tuple(total.bitcast(places[0].dtype) for total in results))])

    def _steps(self, reduce: Reduce, accumulators: tuple[Register, ...]) -> Iterator[Tiles]:
        """Open the loops of the reduction. A long sum is carried into float64 after each run of steps."""
        cut = sums.cut(reduce, self.spans, self.sizes, self.vector)
        if cut is None:
            yield from self._loops(reduce.axes, {})
            return
        position = reduce.axes.index(cut.axis)
        whole = self.spans[cut.axis]
        with sums.carrying(self.code, accumulators, cut.is_needed) as carry:
            for outer in self._loops(reduce.axes[:position], {}):
                with self.code.loop(dim.ceil_div(whole.length, cut.length), "run") as run:
                    self.spans[cut.axis] = whole.part(cut.length, run)
                    yield from self._loops(reduce.axes[position:], outer)
                    carry()
        self.spans[cut.axis] = whole

    def _epilogue_lines(self, points: Sequence[Point]) -> Prefetch:
        inner = walk(self.stage.reduce, Load)
        loads = [load for load in walk(self.stage.value, Load) if load not in inner and access.role(load) == "input"]
        return lines_at([self.instances.at(load, point) for load in (*loads, self.stage.place) for point in points])

    def _for_registers(self, tiled: Tiles) -> Tiles:
        """A step holds one operand's values in registers while it passes over the other's. Hold the fewer."""
        rows = {axis: tile for axis, tile in tiled.items() if axis is not self.vector}
        if self.vector is None or self.vector not in tiled:
            return dict(sorted(rows.items(), key=lambda item: -len(item[1].points)))
        vectors = {self.vector: tiled[self.vector]}
        return rows | vectors if len(_points(vectors)) <= len(_points(rows)) else vectors | rows

    def _unmasked(self, point: Point) -> Point:
        if self.vector is None:
            return point
        index = point[self.vector]
        masked = next(variable for variable in index.variables if isinstance(variable, Lane))
        whole = lanes(masked.width)
        return {**point, _WHOLE_VECTOR: index if masked is whole else index - masked + whole}

    def _update(self, op: str, term: Expr, total: Register, point: Point) -> Update:
        value = self.instances.at(term, self._unmasked(point))
        if op == "add" and isinstance(value, Call) and value.op in PRODUCTS:
            update: Expr = Call(total.dtype, PRODUCTS[value.op], (*value.operands, total))
        else:
            update = Expr.call(op, total, value)
        if self.vector is not None and self.vector in self.stage.reduce_axes:
            (lane,) = walk(point[self.vector], Lane)
            update = (lanes(lane.width) < lane.extent).where(update, total)
        return total, update
