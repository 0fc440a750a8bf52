"""Long float32 sums. One accumulator drifts, and stalls at 2**24 times a term, so runs of steps add up in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, Load, Reduce, as_expr, const
from tilewright.compiler.ir.loops import Assign, Buffer, Builder, Register, Store
from tilewright.compiler.ir.ops import PRODUCTS
from tilewright.compiler.lower.tiling import Span, lanes

# Terms in one accumulator. A product has dozens of accumulators to carry, and is seldom longer than a layer is wide.
RUN, PRODUCT_RUN = 256, 1024
LONGEST_PLAIN_PRODUCT = 8192
MOST_BLOCKS = 1024  # Of `depth`, whose partial results are float32.


@dataclass(frozen=True)
class Cut:
    """A run is `length` along `axis`, and all of the axes inside it. There are several only if `is_needed`."""

    axis: Axis
    length: int
    is_needed: Expr


def _drifts(reduce: Reduce) -> bool:
    return reduce.op == "add" and reduce.dtype is DType.F32


def has_few_blocks(reduce: Reduce, depth: int) -> bool:
    return not _drifts(reduce) or dim.provably_at_most(reduce.axes[0].extent, MOST_BLOCKS * depth)


def cut(reduce: Reduce, spans: Mapping[Axis, Span], sizes: Mapping[Axis, int], vector: Axis | None) -> Cut | None:
    """`sizes` are what one iteration covers. Along the lanes, each of those has an accumulator of its own."""
    if not _drifts(reduce):
        return None
    is_product = isinstance(reduce.value, Call) and reduce.value.op in PRODUCTS
    run = PRODUCT_RUN if is_product else RUN
    spread = sizes[vector] if vector is not None and vector in reduce.axes else 1
    terms: Dim = dim.product(spans[axis].longest for axis in reduce.axes)
    if dim.provably_at_most(terms, spread * (LONGEST_PLAIN_PRODUCT if is_product else run)):
        return None
    room = run * spread
    for axis in reversed(reduce.axes):
        extent = spans[axis].longest
        if not isinstance(extent, int) or extent > room or axis is reduce.axes[0]:
            return Cut(axis, max(room // sizes[axis], 1) * sizes[axis], as_expr(terms) > run * spread)
        room //= extent
    return None


@contextmanager
def carrying(code: Builder, accumulators: Sequence[Register], is_needed: Expr) -> Iterator[Callable[[], None]]:
    """Gives what empties the accumulators into memory. At the end, they hold all of it."""
    registers = tuple(accumulators)
    width = registers[0].width
    buffer = Buffer(DType.F64, (len(registers) * width,), f"carried{len(registers)}x{width}", "scratch")
    lane = lanes(width) if width > 1 else 0
    places: tuple[Load, ...] = tuple(Load(DType.F64, buffer, (n * width + lane,)) for n in range(len(registers)))
    carried = tuple(
        Expr.call("add", place, register.cast(DType.F64)) for place, register in zip(places, registers, strict=True)
    )
    emptied = Assign(registers, (const(0, DType.F32),) * len(registers))
    code.branch(is_needed, [Store(places, (const(0, DType.F64),) * len(places))], [])
    yield lambda: code.branch(is_needed, [Store(places, carried), emptied], [])
    code.branch(is_needed, [Assign(registers, tuple(place.cast(DType.F32) for place in places))], [])
