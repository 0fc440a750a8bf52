"""Attention as PyTorch computes it. The exporter's translation differs on a query whose keys are all masked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class ExactAttention(TorchFunctionMode):
    """While it is active, `scaled_dot_product_attention` is traced as `attention`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (attention if func is functional.scaled_dot_product_attention else func)(*args, **kwargs or {})


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query that may see no key gives zeros. The mask alone says which those are, so the softmax stays plain."""
    dtype, wide = query.dtype, torch.promote_types(query.dtype, torch.float32)
    query, key, value = (operand.to(wide) for operand in (query, key, value))
    if enable_gqa:
        key, value = (_repeat_heads(operand, query.shape[-3]) for operand in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        is_past = torch.arange(key.shape[-2]) <= torch.arange(query.shape[-2])[:, None]
        attn_mask = is_past if attn_mask is None else torch.where(is_past, _as_bias(attn_mask), -math.inf)
    bias = None if attn_mask is None else _as_bias(attn_mask)
    weights = torch.softmax(scores if bias is None else scores + bias, -1)
    result = (functional.dropout(weights, dropout_p) if dropout_p else weights) @ value
    return (result if bias is None else result.masked_fill(bias.amax(-1, keepdim=True) == -math.inf, 0)).to(dtype)


def _as_bias(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -math.inf) if mask.dtype is torch.bool else mask


def _repeat_heads(operand: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = operand.shape
    return operand.unsqueeze(-3).expand(*batch, own, heads // own, length, width).flatten(-4, -3)
