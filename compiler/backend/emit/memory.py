"""Loads and stores. The step from lane to lane picks the instruction: none, one element, a few, or anything."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tilewright.compiler.backend.emit.indices import Indices, lane_of
from tilewright.compiler.backend.emit.writer import Operand, Writer, literal, stored_type, vector
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Lane
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Load, Source
from tilewright.compiler.ir.term import substitute, walk
from tilewright.compiler.target import SHUFFLED_STRIDE


def _split(offset: Dim) -> tuple[Dim, int]:
    """The varying part and the constant one, which becomes the instruction's displacement."""
    monomial, constant = dim.terms(offset)[-1]
    return (offset, 0) if monomial else (offset - constant, constant)


def _columns(accesses: Iterable[Load]) -> dict[tuple[Source, Dim, Lane, Dim], dict[int, Load]]:
    """Whole strided vectors, by all that they have in common, and then by the constant part of their offsets."""
    columns: dict[tuple[Source, Dim, Lane, Dim], dict[int, Load]] = defaultdict(dict)
    for access in accesses:
        lane = lane_of(access.offset)
        if lane is not None and lane.extent == lane.width and access.dtype is not DType.BOOL:
            stride = dim.coefficient(access.offset, lane)
            if stride is not None and stride != 1:
                varying, constant = _split(access.offset - stride * lane)
                columns[access.source, varying, lane, stride][constant] = access
    return columns


def _runs(places: Sequence[Load]) -> Iterator[list[Load]]:
    """A few columns at a time that lie side by side."""
    for waiting in _columns(places).values():
        while waiting:
            first = min(waiting)
            neighbours = itertools.takewhile(waiting.__contains__, range(first, first + SHUFFLED_STRIDE))
            if len(run := [waiting.pop(constant) for constant in list(neighbours)]) > 1:
                yield run


class Memory:
    def __init__(self, out: Writer, indices: Indices) -> None:
        self.out, self.indices = out, indices
        self.bases: dict[Source, Operand] = {}

    def pointer(self, source: Source, offset: Dim) -> Operand:
        element = stored_type(source.dtype)
        varying, constant = _split(offset)

        def stream() -> Operand:
            # Frozen, it is one address to LLVM's strength reduction, which is quadratic in the addresses that it sees.
            address = self.out.address(self.bases[source], element, self.indices(varying))
            return self.out.value(f"freeze {address}", "ptr", address.width)

        base = self.indices.once((source, varying), varying, stream)
        return self.out.address(base, element, literal(constant, "i64", base.width)) if constant else base

    def load(self, load: Load) -> Operand:
        value = self._load(load)
        return self.out.binary("icmp ne", value, 0) if load.dtype is DType.BOOL else value

    def _load(self, load: Load) -> Operand:
        lane = lane_of(load.offset)
        if lane is None:
            return self._whole(load.source, load.offset, 1)
        stride = dim.coefficient(load.offset, lane)
        if stride == 1 and lane.extent == lane.width:
            return self._whole(load.source, load.offset - lane, lane.width)
        if isinstance(stride, int) and isinstance(lane.extent, int):
            is_reversed = stride == -1 and lane.extent == lane.width
            if is_reversed or 1 < stride <= SHUFFLED_STRIDE:
                return self._shuffled(load, lane, stride, lane.extent)
        zeros = Operand("zeroinitializer", stored_type(load.dtype), lane.width)
        where = self._lanes(load, lane, stride)
        name = f"llvm.masked.{'load' if stride == 1 else 'gather'}.{zeros.suffix}.{where.suffix}"
        return self.out.call(name, zeros, where, literal(load.dtype.size, "i32"), self.indices.mask(lane), zeros)

    def _shuffled(self, load: Load, lane: Lane, stride: int, active: int) -> Operand:
        """Whole vectors cover the span, and the last overlaps the one before: nothing beyond the span is read."""
        lowest, span = min(0, stride * (active - 1)), abs(stride) * (active - 1) + 1
        first, width = load.offset - stride * lane + lowest, min(lane.width, 1 << span.bit_length() - 1)
        if width == 1:
            return self.out.widen(self._whole(load.source, first, 1), lane.width)
        starts = [min(start, span - width) for start in range(0, span, width)]
        parts = self._joined([self._whole(load.source, first + start, width) for start in starts])
        cells = (stride * min(n, active - 1) - lowest for n in range(lane.width))
        return self.out.shuffle(parts, None, [n // width * width + n - starts[n // width] for n in cells])

    def _joined(self, parts: list[Operand]) -> Operand:
        """Vectors of one width, end to end, and then anything up to a power of two."""
        while len(parts) > 1:
            pairs = itertools.zip_longest(parts[::2], parts[1::2])
            parts = [self.out.shuffle(a, b, range(2 * a.width)) for a, b in pairs]
        return parts[0]

    def _whole(self, source: Source, offset: Dim, width: int) -> Operand:
        like = Operand("", stored_type(source.dtype), width)
        instruction = f"load {like.type}, {self.pointer(source, offset)}, align {source.dtype.size}"
        return self.out.value(instruction, like.scalar, width)

    def _lanes(self, place: Load, lane: Lane, stride: Dim | None) -> Operand:
        """The address of a contiguous vector, else the address of each lane."""
        if stride == 1:
            return self.pointer(place.source, place.offset - lane)
        if isinstance(stride, int) and abs(stride) * lane.width < 2**31:
            steps = vector((n * stride for n in range(lane.width)), "i32")
            first = self.pointer(place.source, place.offset - stride * lane)
            return self.out.address(first, stored_type(place.dtype), steps)
        return self.pointer(place.source, place.offset)

    def transposed(self, loads: Iterable[Load]) -> dict[Load, Operand]:
        """Strided vectors that start at neighbouring elements: loaded by rows, and transposed in registers."""
        found: dict[Load, Operand] = {}
        for (source, varying, lane, stride), waiting in _columns(loads).items():
            while waiting and not (isinstance(stride, int) and 1 < stride <= SHUFFLED_STRIDE):
                first, count = min(waiting), 1
                while count < lane.width and all(first + n in waiting for n in range(2 * count)):
                    count *= 2
                block = [waiting.pop(first + n) for n in range(count)]
                if count > 1:
                    rows = [self._whole(source, varying + first + n * stride, count) for n in range(lane.width)]
                    found.update(zip(block, self._transpose(rows), strict=True))
        return found

    def _transpose(self, rows: list[Operand]) -> list[Operand]:
        """Join rows into full vectors. Each round of taking even, then odd elements sorts one bit of the column."""
        width = len(rows)
        while rows[0].width < width:
            rows = [self.out.shuffle(a, b, range(2 * a.width)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
        for _ in range(len(rows).bit_length() - 1):
            pairs = list(zip(rows[::2], rows[1::2], strict=True))
            rows = [self.out.shuffle(a, b, range(parity, 2 * width, 2)) for parity in (0, 1) for a, b in pairs]
        return rows

    def store_all(self, places: Sequence[Load], values: Iterable[Operand]) -> None:
        """Strided vectors that start at neighbouring elements wait for each other, and are interleaved in registers."""
        runs = {place: run for run in _runs(places) for place in run}
        waiting: dict[Load, Operand] = {}
        for place, value in zip(places, values, strict=True):
            waiting[place] = value
            if place not in runs:
                self.store(place, value)
            elif all(other in waiting for other in runs[place]):
                self._interleave(runs[place][0], [waiting[other] for other in runs[place]])

    def _interleave(self, first: Load, columns: list[Operand]) -> None:
        (lane,), count = walk(first.offset, Lane), len(columns)
        joined = self._joined([self.out.widen(column, lane.width) for column in columns])
        rows = self.out.shuffle(joined, None, [c * lane.width + n for n in range(lane.width) for c in range(count)])
        is_dense = dim.coefficient(first.offset, lane) == count
        for n in range(1 if is_dense else lane.width):
            where = self.pointer(first.source, substitute(first.offset, {lane: n}))
            row = rows if is_dense else self.out.lanes(rows, n * count, count)
            self.out.do(f"store {row}, {where}, align {first.dtype.size}")

    def store(self, place: Load, value: Operand) -> None:
        if place.dtype is DType.BOOL:
            value = self.out.convert("zext", value, "i8")
        lane = lane_of(place.offset)
        if lane is None:
            self.out.do(f"store {value}, {self.pointer(place.source, place.offset)}, align {place.dtype.size}")
            return
        value, stride = self.out.widen(value, lane.width), dim.coefficient(place.offset, lane)
        if lane.extent == 1:  # LLVM 22 makes a narrowing store of one masked lane write the wide element.
            first = self.pointer(place.source, substitute(place.offset, {lane: 0}))
            self.out.do(f"store {self.out.lanes(value, 0, 1)}, {first}, align {place.dtype.size}")
            return
        where = self._lanes(place, lane, stride)
        if stride == 1 and lane.extent == lane.width:
            self.out.do(f"store {value}, {where}, align {place.dtype.size}")
        else:
            name = f"llvm.masked.{'store' if stride == 1 else 'scatter'}.{value.suffix}.{where.suffix}"
            self.out.call(name, None, value, where, literal(place.dtype.size, "i32"), self.indices.mask(lane))

    def prefetch(self, place: Load, level: int) -> None:
        read, locality, data = (literal(n, "i32") for n in (0, 4 - level, 1))
        self.out.call("llvm.prefetch.p0", None, self.pointer(place.source, place.offset), read, locality, data)
