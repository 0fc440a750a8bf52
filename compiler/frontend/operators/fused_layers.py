"""The fused activations and norms that ONNX Runtime's transformer optimizer writes into models."""

from __future__ import annotations

from tilewright.compiler.frontend.operators import activations
from tilewright.compiler.frontend.operators.attention import key_positions
from tilewright.compiler.frontend.operators.layers import fitting, looked_up, narrowed, shaped, widened
from tilewright.compiler.frontend.operators.normalization import affine, inverse_rms, standardized
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, full


def _sum(x: Tensor, *addends: Tensor | None) -> Tensor:
    total = widened(x)
    for addend in addends:
        if addend is not None:
            total += narrowed(fitting("an addend", addend, x.shape), total)
    return total


@operator("Gelu", "BiasGelu", domain="com.microsoft")
def BiasGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return narrowed(activations.Gelu(_sum(x, bias)), x)


@operator(domain="com.microsoft")
def FastGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return narrowed(activations.Gelu(_sum(x, bias), approximate="tanh"), x)


@operator(domain="com.microsoft")
def QuickGelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.Swish(x, alpha=alpha)


@operator(domain="com.microsoft")
def SkipLayerNormalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    y, mean, inverse = standardized(total, [-1], epsilon)
    return narrowed(affine(y, gamma, beta), x), mean.cast(DType.F32), inverse.cast(DType.F32), narrowed(total, x)


@operator(domain="com.microsoft")
def SkipSimplifiedLayerNormalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    inverse = inverse_rms(total, [-1], epsilon)
    y = narrowed(affine(total * inverse, gamma, None), x)
    return y, full(inverse.shape, 0.0), inverse.cast(DType.F32), narrowed(total, x)


@operator(domain="com.microsoft")
def EmbedLayerNormalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """`mask_index_type` only informs shape inference."""
    batch, length = shaped("input_ids", input_ids, None, None)
    if (segment_ids is None) != (segments is None):
        raise OperandError("segment_ids and segment_embedding must come together")
    segment = None if segments is None or segment_ids is None else looked_up(segments, segment_ids)
    position = looked_up(positions, key_positions(length) if position_ids is None else position_ids)
    total = _sum(looked_up(words, input_ids), position, segment)
    mask = full((batch, length), 0) if mask is None else mask
    shaped("mask", mask, batch, length)
    tokens = tensors.reduce("add", mask.eq(1).cast(DType.I32), [1], keep=False)
    return narrowed(affine(standardized(total, [-1], epsilon)[0], gamma, beta), words), tokens, narrowed(total, words)
