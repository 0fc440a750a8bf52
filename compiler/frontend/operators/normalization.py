"""Normalization layers."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.operators.layers import fitting, narrowed, per_channel, ranked, widened
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return tensors.reduce("add", x, axes) / dim.product(x.shape[axis] for axis in axes)


def inverse_rms(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return 1 / (_mean(x * x, axes) + epsilon).sqrt()


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the inverse standard deviation. Two passes keep a small variance that sits on a large mean."""
    mean = _mean(x, axes)
    inverse = inverse_rms(x - mean, axes, epsilon)
    return (x - mean) * inverse, mean, inverse


def affine(y: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = y * narrowed(fitting("the scale", scale, y.shape), y)
    return y if bias is None else y + narrowed(fitting("the bias", bias, y.shape), y)


def _trailing(x: Tensor, axis: int) -> range:
    return range(tensors.axis_number(axis, x.rank), x.rank)


@operator()
def LayerNormalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inverse = standardized(widened(x), _trailing(x, axis), epsilon)
    stash = {11: DType.F64, 16: DType.BF16}.get(stash_type, DType.F32)
    return narrowed(affine(y, scale, bias), x), mean.cast(stash), inverse.cast(stash)


@operator(since=7)
def BatchNormalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> Tensor:
    if training_mode or outputs > 1:
        raise OperandError("training mode is not supported; export the model for inference")
    wide = widened(x)
    scale, bias, mean, variance = (narrowed(operand, wide) for operand in (scale, bias, mean, variance))
    factor = scale / (variance + epsilon).sqrt()
    shift = bias - mean * factor
    if spatial and len(ranked("the input", x, 1)) > 1:
        factor, shift = per_channel("the scale", factor, x), per_channel("the bias", shift, x)
    return narrowed(affine(wide, factor, shift), x)
