"""The attention operators that ONNX Runtime's transformer optimizer and model builder write into models."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.compiler.frontend.operators.arguments import size
from tilewright.compiler.frontend.operators.attention import (
    MASKED,
    appended,
    join_heads,
    key_positions,
    mixed,
    per_sequence,
    scores_of,
    soft_capped,
    split_heads,
    weights_of,
    windowed,
)
from tilewright.compiler.frontend.operators.layers import (
    fitting,
    looked_up,
    narrowed,
    per_channel,
    shaped,
    share,
    slab,
    stacked,
    widened,
)
from tilewright.compiler.frontend.operators.normalization import RMSNormalization
from tilewright.compiler.frontend.operators.products import matmul
from tilewright.compiler.frontend.operators.rotary import rotated
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, elementwise, full


def _refuse(**features: object) -> None:
    for name, given in features.items():
        if isinstance(given, Tensor) or given:
            raise OperandError(f"{name} is not supported; export the model without it")


def _parts(name: str, x: Tensor, widths: Sequence[Dim]) -> list[Tensor]:
    """Split along the last axis."""
    *starts, total = itertools.accumulate(widths, initial=0)
    shaped(name, x, *x.shape[:-1], total)
    return [tensors.narrow(x, -1, start, width) for start, width in zip(starts, widths, strict=True)]


def _visible(mask: Tensor, batch: Dim, total: Dim) -> Tensor:
    """From a mask of ones and zeros, or from each sequence's end, followed perhaps by each one's start."""
    if mask.rank in (2, 3):
        return tensors.reshape(mask, (mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])) > 0
    bounded = not guards.same(shaped("the mask", mask, None)[0], batch)
    end, *start = (per_sequence("the mask", x, batch) for x in _parts("the mask", mask, [batch] * (1 + bounded)))
    keys = key_positions(total)
    return (keys < end) & (keys >= start[0]) if start else keys < end


def _padded_scores(
    q: Tensor, k: Tensor, mask: Tensor | None, bias: Tensor | None, filler: float, scale: float
) -> Tensor:
    scores = scores_of(q, k, scale or None)
    if bias is not None:
        scores += narrowed(fitting("attention_bias", bias, scores.shape), scores)
    if mask is not None:
        visible = fitting("the mask", _visible(mask, q.shape[0], k.shape[2]), scores.shape)
        scores += narrowed(visible.where(0.0, filler), scores)
    return scores


@operator("Attention", domain="com.microsoft")
def ProjectedAttention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul(widened(x), widened(weights))
    if bias is not None:
        projected += per_channel("the bias", widened(bias), projected, 2)
    widths = qkv_hidden_sizes or [share("columns", shaped("the weights", weights, None, None)[1], 3)] * 3
    q, k, v = (split_heads("the input", part, num_heads) for part in _parts("the projection", projected, widths))
    if past is not None:
        shaped("past", past, 2, None, None, None, None)
        k, v = appended(widened(slab(past, 0)), k), appended(widened(slab(past, 1)), v)
    scores = _padded_scores(q, k, mask, attention_bias, mask_filter_value, scale)
    scores = windowed(scores, k.shape[2] - q.shape[2], -1, 0 if unidirectional else -1)
    y = narrowed(join_heads(mixed(weights_of(scores), v)), x)
    return (y, narrowed(stacked([k, v], 0), x)) if widths[1] == widths[2] else (y,)


def _head_triple(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """Queries, keys and values by head, however they are packed."""

    def unpacked(name: str, x: Tensor, count: int) -> list[Tensor]:
        shaped(name, x, None, None, heads, count, None)
        return [slab(tensors.transpose(x, (3, 0, 2, 1, 4)), n) for n in range(count)]

    if key is None:
        return unpacked("packed query", query, 3)
    q = split_heads("query", query, heads)
    if value is None:
        return [q, *unpacked("packed key", key, 2)]
    return [q, key, value] if key.rank == 4 else [q, split_heads("key", key, heads), split_heads("value", value, heads)]


@operator(domain="com.microsoft")
def MultiHeadAttention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    triple = _head_triple(query, key, value, num_heads)
    if bias is not None:
        addends = _parts("the bias", bias, [num_heads * x.shape[-1] for x in triple])
        cached = key is not None and key.rank == 4  # Keys and values from an earlier step have their bias already.
        for n in range(1 if cached else 3):
            triple[n] += tensors.reshape(addends[n], (num_heads, 1, triple[n].shape[-1]))
    q, k, v = triple[0], appended(past_key, triple[1]), appended(past_value, triple[2])
    scores = _padded_scores(q, k, mask, attention_bias, mask_filter_value, scale)
    scores = windowed(scores, 0 if past_key is None else past_key.shape[2], -1, 0 if unidirectional else -1)
    return narrowed(join_heads(mixed(weights_of(scores), v)), q), k, v, narrowed(scores, q)


def _cached(past: Tensor | None, new: Tensor, start: Tensor, end: Tensor, capacity: Dim) -> Tensor:
    """Each sequence's cache: the past up to its `start`, what is new up to its `end`, then zeros."""
    batch, heads, length, width = new.shape
    old = full((batch, heads, 0, width), 0, new.dtype) if past is None else past
    kept = shaped("a past key or value", old, batch, heads, None, width)[2]

    def element(i: Dims) -> Expr:
        first, last = (limit[i[0], 0, 0, 0] for limit in (start, end))
        earlier = old[*i[:2], dim.least(i[2], kept - 1), i[3]]
        fresh = new[*i[:2], (-first + i[2]).as_index(length), i[3]]
        return (first > i[2]).where(earlier, (last > i[2]).where(fresh, 0))

    return compute((batch, heads, capacity, width), element)


def _extents(seqlens_k: Tensor, counts: Tensor | None, new: Dims, kept: Dim, total: Dim) -> tuple[Tensor, ...]:
    """For each sequence, where its new tokens start in the cache, and where its valid tokens end."""
    batch, _, length, _ = new
    end = per_sequence("seqlens_k", tensors.reshape(seqlens_k, [batch]), batch) + 1
    start = (end - (length if counts is None else per_sequence("query_seqlens", counts, batch))).maximum(0)

    def checked(first: Expr, last: Expr) -> Expr:
        return first.checked((last >= 0) & (last <= total) & (first <= kept), "seqlens_k does not fit the cache")

    return elementwise(checked, start, end), end


@operator(domain="com.microsoft")
def GroupQueryAttention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, ...]:
    _refuse(k_scale=k_scale, v_scale=v_scale)
    heads = (num_heads, kv_num_heads, kv_num_heads)
    if key is None or value is None:
        width = share("features", query.shape[-1], sum(heads))
        query, key, value = _parts("packed query", query, [count * width for count in heads])
    q, k, v = map(split_heads, ("query", "key", "value"), (query, key, value), heads)
    if q_norm_weight is not None and k_norm_weight is not None:
        q = RMSNormalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = RMSNormalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    kept = 0 if past_key is None else shaped("past_key", past_key, None, None, None, None)[2]
    total = size(total_sequence_length, "total_sequence_length")
    capacity = total if total >= kept else kept
    start, end = _extents(seqlens_k, query_seqlens, k.shape, kept, capacity)
    if do_rotary:
        q, k = (_turned(x, cos, sin, position_ids, start, rotary_interleaved) for x in (q, k))
    filled = start + k.shape[2] if query_seqlens is None else end
    k, v = _cached(past_key, k, start, filled, capacity), _cached(past_value, v, start, filled, capacity)
    scores = soft_capped(scores_of(q, tensors.narrow(k, 2, 0, total), scale or None), softcap)
    if attention_bias is not None:
        scores += narrowed(fitting("attention_bias", attention_bias, scores.shape), scores)
    seen = (key_positions(total) < end).where(scores, MASKED)
    seen = windowed(seen, start, local_window_size - 1, 0 if causal else -1)
    sink = full([num_heads], 0, seen.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    weights = weights_of(seen, None if sink is None else per_channel("head_sink", narrowed(sink, seen), seen))
    y = narrowed(join_heads(mixed(weights, tensors.narrow(v, 2, 0, total))), q)
    return y, k, v, narrowed(weights if qk_output == 2 else seen.eq(MASKED).where(0, scores), q)


def _turned(
    x: Tensor, cos: Tensor | None, sin: Tensor | None, positions: Tensor | None, start: Tensor, interleaved: int
) -> Tensor:
    if cos is None or sin is None:
        raise OperandError("do_rotary needs cos_cache and sin_cache")
    if positions is None:
        positions = tensors.reshape(start, (x.shape[0], 1)) + key_positions(x.shape[2])
    return rotated(x, looked_up(cos, positions), looked_up(sin, positions), interleaved, 2 * cos.shape[-1])
