"""The attention operators that ONNX Runtime's transformer optimizer and quantizer write into models."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend.operators.arguments import refuse, size
from tilewright.compiler.frontend.operators.attention import (
    appended,
    join_heads,
    key_positions,
    mixed,
    per_sequence,
    query_positions,
    scores_of,
    split_heads,
    weights_of,
    windowed,
)
from tilewright.compiler.frontend.operators.caches import overwritten
from tilewright.compiler.frontend.operators.fused_integers import MatMulIntegerToFloat
from tilewright.compiler.frontend.operators.layers import (
    fitting,
    narrowed,
    per_channel,
    shaped,
    share,
    slab,
    split_features,
    stacked,
    widened,
)
from tilewright.compiler.frontend.operators.products import matmul
from tilewright.compiler.frontend.registry import MICROSOFT, attributes_of, operator
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute


def _visible(mask: Tensor, batch: Dim, total: Dim) -> Tensor:
    """From a mask of ones and zeros, or from each sequence's end, followed perhaps by each one's start."""
    if mask.rank in (2, 3):
        return tensors.reshape(mask, (mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])) > 0
    if guards.same(shaped("the mask", mask, None)[0], 3 * batch + 2):  # The rest are offsets into packed sequences.
        mask = tensors.narrow(mask, 0, 0, batch)
    bounded = not guards.same(mask.shape[0], batch)
    end, *start = (
        per_sequence("the mask", x, batch) for x in split_features("the mask", mask, [batch] * (1 + bounded))
    )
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


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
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
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    widths = qkv_hidden_sizes or [share("columns", projected.shape[-1], 3)] * 3
    q, k, v = (
        split_heads("the input", part, num_heads) for part in split_features("the projection", projected, widths)
    )
    if past is not None:
        shaped("past", past, 2, None, None, None, None)
        k, v = appended(widened(slab(past, 0)), k), appended(widened(slab(past, 1)), v)
    scores = _padded_scores(q, k, mask, attention_bias, mask_filter_value, scale)
    scores = windowed(scores, k.shape[2] - q.shape[2], -1, 0 if unidirectional else -1)
    y = join_heads(mixed(weights_of(scores), v))
    return (y, stacked([k, v], 0)) if widths[1] == widths[2] else (y,)


@operator("Attention", domain=MICROSOFT)
@attributes_of(_self_attention)
def ProjectedAttention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    shaped("the input", x, None, None, shaped("the weights", weights, None, None)[0])
    projected = matmul(widened(x), widened(weights))
    if bias is not None:
        projected += per_channel("the bias", widened(bias), projected, 2)
    return tuple(narrowed(y, x) for y in _self_attention(projected, mask, past, attention_bias, **attributes))


@operator(domain=MICROSOFT)
@attributes_of(_self_attention)
def QAttention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    projected = widened(MatMulIntegerToFloat(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias))
    return tuple(narrowed(y, bias) for y in _self_attention(projected, mask, past, None, **attributes))


def _head_triple(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """Queries, keys and values by head, however they are packed."""

    def unpacked(name: str, x: Tensor, count: int) -> list[Tensor]:
        shaped(name, x, None, None, heads, count, None)
        return [slab(tensors.transpose(x, (3, 0, 2, 1, 4)), n) for n in range(count)]

    if key is None and query.rank == 3:
        width = share("features", query.shape[2], 3)
        return [split_heads("packed query", x, heads) for x in split_features("packed query", query, [width] * 3)]
    if key is None:
        return unpacked("packed query", query, 3)
    q = split_heads("query", query, heads)
    if value is None:
        return [q, *unpacked("packed key", key, 2)]
    return [q, key, value] if key.rank == 4 else [q, split_heads("key", key, heads), split_heads("value", value, heads)]


@operator(domain=MICROSOFT)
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
    triple = _head_triple(query, key, value, num_heads)
    if bias is not None:
        addends = split_features("the bias", bias, [num_heads * x.shape[-1] for x in triple])
        cached = key is not None and key.rank == 4  # Keys and values from an earlier step have their bias already.
        for n in range(1 if cached else 3):
            triple[n] += tensors.reshape(addends[n], (num_heads, 1, triple[n].shape[-1]))
    q, k, v = triple
    if past_key is None or past_value is None or past_sequence_length is None:
        earlier = 0 if past_key is None else past_key.shape[2]
        present = appended(past_key, k), appended(past_value, v)
        k, v = present
    else:
        earlier = size(past_sequence_length, "past_sequence_length")
        total = earlier + k.shape[2]
        present = _overwritten(past_key, k, earlier), _overwritten(past_value, v, earlier)
        k, v = (_of_own_beam(tensors.narrow(x, 2, 0, total), cache_indirection, earlier) for x in present)
    scores = _padded_scores(q, k, mask, attention_bias, mask_filter_value, scale)
    if unidirectional:
        scores = _causal(scores, earlier)
    return narrowed(join_heads(mixed(weights_of(scores), v)), q), *present, narrowed(scores, q)


def _causal(scores: Tensor, earlier: Dim) -> Tensor:
    """The last query sees every key, also where there are more new keys than queries."""
    length, total = scores.shape[2:]
    if guards.same(total, earlier + length):
        return windowed(scores, earlier, -1, 0)
    is_last = query_positions(length).eq(length - 1)
    return windowed(scores, is_last.where(total, earlier), -1, 0)


def _overwritten(buffer: Tensor, new: Tensor, start: Dim) -> Tensor:
    capacity = shaped("a past key or value", buffer, *new.shape[:2], None, new.shape[3])[2]
    if start < 0 or start + new.shape[2] > capacity:
        raise OperandError("past_sequence_length does not fit the cache")
    return overwritten(buffer, new, start)


def _of_own_beam(cache: Tensor, indirection: Tensor | None, earlier: Dim) -> Tensor:
    """In a beam search, each earlier position lies in the cache of the beam that `indirection` names."""
    if indirection is None:
        return cache
    batch, beams, reach = shaped("cache_indirection", indirection, None, None, None)
    if not guards.same(batch * beams, cache.shape[0]) or reach < earlier:
        raise OperandError("cache_indirection does not fit the cache")

    def element(i: Dims) -> Expr:
        entry = i[0] // beams
        beam = indirection[entry, i[0] % beams, dim.least(i[2], reach - 1)].as_index(beams)
        return (as_expr(i[2]) < earlier).where(cache[entry * beams + beam, *i[1:]], cache[i])

    return compute(cache.shape, element)


@operator(domain=MICROSOFT)
def DecoderMaskedMultiHeadAttention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    output_qk: int = 0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
) -> tuple[Tensor, ...]:
    """MultiHeadAttention for one token. Its operands and outputs already say what the width and the flags repeat."""
    cache = past_key, past_value, past_sequence_length, cache_indirection
    operands = query, key, value, bias, mask, attention_bias, *cache
    return MultiHeadAttention(*operands, num_heads=num_heads, mask_filter_value=mask_filter_value, scale=scale)
