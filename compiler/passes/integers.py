"""Products of small integers, with two or four of them in each 32-bit lane. The sums stay exact."""

from __future__ import annotations

import math

import numpy as np

from tilewright.compiler.ir.dim import Axis, Bounds
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Call, Const, Expr, Load, Reduce, const
from tilewright.compiler.ir.graph import Alias, Assemble, Tensor, compute
from tilewright.compiler.ir.term import replaced, substitute, variables
from tilewright.compiler.passes.patterns import Contraction, is_constant, over, real_axes, reduce_in
from tilewright.compiler.passes.rewriting import Context, binding, loaded, with_body

# x86 adds two products of bytes in 16 bits, and saturates there: 255 * (|a| + |b|) must stay below 2^15.
LARGEST_WEIGHT_PAIR = 128


def pack_integer_products(tensor: Tensor, context: Context) -> Tensor | None:
    """sum(x[k] * W[k])  ->  sum(quad_product(x[4k:4k+4], W[4k:4k+4])), or the same with pairs."""
    product = Contraction.within(tensor.body)
    if tensor.body is None or product is None or context.target.architecture != "x86_64":
        return None
    if not product.is_plain or product.reduce.dtype is not DType.I32 or not is_constant(product.weight):
        return None
    last = product.data.indices[-1]
    if not isinstance(last, Axis) or last not in product.reduce.axes or last not in product.weight.variables:
        return None
    if last.extent != product.data.source.shape[-1] or last in variables(product.data.indices[:-1]):
        return None
    axes = [*real_axes(tensor.axes), *(axis for axis in product.reduce.axes if axis is not last), last]
    weight = over(axes, product.weight)
    assert isinstance(weight, Load)
    packed = _by_quads(product, weight, real_axes(tensor.axes))
    packed = _by_pairs(product, weight) if packed is None else packed
    return None if packed is None else with_body(tensor, replaced(tensor.body, product.reduce, packed))


def _by_pairs(product: Contraction, weight: Load) -> Expr | None:
    small = all(max(map(abs, _bounds(load))) < 2**15 for load in (product.data, weight))
    if not small or weight.source.shape[-1] % 2 != 0:
        return None
    source = loaded(product.data)
    value = source.body if source.body is not None and reduce_in(source.body) is None else source[source.axes]
    return _lanes("pair_product", product, value.cast(DType.I16), loaded(weight).cast(DType.I16), weight)


def _by_quads(product: Contraction, weight: Load, axes: list[Axis]) -> Expr | None:
    """sum((x - zero) * W)  ->  sum(x * W) - zero * sum(W), for bytes x and weights that cannot saturate."""
    source = loaded(product.data)
    match source.body:
        case Call(op="sub", operands=(Call(op="cast", operands=(levels,)), zero)) if reduce_in(source.body) is None:
            zero = substitute(zero, binding(source, product.data.indices))
        case Call(op="cast", operands=(levels,)) if reduce_in(source.body) is None:
            zero = const(0, DType.I32)
        case _:
            return None
    if levels.dtype not in (DType.U8, DType.I8) or weight.source.shape[-1] % 4 != 0:
        return None
    if not zero.variables.isdisjoint(product.reduce.axes):
        return None
    magnitudes = np.abs(evaluate(loaded(weight)).astype(np.int64)).reshape(-1, 2)
    if magnitudes.max() > DType.I8.highest or (magnitudes[:, 0] + magnitudes[:, 1]).max() > LARGEST_WEIGHT_PAIR:
        return None
    if levels.dtype is DType.I8:
        levels, zero = levels.bitcast(DType.U8) ^ 128, zero + 128
    sums = _lanes("quad_product", product, levels, loaded(weight).cast(DType.I8), weight)
    totals = over(axes, Reduce(DType.I32, "add", product.reduce.axes, weight))
    return sums - zero * totals


def _lanes(op: str, product: Contraction, value: Expr, weights: Tensor, weight: Load) -> Expr:
    """The reduction over whole lanes. `value` is the narrow form of the data's elements."""
    source, last = loaded(product.data), weight.indices[-1]
    assert isinstance(last, Axis)
    data = compute(source.shape, lambda _: value)
    data.origins.update(source.origins)
    count = DType.I32.size // value.dtype.size
    lane = Axis(last.name, last.extent // count)
    a, b = (
        Tensor(DType.I32, (*narrow.shape[:-1], lane.extent), Alias(narrow))[(*load.indices[:-1], lane)]
        for narrow, load in ((data, product.data), (weights, weight))
    )
    axes = tuple(lane if axis is last else axis for axis in product.reduce.axes)
    return Reduce(DType.I32, "add", axes, Expr.call(op, a, b))


def _bounds(expr: Expr, depth: int = 8) -> Bounds:
    """What an integer can be, from the narrow types that it was cast from."""
    match expr:
        case Const():
            return expr.value, expr.value
        case Call(op="cast", operands=(narrow,)) if narrow.dtype.is_integer and narrow.dtype.size < expr.dtype.size:
            return _bounds(narrow, depth) if expr.dtype.is_signed else (expr.dtype.lowest, expr.dtype.highest)
        case Call(op="sub", dtype=DType.I32, operands=(a, b)):
            (low, high), (least, most) = _bounds(a, depth), _bounds(b, depth)
            return low - most, high - least
        case Load(source=Tensor(primitive=Assemble(pieces))) if depth:
            each = [_bounds(piece.tensor[piece.tensor.axes], depth - 1) for piece in pieces]
            return min(low for low, _ in each), max(high for _, high in each)
        case Load(source=Tensor(body=Expr() as body)) if depth:
            return _bounds(body, depth - 1)
    return (expr.dtype.lowest, expr.dtype.highest) if expr.dtype.is_integer else (-math.inf, math.inf)
