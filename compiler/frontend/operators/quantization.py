"""Linear quantization, and products of quantized tensors. Their sums are exact in 32 bits."""

from __future__ import annotations

import math
from typing import Any

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators.arguments import scalar
from tilewright.compiler.frontend.operators.convolution import biased, convolve
from tilewright.compiler.frontend.operators.layers import (
    channels_to_back,
    channels_to_front,
    fitting,
    narrowed,
    per_channel,
    shaped,
    widened,
)
from tilewright.compiler.frontend.operators.products import matmul
from tilewright.compiler.frontend.registry import MICROSOFT, attributes_of, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, choose
from tilewright.compiler.ir.graph import Tensor, compute, reduction

_SHORTEST_ROW = 256  # Elements that are worth a reduction across lanes at their end.


def _spread(name: str, values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points for the whole tensor, an axis or blocks along it, shaped to broadcast against `x`."""
    if values.size == 1:
        return scalar(values, name)
    axis = tensors.axis_number(axis, x.rank)
    if block_size <= 0:
        return per_channel(name, values, x, axis)
    shaped(name, values, *tensors.spliced(x.shape, axis, dim.ceil_div(x.shape[axis], block_size)))
    return compute(x.shape, lambda i: values[tensors.spliced(i, axis, i[axis] // block_size)])


def _centred(x: Tensor, zero_point: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    if zero_point is None:
        return x.cast(DType.I32)
    if zero_point.rank > 1 and not block_size:
        return x.cast(DType.I32) - fitting("the zero point", zero_point, x.shape).cast(DType.I32)
    return x.cast(DType.I32) - _spread("the zero point", zero_point, x, axis, block_size).cast(DType.I32)


def saturated(levels: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """Ties round to even before the zero point is added."""
    rounded = widened(levels).round()
    shifted = rounded if zero_point is None else rounded + narrowed(zero_point, rounded)
    return shifted.clamp(dtype.lowest, dtype.highest).cast(DType.I32).cast(dtype)


@operator(since=10)
@operator(domain=MICROSOFT)
def QuantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only 8-bit floats."""
    dtype = element_type(output_dtype) if output_dtype else DType.U8 if zero_point is None else zero_point.dtype
    if not dtype.is_integer or dtype.size > 2 or (zero_point is not None and zero_point.dtype is not dtype):
        raise OperandError(f"output_dtype is {dtype.value}, but must be a small integer type, that of the zero point")
    real = element_type(precision) if precision else scale.dtype
    real = real if real.is_float else DType.F64
    levels = x.cast(real) / _spread("the scale", scale, x, axis, block_size).cast(real)
    offset = None if zero_point is None else _spread("the zero point", zero_point, x, axis, block_size)
    return saturated(levels, offset, dtype)


@operator(since=10)
@operator(domain=MICROSOFT)
def DequantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    factor = widened(_spread("the scale", scale, x, axis, block_size))
    y = narrowed(_centred(x, zero_point, axis, block_size), factor) * factor
    return y.cast(element_type(output_dtype)) if output_dtype else narrowed(y, scale)


def _extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest element. One pass finds both for each row, and threads can share the rows."""
    fixed = [extent if isinstance(extent, int) else 1 for extent in x.shape]
    split = max((n for n in range(x.rank) if math.prod(fixed[n:]) >= _SHORTEST_ROW), default=0)

    def signed(i: Dims, r: Dims) -> Expr:
        element = x[(*i[1:], *r)]
        return choose(i[0], [-element, element])

    rows = reduction("larger", (2, *x.shape[:split]), x.shape[split:], signed)
    sides = (tensors.narrow(rows, 0, side, 1) for side in range(2))
    negated, greatest = (tensors.reduce("larger", side, range(side.rank), keep=False) for side in sides)
    return -negated, greatest


@operator(since=11)
def DynamicQuantizeLinear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, greatest = _extremes(x)
    low, high = least.smaller(0), greatest.larger(0)
    scale = high.eq(low).where(1, (high - low) / DType.U8.highest)
    zero_point = saturated(-low / scale, None, DType.U8)
    return saturated(x / scale, zero_point, DType.U8), scale, zero_point


@operator(since=10)
def MatMulInteger(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@operator(since=10)
def ConvInteger(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    x_zero = None if x_zero is None else scalar(x_zero, "x_zero_point")
    return convolve(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **attributes)


def requantized(sums: Tensor, factor: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    levels = sums.cast(DType.F32) * (factor / widened(scalar(scale, "y_scale")))
    return saturated(levels, scalar(zero_point, "y_zero_point"), zero_point.dtype)


@operator(since=10)
def QLinearMatMul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    sums = MatMulInteger(a, b, a_zero, b_zero)
    return requantized(sums, product_scale(sums, a_scale, b_scale, b), y_scale, y_zero)


def product_scale(sums: Tensor, a_scale: Tensor, b_scale: Tensor, b: Tensor) -> Tensor:
    """What one level of an integer product is worth. The scales are for whole operands, rows or columns."""

    def factor(name: str, scale: Tensor, axis: int) -> Tensor:
        return widened(fitting(name, scale, sums.shape) if scale.rank > 1 else _spread(name, scale, sums, axis))

    return factor("a_scale", a_scale, -1 if b.rank == 1 else -2) * factor("b_scale", b_scale, -1)


@operator(since=10)
@operator(domain=MICROSOFT)
@attributes_of(convolve)
def QLinearConv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    sums = biased(ConvInteger(channels_to_front(x, channels_last), w, x_zero, w_zero, **attributes), bias)
    y = requantized(sums, scalar(x_scale, "x_scale") * _spread("w_scale", w_scale, sums, 1), y_scale, y_zero)
    return channels_to_back(y, channels_last)
