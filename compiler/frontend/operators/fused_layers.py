"""The fused activations and norms that ONNX Runtime's transformer optimizer writes into models."""

from __future__ import annotations

from tilewright.compiler.frontend.operators import activations
from tilewright.compiler.frontend.operators.arguments import refuse, require_choice
from tilewright.compiler.frontend.operators.attention import key_positions
from tilewright.compiler.frontend.operators.layers import fitting, looked_up, narrowed, shaped, share, widened
from tilewright.compiler.frontend.operators.normalization import affine, inverse_rms, standardized
from tilewright.compiler.frontend.registry import MICROSOFT, operator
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


@operator("Gelu", "BiasGelu", domain=MICROSOFT)
def BiasGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return narrowed(activations.Gelu(_sum(x, bias)), x)


@operator(domain=MICROSOFT)
def FastGelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return narrowed(activations.Gelu(_sum(x, bias), approximate="tanh"), x)


@operator(domain=MICROSOFT)
def QuickGelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.Swish(x, alpha=alpha)


@operator(domain=MICROSOFT)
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


@operator(domain=MICROSOFT)
def SkipSimplifiedLayerNormalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    inverse = inverse_rms(total, [-1], epsilon)
    y = narrowed(affine(total * inverse, gamma, None), x)
    return y, full(inverse.shape, 0.0), inverse.cast(DType.F32), narrowed(total, x)


@operator(domain=MICROSOFT)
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


@operator(domain=MICROSOFT)
def GatedRMSNorm(x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5) -> Tensor:
    """Each run of as many features as `scale` has is normalized on its own."""
    require_choice(activation, "activation", ("silu", "swish", "sigmoid"))
    (width,) = shaped("the scale", scale, None)
    runs = tensors.reshape(widened(x), (*x.shape[:-1], share("features", x.shape[-1], width), width))
    y = tensors.reshape(affine(runs * inverse_rms(runs, [-1], epsilon), scale, None), x.shape)
    gate = widened(fitting("the gate", gate, x.shape))
    return narrowed(y * (gate.sigmoid() if activation == "sigmoid" else activations.Swish(gate)), x)


@operator(domain=MICROSOFT)
def GatedAdd(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    refuse(gate_weight=gate_weight)
    return x + y * gate


@operator(domain=MICROSOFT)
def LinearAttentionGate(a: Tensor, dt_bias: Tensor, decay_scale: Tensor, b: Tensor | None = None) -> tuple[Tensor, ...]:
    decay = narrowed(decay_scale * activations.Softplus(_sum(a, dt_bias)), a)
    return (decay,) if b is None else (decay, b.sigmoid())
