"""Softmax and its kin. Before opset 13 they work on all axes from `axis` on, as if those were one."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.operators.layers import narrowed, widened
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import as_expr
from tilewright.compiler.ir.graph import Tensor, compute


def softmax(x: Tensor, axes: Sequence[int] = (-1,)) -> Tensor:
    powers = (x - tensors.reduce("larger", x, axes)).exp()
    return powers * (1 / tensors.reduce("add", powers, axes))


def _axes(x: Tensor, axis: int | None, opset: int) -> Sequence[int]:
    if opset >= 13:
        return [tensors.axis_number(-1 if axis is None else axis, x.rank)]
    return range(tensors.axis_number(1 if axis is None else axis, x.rank), x.rank)


@operator()
def Softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return narrowed(softmax(widened(x), _axes(x, axis, opset)), x)


@operator()
def LogSoftmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _axes(x, axis, opset)
    shifted = widened(x) - tensors.reduce("larger", widened(x), axes)
    # The largest element adds exactly 1 to the sum. Leaving it out keeps the digits of a probability close to 1.
    smaller = tensors.reduce("add", shifted.eq(0).where(0, shifted.exp()), axes)
    ties = tensors.reduce("add", shifted.eq(0).cast(shifted.dtype), axes) - 1
    return narrowed(shifted - (smaller + ties).log1p(), x)


@operator()
def Hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _axes(x, axis, opset)
    row = tuple(extent if n in axes else 1 for n, extent in enumerate(x.shape))
    position = compute(row, lambda i: as_expr(dim.flatten(i, row)))
    largest = x.eq(tensors.reduce("larger", x, axes))
    return position.eq(tensors.reduce("min", largest.where(position, DType.I64.highest), axes)).cast(x.dtype)
