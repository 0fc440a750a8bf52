"""Pooling over regions of interest. Every bin takes as many steps as the largest one needs."""

from __future__ import annotations

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import narrowed, row_of, shaped, widened
from tilewright.compiler.frontend.operators.windows import Ints, per_axis
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full, reduction


def _counting(dtype: DType, *shape: Dim) -> Tensor:
    """The index along the first axis."""
    return compute(shape, lambda i: as_expr(i[0], dtype))


def _most(counts: Tensor, limit: Dim) -> Dim:
    """The largest count, as a size. It is at least 2, so that no count costs a compile of its own."""
    largest = tensors.reduce("larger", counts, range(counts.rank), keep=False)
    return values.sizes(largest.smaller(limit).larger(2))[0]


def _bin_samples(start: Tensor, length: Tensor, bins: int, size: Dim, ratio: int, repeat: bool) -> tuple[Tensor, ...]:
    """Along one axis: the two cells around each sample of each bin of each region, their weights, and the count.

    Steps that a bin does not need have no weight, or else `repeat` its last sample.
    """
    width = length / bins
    count = full(width.shape, ratio, width.dtype) if ratio else width.ceil().maximum(0)
    begin, step = start + _counting(start.dtype, bins, 1, 1) * width, width / count.maximum(1)
    number = _counting(start.dtype, ratio or _most(count, 2 * size + 8), 1)
    if not ratio:
        # Samples lie at least half a cell apart. Skipping those before the image bounds the work for any region.
        number = number + (count > 1).where(((-1 - begin) / step - 1.5).floor().maximum(0), 0)
    if repeat:
        number = number.minimum(count - 1).maximum(0)
    position = begin + (number + 0.5) * step
    used = (number < count) & (position >= -1) & (position <= size)
    position = position.clamp(0, size - 1)
    cells = position.floor() + tensors.reshape(_counting(start.dtype, 2), (1, 2))
    return cells.cast(DType.I64), used.where(1 - abs(cells - position), 0), count


@operator(since=10)
def RoiAlign(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    transformation = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    require_choice(transformation, "coordinate_transformation_mode", ("half_pixel", "output_half_pixel"))
    require_choice(mode, "mode", ("avg", "max"))
    if sampling_ratio < 0:
        raise OperandError(f"sampling_ratio must not be negative, but is {sampling_ratio}")
    _, channels, height, width = shaped("the input", x, None, None, None, None)
    regions, _ = shaped("rois", rois, None, 4)
    shaped("batch_indices", batch_indices, regions)
    shape = (regions, channels, *per_axis("the output size", (output_height, output_width), 2, 1))
    corners = widened(rois) * spatial_scale - (0.5 if transformation == "half_pixel" else 0)

    def samples(column: int, bins: int, size: Dim) -> tuple[Tensor, ...]:
        start, end = (
            tensors.reshape(tensors.narrow(corners, 1, n, 1), (regions, 1, 1, 1)) for n in (column, column + 2)
        )
        length = end - start if transformation == "half_pixel" else (end - start).maximum(1)
        return _bin_samples(start, length, bins, size, sampling_ratio, mode == "max")

    (rows, row_weights, down), (columns, column_weights, across) = (
        samples(1, output_height, height),
        samples(0, output_width, width),
    )
    source = widened(x)

    def term(i: Dims, r: Dims) -> Expr:
        row, column = (i[0], i[2], *r[:2]), (i[0], i[3], *r[2:])
        value = source[
            row_of(x, batch_indices[i[0]]), i[1], rows[row].as_index(height), columns[column].as_index(width)
        ]
        return value * (row_weights[row] * column_weights[column])

    y = reduction("add" if mode == "avg" else "larger", shape, (*rows.shape[2:], *columns.shape[2:]), term)
    return narrowed(y / (down * across).maximum(1) if mode == "avg" else y, x)


@operator()
def MaxRoiPool(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    _, channels, height, width = shaped("the input", x, None, None, None, None)
    regions, _ = shaped("rois", rois, None, 5)
    pooled = per_axis("pooled_shape", pooled_shape, 2, 1)
    scaled = widened(rois) * spatial_scale
    corners = (scaled + (scaled < 0).where(full((), -0.5, scaled.dtype), 0.5)).trunc()

    def bins(column: int, count: int, size: Dim) -> tuple[Tensor, Tensor]:
        start, end = (tensors.narrow(corners, 1, n, 1) for n in (column, column + 2))
        span, number = (end - start + 1).maximum(1) / count, _counting(start.dtype, count)
        first, last = (number * span).floor() + start, ((number + 1) * span).ceil() + start
        return first.clamp(0, size).cast(DType.I64), last.clamp(0, size).cast(DType.I64)

    (top, bottom), (left, right) = bins(2, pooled[0], height), bins(1, pooled[1], width)

    def term(i: Dims, r: Dims) -> Expr:
        row = (top[i[0], i[2]] + r[0]).minimum(bottom[i[0], i[2]] - 1)
        column = (left[i[0], i[3]] + r[1]).minimum(right[i[0], i[3]] - 1)
        filled = (top[i[0], i[2]] < bottom[i[0], i[2]]) & (left[i[0], i[3]] < right[i[0], i[3]])
        return filled.where(x[row_of(x, rois[i[0], 0]), i[1], row.as_index(height), column.as_index(width)], 0)

    steps = _most(bottom - top, height), _most(right - left, width)
    return reduction("larger", (regions, channels, *pooled), steps, term)
