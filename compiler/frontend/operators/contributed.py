"""The operators of ONNX Runtime's domain that exporters write where ONNX has, or once had, no operator for a job."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators import convolution, generators, linear_attention, sorting
from tilewright.compiler.frontend.operators.arguments import integer, refuse, require_choice
from tilewright.compiler.frontend.operators.gather import GatherND
from tilewright.compiler.frontend.operators.generators import Trilu
from tilewright.compiler.frontend.operators.grids import GridSample
from tilewright.compiler.frontend.operators.layers import (
    channels_to_back,
    channels_to_front,
    narrowed,
    ranked,
    row_of,
    shaped,
    widened,
)
from tilewright.compiler.frontend.operators.padding import pad_by_inputs
from tilewright.compiler.frontend.operators.reductions import ArgMax
from tilewright.compiler.frontend.operators.shapes import Unsqueeze
from tilewright.compiler.frontend.operators.transposed_convolution import ConvTranspose
from tilewright.compiler.frontend.registry import MICROSOFT, attributes_of, operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full, loop_counter, placeholder, reduction

operator(domain=MICROSOFT)(GatherND)
operator(domain=MICROSOFT)(GridSample)
operator(domain=MICROSOFT)(Trilu)
operator("Pad", domain=MICROSOFT)(pad_by_inputs)


@operator(domain=MICROSOFT)
def Range(start: Tensor, limit: Tensor, delta: Tensor | None = None) -> Tensor:
    return generators.Range(start, limit, full((), 1, start.dtype) if delta is None else delta)


@operator(domain=MICROSOFT)
def ExpandDims(x: Tensor, axis: Tensor) -> Tensor:
    return Unsqueeze(x, axes=[integer(axis, "axis")])


@operator(domain=MICROSOFT)
def Unique(x: Tensor) -> tuple[Tensor, ...]:
    distinct, _, inverse, counts = sorting.Unique(x, sorted=0)
    return distinct, inverse, counts


@operator(domain=MICROSOFT)
@attributes_of(ConvTranspose)
def ConvTransposeWithDynamicPads(
    x: Tensor, w: Tensor, widths: Tensor | None = None, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    if widths is not None:
        attributes["pads"] = values.integers(widths)
    return ConvTranspose(x, w, bias, **attributes)


@operator(domain=MICROSOFT)
@attributes_of(convolution.CausalConvWithState)
def CausalConvWithState(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    channels_last: int = 0,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    refuse(input_channel_offset=input_channel_offset, input_channels=input_channels, ndim=ndim != 1)
    refuse(state_channels_last=state_channels_last not in (-1, channels_last), state_length=state_length)
    refuse(state_update_capacity=state_update_capacity, state_window=state_window)
    past = None if past is None else channels_to_front(past, channels_last)
    results = convolution.CausalConvWithState(channels_to_front(x, channels_last), w, bias, past, **attributes)
    return tuple(channels_to_back(y, channels_last) for y in results)


@operator(domain=MICROSOFT)
@attributes_of(linear_attention.LinearAttention)
def LinearAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    state_window: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    refuse(state_window=state_window)
    return linear_attention.LinearAttention(query, key, value, past, decay, beta, **attributes)


@operator(domain=MICROSOFT)
def CDist(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    require_choice(metric, "metric", ("sqeuclidean", "euclidean"))
    rows, depth = shaped("A", a, None, None)
    columns, _ = shaped("B", b, None, depth)

    def square(i: Dims, r: Dims) -> Expr:
        difference = a[i[0], r[0]] - b[i[1], r[0]]
        return difference * difference

    squares = reduction("add", (rows, columns), [depth], square)
    return squares.sqrt() if metric == "euclidean" else squares


@operator(domain=MICROSOFT)
def UnfoldTensor(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    axis = tensors.axis_number(dim, x.rank)
    if step < 1 or size < 1 or size > x.shape[axis]:
        raise OperandError(f"cannot cut windows of size {size} and step {step} from {x.shape[axis]} elements")
    shape = (*tensors.spliced(x.shape, axis, (x.shape[axis] - size) // step + 1), size)
    return compute(shape, lambda i: x[tensors.spliced(i[:-1], axis, i[axis] * step + i[-1])])


@operator(domain=MICROSOFT)
def CropAndResize(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    crop_size: Tensor,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    """The corners of a box are shares of the image, and the outermost samples lie on them."""
    require_choice(mode, "mode", ("bilinear", "nearest"))
    _, channels, height, width = shaped("the input", x, None, None, None, None)
    count, _ = shaped("rois", boxes, *shaped("batch_indices", images, None), 4)
    rows, columns = values.sizes(crop_size)
    source, corners = widened(x), widened(boxes)

    def coordinate(box: Dim, axis: int, sample: Dim, samples: Dim, extent: Dim) -> Expr:
        first, last = corners[box, axis], corners[box, axis + 2]
        if samples == 1:
            return 0.5 * (first + last) * (extent - 1)
        return first * (extent - 1) + (last - first) * (extent - 1) / (samples - 1) * sample

    def element(i: Dims) -> Expr:
        down, across = coordinate(i[0], 0, i[2], rows, height), coordinate(i[0], 1, i[3], columns, width)

        def pixel(row: Expr, column: Expr) -> Expr:
            return source[row_of(x, images[i[0]]), i[1], row.as_index(height), column.as_index(width)]

        def between(at: Expr, value: Callable[[Expr], Expr]) -> Expr:
            if mode == "nearest":
                return value((at + 0.5).floor())
            low = value(at.floor())
            return low + (value(at.ceil()) - low) * (at - at.floor())

        inside = (down >= 0) & (down <= height - 1) & (across >= 0) & (across <= width - 1)
        return inside.where(between(down, lambda row: between(across, partial(pixel, row))), extrapolation_value)

    return narrowed(compute((count, channels, rows, columns), element), x)


@operator(domain=MICROSOFT)
def Inverse(x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, on the matrix with the identity beside it."""
    *batch, order = ranked("the input", x, 2)[:-1]
    shaped("the input", x, *batch, order, order)
    wide = widened(x)
    start = tensors.concat([wide, compute(x.shape, lambda i: as_expr(i[-2]).eq(i[-1]).cast(wide.dtype))], -1)
    step, work = loop_counter(), placeholder("work", wide.dtype, start.shape)
    candidates = compute(x.shape[:-1], lambda i: (as_expr(i[-1]) >= step).where(abs(work[*i, step]), -1))
    pivots = ArgMax(candidates, axis=-1, keepdims=0)

    def eliminated(i: Dims) -> Expr:
        *matrix, row, column = i
        pivot = pivots[matrix].as_index(order)
        unit = work[*matrix, pivot, column] / work[*matrix, pivot, step]
        swapped = as_expr(row).eq(pivot).where(step, row).as_index(order)
        rest = work[*matrix, swapped, column] - work[*matrix, swapped, step] * unit
        return as_expr(row).eq(step).where(unit, rest)

    (solved,) = tensors.repeat(order, step, [(work, start, compute(start.shape, eliminated))])
    return narrowed(tensors.narrow(solved, -1, order, order), x)
