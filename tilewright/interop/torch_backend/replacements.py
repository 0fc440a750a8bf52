"""PyTorch's fused CPU operators, in terms of those that its exporter translates. Arguments are as in their schemas."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright.interop.torch_export.attention import attention

_KEY_PADDING = 1  # The `mask_type` of a mask with one row for each item of the batch.


def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float = 0.0, is_causal: bool = False, **keywords: Any
) -> tuple[Tensor, None]:
    """Its second result serves only the backward pass."""
    is_grouped = bool(query.shape[1] != key.shape[1])
    return attention(
        query, key, value, dropout_p=dropout_p, is_causal=is_causal, enable_gqa=is_grouped, **keywords
    ), None


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    query, key, value = (
        torch.unflatten(functional.linear(*part), -1, (num_head, -1)).transpose(1, 2) for part in parts
    )
    scores = query @ key.mT * (embed_dim // num_head) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool(), -math.inf)
    weights = torch.softmax(scores, -1)
    result = functional.linear((weights @ value).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Tensor, embed_dim: int, num_heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps) = rest[:4], rest[4:7]
    first_norm, second_norm, widen, narrow = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    masking = dict(zip(("mask", "mask_type"), rest[15:], strict=False))

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, embed_dim, num_heads, *projections, **masking)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return functional.linear(
            (functional.gelu if use_gelu else functional.relu)(functional.linear(x, *widen)), *narrow
        )

    for layer, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + layer(functional.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + layer(x), (embed_dim,), weight, bias, eps)
    return x


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
    torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    # Whether a view is possible depends on strides, which ONNX does not have.
    torch.ops.aten.view.default: torch.ops.aten.reshape.default,
    torch.ops.aten._unsafe_view.default: torch.ops.aten.reshape.default,
}
