"""Putting windows back into the image that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.layers import ranked, shaped, share
from tilewright.compiler.frontend.operators.windows import Ints, check_kernel, per_axis, sliding
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, reduction
from tilewright.compiler.ir.loops import Buffer, Builder


@operator(since=18)
def Col2Im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    image = values.sizes(image_shape)
    windows = sliding(image, values.sizes(block_shape), **geometry)
    batch, rows, _ = shaped("the input", x, None, None, dim.product(windows.counts))
    channels = share("rows", rows, dim.product(windows.kernel))
    blocks = tensors.reshape(x, (batch, channels, *windows.kernel, *windows.counts))

    def term(i: Dims, r: Dims) -> Expr:
        aligned, numbers = as_expr(True), []
        for slide, cell, tap in zip(windows, i[2:], r, strict=True):
            start = cell - slide.cell(0, tap)
            aligned &= as_expr(start % slide.stride).eq(0)
            numbers.append(start // slide.stride)
        return aligned.where(tensors.element_or(blocks, (*i[:2], *r, *numbers), 0), 0)

    return reduction("or" if x.dtype is DType.BOOL else "add", (batch, channels, *image), windows.kernel, term)


@operator(since=9)
def MaxUnpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    batch, channels, *space = ranked("the input", x, 3)
    shaped("the indices", indices, *x.shape)
    rank = len(space)
    check_kernel(kernel_shape, rank)
    steps, widths = per_axis("strides", strides, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    image = [(space[n] - 1) * steps[n] + kernel_shape[n] - widths[n] - widths[rank + n] for n in range(rank)]
    shape = (batch, channels, *image) if output_shape is None else values.sizes(output_shape)
    if len(shape) != x.rank:
        raise OperandError(f"output_shape must have {x.rank} elements, not {len(shape)}")
    size = dim.product(shape)
    found, places = tensors.reshape(x, [x.size]), tensors.reshape(indices, [x.size])

    def write(code: Builder, _: Dims, outputs: Sequence[Buffer]) -> None:
        with code.loop(size) as cell:
            code.store(outputs[0][cell], 0)
        with code.loop(x.size) as n:
            place = places[n].checked((places[n] >= 0) & (places[n] < size), "an index is out of range")
            code.store(outputs[0][place.as_index(size)], found[n])

    return tensors.reshape(tensors.routine("unpool", [(x.dtype, [size])], (), write)[0], shape)
