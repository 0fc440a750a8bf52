"""The NCHWc operators, which ONNX Runtime writes when it saves a model at its highest level of optimization.

Their tensors have the shape [N, C, H, W], but hold their elements in the order [N, C / block, H, W, block]. The file
does not state the block. `channel_blocks` finds it out while the model loads, and adds it to each node.
"""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend.operators import pooling
from tilewright.compiler.frontend.operators.fused_products import FusedConv
from tilewright.compiler.frontend.operators.layers import channels_to_back, channels_to_front, shaped
from tilewright.compiler.frontend.operators.resize import Resize
from tilewright.compiler.frontend.operators.windows import Ints, sliding
from tilewright.compiler.frontend.registry import attributes_of, operator
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ir.tensors import narrow, pad, reshape, transpose

NCHWC = "com.microsoft.nchwc"


def _blocks(channels: Dim, block: int) -> Dim:
    if channels % block:
        raise OperandError(f"its {channels} channels do not fill blocks of {block}")
    return channels // block


def _plain(x: Tensor, block: int) -> Tensor:
    batch, channels, height, width = shaped("a blocked tensor", x, None, None, None, None)
    blocks = reshape(x, (batch, _blocks(channels, block), height, width, block))
    return reshape(transpose(blocks, (0, 1, 4, 2, 3)), x.shape)


def _blocked(x: Tensor, block: int) -> Tensor:
    batch, channels, height, width = x.shape
    blocks = reshape(x, (batch, _blocks(channels, block), block, height, width))
    return reshape(transpose(blocks, (0, 1, 3, 4, 2)), x.shape)


def plain_filters(w: Tensor, block: int) -> Tensor:
    """Filters come in blocks, and so do the channels of each if they fill one."""
    filters, depth, height, width = shaped("the weights", w, None, None, None, None)
    outer, inner = (depth, 1) if depth < block else (_blocks(depth, block), block)
    blocks = reshape(w, (_blocks(filters, block), outer, height, width, inner, block))
    return reshape(transpose(blocks, (0, 5, 1, 4, 2, 3)), w.shape)


@operator(domain=NCHWC)
def ReorderInput(x: Tensor, *, channels_last: int = 0, block: int = 0) -> Tensor:
    x = channels_to_front(x, channels_last)
    channels = shaped("the input", x, None, None, None, None)[1]
    return _blocked(pad(x, (0, 0, 0, 0), (0, -channels % block, 0, 0)), block)


@operator(domain=NCHWC)
def ReorderOutput(x: Tensor, *, channels: int, channels_last: int = 0, block: int = 0) -> Tensor:
    if channels > x.shape[1]:
        raise OperandError(f"cannot take {channels} of {x.shape[1]} channels")
    return channels_to_back(narrow(_plain(x, block), 1, 0, channels), channels_last)


@operator(domain=NCHWC)
@attributes_of(FusedConv)
def Conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, addend: Tensor | None = None, *, block: int = 0, **attributes: Any
) -> Tensor:
    """An image of fewer channels than a block comes as it is."""
    image = x if x.shape[1] < block else _plain(x, block)
    addend = None if addend is None else _plain(addend, block)
    return _blocked(FusedConv(image, plain_filters(w, block), bias, addend, **attributes), block)


@operator(domain=NCHWC)
@attributes_of(sliding)
def MaxPool(x: Tensor, *, kernel_shape: Ints, storage_order: int = 0, block: int = 0, **geometry: Any) -> Tensor:
    return _blocked(pooling.maxima(_plain(x, block), kernel_shape, **geometry), block)


@operator(domain=NCHWC)
@attributes_of(pooling.AveragePool, sliding)
def AveragePool(x: Tensor, *, block: int = 0, **attributes: Any) -> Tensor:
    return _blocked(pooling.AveragePool(_plain(x, block), **attributes), block)


@operator(domain=NCHWC)
def GlobalMaxPool(x: Tensor, *, block: int = 0) -> Tensor:
    return pooling.GlobalMaxPool(_plain(x, block))


@operator(domain=NCHWC)
def GlobalAveragePool(x: Tensor, *, block: int = 0) -> Tensor:
    return pooling.GlobalAveragePool(_plain(x, block))


@operator(domain=NCHWC)
def Upsample(
    x: Tensor,
    *,
    scales: Ints,
    coordinate_transformation_mode: str = "asymmetric",
    mode: str = "nearest",
    block: int = 0,
) -> Tensor:
    settings: dict[str, Any] = {"coordinate_transformation_mode": coordinate_transformation_mode, "mode": mode}
    return _blocked(
        Resize(_plain(x, block), None, constant(scales, DType.F32), nearest_mode="floor", **settings), block
    )
