"""Weights that stay narrow in memory, and become float32 in registers."""

from __future__ import annotations

import functools
import math
import operator

from tilewright.compiler.ir.dim import Axis, Quotient
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Const, Expr, Reduce, as_expr
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor
from tilewright.compiler.ir.term import replaced, substitute, transform, variables, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.lanes import lane_axis, lane_products
from tilewright.compiler.passes.patterns import (
    Contraction,
    is_constant,
    is_view,
    loaded,
    over,
    points,
    real_axes,
    with_body,
)
from tilewright.compiler.passes.quantized import Quantized, spelled_out
from tilewright.compiler.passes.rewriting import Context, rule

NIBBLE_BITS = 4
NIBBLES = 8  # In a lane.
MOST_PACKED_ROWS = 8  # With more rows, arithmetic is the limit and not memory, and expanding adds to the arithmetic.
FEWEST_ROUNDED_STEPS = 32  # Shorter sums have so few weights that rounding them saves nothing.
FEWEST_DOT_ROWS, FEWEST_DOT_COLUMNS = 4, 16  # With fewer, rounding the data costs more than the dot product saves.


def _float_product(tensor: Tensor) -> Contraction | None:
    product = Contraction.within(tensor.body)
    if product is None or not product.is_plain or product.reduce.dtype is not DType.F32:
        return None
    return product if is_constant(product.weight) else None


def _reuse(tensor: Tensor, product: Contraction) -> tuple[int, int]:
    """How often each weight is read, and how often each element of the data: the rows and the columns."""
    axes = real_axes(tensor.axes)
    rows, columns = (points(a for a in axes if a not in load.variables) for load in (product.weight, product.data))
    return rows, columns


@rule(Fidelity.EXACT)
def keep_weights_packed(tensor: Tensor, context: Context) -> Tensor | None:
    """contract(x, W), for W = (levels - zero) * scale  ->  the same, with W worked out at each step."""
    product = _float_product(tensor)
    weight = None if product is None else Quantized.of(product.weight)
    if tensor.body is None or product is None or weight is None:
        return None
    axis = max(product.reduce.axes, key=lambda axis: points([axis]))
    length = _block_length(weight, axis)
    if length < min(NIBBLES, points([axis])) or axis not in weight.levels.variables:
        return None
    by_nibbles = weight.high - weight.low < 2**NIBBLE_BITS and length % NIBBLES == 0
    rows, columns = _reuse(tensor, product)
    kind, sizes = f"{NIBBLE_BITS if by_nibbles else 8}-bit weights", f"{rows} {points(product.reduce.axes)}->{columns}"
    options = {"expanded": Fidelity.EXACT, "packed": Fidelity.KEEPS_EXACT}
    if context.choose(kind, sizes, options, "packed" if rows <= MOST_PACKED_ROWS else "expanded") != "packed":
        return None
    total = _expanding_sum(product, weight, real_axes(tensor.axes), axis, (length, NIBBLES if by_nibbles else 1))
    return with_body(tensor, replaced(tensor.body, product.reduce, total))


def _block_length(weight: Quantized, axis: Axis) -> int:
    """How many steps along the axis share their scale and zero point."""
    shared = spelled_out(weight.zero), spelled_out(weight.scale)
    blocks = {q: q.divisor for q in walk(shared, Quotient) if q.dividend is axis and isinstance(q.divisor, int)}
    without = transform(shared, lambda term: Axis("block", axis.extent) if term in blocks else None)
    return 1 if axis in variables(without) else math.gcd(points([axis]), *blocks.values())


def _expanding_sum(
    product: Contraction, weight: Quantized, axes: list[Axis], axis: Axis, sizes: tuple[int, int]
) -> Expr:
    """`axis` splits into blocks, the words of a block and the levels in a word. `sizes` count the steps in each."""
    length, count = sizes
    extents = {"block": points([axis]) // length, "word": length // count, "field": count}
    block, word, field = parts = [0 if n == 1 else Axis(f"{axis.name}{name}", n) for name, n in extents.items()]
    reduced = (*(other for other in product.reduce.axes if other is not axis), *real_axes(tuple(parts)))
    first = block * length + word * count

    def stored(element: Expr) -> Expr:
        return element if isinstance(element, Const) else over([*axes, *reduced], element)

    zero, scale = substitute((spelled_out(weight.zero).cast(DType.F32), weight.scale), {axis: block * length})
    if count == 1:
        level = stored(substitute(weight.levels, {axis: first}).cast(DType.I8 if weight.low < 0 else DType.U8))
    else:
        unsigned = over([*axes, *product.reduce.axes], weight.levels.cast(DType.I32) - weight.low)
        fields = (substitute(unsigned, {axis: first + n}) << n * NIBBLE_BITS for n in range(count))
        words = stored(functools.reduce(operator.or_, fields))
        level, zero = (words >> as_expr(field * NIBBLE_BITS, DType.I32)) & 2**NIBBLE_BITS - 1, zero - weight.low
    x, level = substitute(product.data, {axis: first + field}), level.cast(DType.F32)
    if scale.variables.isdisjoint(reduced):
        return Reduce(DType.F32, "add", reduced, x * (level - stored(zero))) * stored(scale)
    offset = stored(scale) * -zero if isinstance(zero, Const) else stored(-zero * scale)
    return Reduce(DType.F32, "add", reduced, x * level.fma(stored(scale), offset))


@rule(Fidelity.EXACT)
def round_to_bfloat16(tensor: Tensor, context: Context) -> Tensor | None:
    """With `precision="bf16"`, a choice. The default is bfloat16 only where that is faster."""
    product = _float_product(tensor) if context.config.numerics.precision == "bf16" else None
    if product is None or points(product.reduce.axes) < FEWEST_ROUNDED_STEPS:
        return None
    rows, columns = _reuse(tensor, product)
    # Intel's vdpbf16ps multiplies fewer numbers in a cycle than its FMA units do.
    is_faster = rows <= MOST_PACKED_ROWS or (_takes_dot(tensor, product, context) and context.target.vendor != "intel")
    options = {"float32": Fidelity.EXACT, "bfloat16": Fidelity.LOSSY}
    sizes = f"{rows} {points(product.reduce.axes)}->{columns}"
    chosen = context.choose("precision of", sizes, options, "bfloat16" if is_faster else "float32")
    return in_bfloat16(tensor, context) if chosen == "bfloat16" else None


def _takes_dot(tensor: Tensor, product: Contraction, context: Context) -> bool:
    rows, columns = _reuse(tensor, product)
    has_dot = any(f.data is DType.BF16 and lane_axis(product, f.count) for f in lane_products(context.target).values())
    return has_dot and rows >= FEWEST_DOT_ROWS and columns >= FEWEST_DOT_COLUMNS


def in_bfloat16(tensor: Tensor, context: Context) -> Tensor:
    """contract(x, W)  ->  contract(x, bf16(W)). x is rounded too where an instruction needs that."""
    product = _float_product(tensor)
    assert product is not None and tensor.body is not None
    x: Expr = product.data
    if _takes_dot(tensor, product, context):
        x = _rounded(loaded(product.data), context)[product.data.indices].cast(DType.F32)
    w = loaded(product.weight).cast(DType.BF16)[product.weight.indices].cast(DType.F32)
    total = Reduce(DType.F32, "add", product.reduce.axes, x * w)
    return with_body(tensor, replaced(tensor.body, product.reduce, total))


def _rounded(source: Tensor, context: Context) -> Tensor:
    """Its producer rounds it, unless another reader needs it as it is."""
    is_private = context.readers[source] == 1
    if isinstance(source.primitive, Assemble) and is_private:
        pieces = tuple(Piece(_rounded(piece.tensor, context), piece.place) for piece in source.primitive.pieces)
        return Tensor(DType.BF16, source.shape, Assemble(pieces))
    element = source.body if source.body is not None and (is_private or is_view(source)) else source[source.axes]
    return with_body(source, element.cast(DType.BF16))
