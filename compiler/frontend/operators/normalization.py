"""Normalization layers."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators.layers import fitting, narrowed, per_channel, ranked, share, widened
from tilewright.compiler.frontend.registry import MICROSOFT, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, reduction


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
    stash = element_type(stash_type)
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
) -> tuple[Tensor, ...]:
    """Training mode, which further outputs imply before opset 14, normalizes by the batch's own statistics."""
    if not training_mode and outputs == 1:
        return (_normalized_by(x, scale, bias, mean, variance, epsilon, spatial),)
    wide = widened(x)
    axes = [0, *range(2, x.rank)] if spatial else [0]
    centre = _mean(wide, axes)
    deviation = wide - centre
    own = [tensors.reshape(moment, mean.shape) for moment in (centre, _mean(deviation * deviation, axes))]
    running = [
        narrowed(narrowed(old, new) * momentum + new * (1 - momentum), old)
        for old, new in zip((mean, variance), own, strict=True)
    ]
    y = _normalized_by(x, scale, bias, own[0], own[1], epsilon, spatial)
    return y, *running, *[narrowed(moment, x) for moment in own]


def _normalized_by(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float, spatial: int
) -> Tensor:
    wide = widened(x)
    scale, bias, mean, variance = (narrowed(operand, wide) for operand in (scale, bias, mean, variance))
    factor = scale / (variance + epsilon).sqrt()
    shift = bias - mean * factor
    if spatial and len(ranked("the input", x, 1)) > 1:
        factor, shift = per_channel("the scale", factor, x), per_channel("the bias", shift, x)
    return narrowed(affine(wide, factor, shift), x)


@operator(since=23)
def RMSNormalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return SimplifiedLayerNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)[0]


@operator()
@operator(domain=MICROSOFT)
def SimplifiedLayerNormalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    inverse = inverse_rms(wide, _trailing(x, axis), epsilon)
    return narrowed(affine(wide * inverse, scale, None), scale), inverse.cast(element_type(stash_type))


@operator(since=6)
def InstanceNormalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y, _, _ = standardized(widened(x), range(2, len(ranked("the input", x, 2))), epsilon)
    return narrowed(affine(y, per_channel("the scale", scale, x), per_channel("the bias", bias, x)), x)


@operator(since=18)
def GroupNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    """Before opset 21 there is one scale and one bias for each group, not for each channel."""
    batch, channels, *space = ranked("the input", x, 2)
    grouped = tensors.reshape(widened(x), (batch, num_groups, share("channels", channels, num_groups), *space))
    y, _, _ = standardized(grouped, range(2, grouped.rank), epsilon)
    if opset >= 21:
        y = tensors.reshape(y, x.shape)
    y = affine(y, per_channel("the scale", scale, y), per_channel("the bias", bias, y))
    return narrowed(tensors.reshape(y, x.shape), x)


@operator("MeanVarianceNormalization")
def early_mean_variance_normalization(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    axes = [0, *range(1 if across_channels else 2, x.rank)]
    if normalize_variance:
        return MeanVarianceNormalization(x, axes=axes)
    return narrowed(widened(x) - _mean(widened(x), axes), x)


@operator(since=9)
def MeanVarianceNormalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    chosen = sorted({tensors.axis_number(axis, x.rank) for axis in axes or range(x.rank)})
    centred = widened(x) - _mean(widened(x), chosen)
    return narrowed(centred * (1 / (_mean(centred * centred, chosen).sqrt() + epsilon)), x)


@operator()
def LpNormalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise OperandError(f"p must be 1 or 2, not {p}")
    wide = widened(x)
    norm = tensors.reduce("add", abs(wide), [axis]) if p == 1 else tensors.reduce("add", wide * wide, [axis]).sqrt()
    return narrowed(wide / norm.eq(0).where(1, norm), x)


@operator()
def LRN(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size < 1:
        raise OperandError(f"size must be at least 1, not {size}")
    wide, rest = widened(x), [0] * (len(ranked("the input", x, 2)) - 2)
    squares = tensors.pad(wide * wide, (0, (size - 1) // 2, *rest), (0, size // 2, *rest))
    energy = reduction("add", x.shape, [size], lambda i, r: squares[i[0], i[1] + r[0], *i[2:]])
    return narrowed(wide * (energy * (alpha / size) + bias).pow(-beta), x)
