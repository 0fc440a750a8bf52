"""GroupQueryAttention, the attention of the decoders that onnxruntime-genai's builder writes, and its cache."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.frontend.operators.arguments import refuse, size
from tilewright.compiler.frontend.operators.attention import (
    MASKED,
    join_heads,
    key_positions,
    mixed,
    per_sequence,
    query_positions,
    scores_of,
    soft_capped,
    split_heads,
    weights_of,
    windowed,
)
from tilewright.compiler.frontend.operators.caches import cached
from tilewright.compiler.frontend.operators.layers import (
    fitting,
    looked_up,
    narrowed,
    per_channel,
    shaped,
    share,
    split_features,
    widened,
)
from tilewright.compiler.frontend.operators.normalization import RMSNormalization
from tilewright.compiler.frontend.operators.quantization import saturated
from tilewright.compiler.frontend.operators.rotary import rotated
from tilewright.compiler.frontend.registry import MICROSOFT, operator
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.composites import CachedAttention, Sight, composite
from tilewright.compiler.ir.dim import Dim, Dims, Index
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, elementwise, full, reduction


@dataclass(frozen=True)
class _Span:
    """For each sequence, the rows of the cache where its new tokens start, and where its valid tokens end."""

    start: Tensor
    end: Tensor

    def within(self, kept: Dim, capacity: Dim) -> _Span:
        def checked(first: Expr, last: Expr) -> Expr:
            fits = (last >= 0) & (last <= capacity) & (first <= kept)
            return first.checked(fits, "seqlens_k does not fit the cache")

        return _Span(elementwise(checked, self.start, self.end), self.end)


def _evicted(tokens: Tensor, capacity: Dim, window: int) -> Tensor:
    """How many positions a sliding-window cache has dropped. When full, it drops all outside the window."""
    if window < 1 or capacity < window:
        raise OperandError(f"sliding_window_cache needs a local_window_size from 1 to the cache's {capacity} rows")
    stride = capacity - window + 1
    return ((tokens - capacity).maximum(0) + (stride - 1)) / stride * stride


def _from(x: Tensor, axis: int, origin: Tensor, length: Dim) -> Tensor:
    """`length` positions along an axis, from each sequence's own origin. Those past the end repeat the last."""

    def element(i: Dims) -> Expr:
        position = (origin[i[0], 0, 0, 0] + i[axis]).as_index(x.shape[axis])
        return x.broadcast_at(tensors.spliced(i, axis, position))

    return compute(tensors.spliced((origin.shape[0], *x.shape[1:]), axis, length), element)


def _stored(x: Tensor, scale: Tensor | None) -> Tensor:
    return x if scale is None else saturated(widened(x) / _per_feature(scale, x), None, DType.I8)


def _restored(cache: Tensor, scale: Tensor | None) -> Tensor:
    return cache if scale is None else cache.cast(DType.F32) * _per_feature(scale, cache)


def _per_feature(scale: Tensor, x: Tensor) -> Tensor:
    return widened(tensors.reshape(scale, () if scale.size == 1 else (x.shape[1], 1, x.shape[3])))


def _positions(given: Tensor | None, start: Tensor, length: Dim, is_first_prompt: Expr) -> Tensor:
    """A first prompt counts up from the first of the given positions."""
    if given is None:
        return tensors.reshape(start, (start.shape[0], 1)) + key_positions(length)
    shaped("position_ids", given, None, None)
    counted = compute([length], lambda i: given[0, 0].cast(DType.I64) + i[0])
    return full((), is_first_prompt).where(counted, tensors.narrow(given, 1, 0, dim.least(length, given.shape[1])))


@operator(domain=MICROSOFT)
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
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Tensor, ...]:
    """Keys and values of length 0 borrow another layer's cache: the queries are then its last positions."""
    if (k_quant_type != "NONE", v_quant_type != "NONE") != (k_scale is not None, v_scale is not None):
        raise OperandError("k_scale and v_scale must be given for just a quantized cache")
    refuse(kv_cache_bit_width=kv_cache_bit_width not in (0, 8), qk_output=sliding_window_cache and qk_output)
    q, k, v = _by_head(query, key, value, (num_heads, kv_num_heads, kv_num_heads))
    if q_norm_weight is not None and k_norm_weight is not None:
        q = RMSNormalization(q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = RMSNormalization(k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon)
    batch, _, length, _ = q.shape
    total = size(total_sequence_length, "total_sequence_length")
    end = per_sequence("seqlens_k", tensors.reshape(seqlens_k, [batch]), batch) + 1
    count = length if query_seqlens is None else per_sequence("query_seqlens", query_seqlens, batch)
    start = (end - count).maximum(0)
    if do_rotary:
        positions = _positions(position_ids, start, length, as_expr(length).eq(total) & (query_seqlens is None))
        q, k = (_turned(x, cos, sin, positions, rotary_interleaved) for x in (q, k))

    kept = 0 if past_key is None else shaped("past_key", past_key, None, None, None, None)[2]
    if sliding_window_cache:  # Rows count from the oldest that is left, and the step is staged behind them.
        origin = _evicted(start, kept, local_window_size)
        capacity = reach = kept + length
        span = _Span(start - origin, end - origin).within(kept, capacity)
        attention_bias = None if attention_bias is None else _from(attention_bias, 3, origin, reach)
    else:
        capacity, reach = dim.greatest(total, kept), total
        span = _Span(start, end).within(kept, capacity)
    first = span.end if k.shape[2] == 0 else span.start
    last = first + k.shape[2] if query_seqlens is None else span.end
    caches = [cached(past_key, _stored(k, k_scale), first, last, capacity)]
    caches.append(cached(past_value, _stored(v, v_scale), first, last, capacity))
    k, v = (_restored(tensors.narrow(x, 2, 0, reach), by) for x, by in zip(caches, (k_scale, v_scale), strict=True))
    v = (query_positions(reach) < span.end).where(v, 0)  # A shared buffer may hold anything there.

    scores = soft_capped(scores_of(q, k, scale or None), softcap)
    if attention_bias is not None:
        scores += narrowed(fitting("attention_bias", attention_bias, scores.shape), scores)
    seen = (key_positions(reach) < span.end).where(scores, MASKED)
    seen = windowed(seen, span.start, local_window_size - 1, 0 if causal else -1)
    sink = full([num_heads], 0, seen.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    weights = weights_of(seen, None if sink is None else per_channel("head_sink", narrowed(sink, seen), seen))
    y = join_heads(mixed(weights, v))
    is_plain = attention_bias is None and k_scale is None and v_scale is None
    if is_plain and y.dtype is DType.F32 and v.shape[3] == q.shape[3]:
        sinks = None if sink is None else narrowed(sink, seen)
        sight = Sight(span.start, span.end, reach, local_window_size - 1, bool(causal))
        factor = scale or dim.value_of(q.shape[3]) ** -0.5
        y = composite(y, CachedAttention(widened(q), caches[0], caches[1], sinks, sight, factor, softcap))
    if sliding_window_cache:
        caches = [_from(x, 2, _evicted(end, kept, local_window_size) - origin, kept) for x in caches]
    return narrowed(y, q), *caches, narrowed(weights if qk_output == 2 else seen.eq(MASKED).where(0, scores), q)


@operator(domain=MICROSOFT)
def SparseAttention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    total_sequence_length: Tensor,
    lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    sparse_block_size: int,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
) -> tuple[Tensor, ...]:
    """The heads take turns among the layouts. Each lists the visible blocks of scores, as a CSR matrix does."""
    layouts, edges = shaped("block_row_indices", row_starts, None, None)
    entries = shaped("block_col_indices", columns, layouts, None)[1]
    batch, length, _ = shaped("query", query, None, None, None)
    total, blocks = size(total_sequence_length, "total_sequence_length"), edges - 1
    if total > blocks * sparse_block_size:
        raise OperandError("total_sequence_length exceeds the sparse layout")

    def is_listed(i: Dims, r: Dims) -> Expr:
        in_row = (row_starts[i[0], i[1]] <= r[0]) & (row_starts[i[0], i[1] + 1] > r[0])
        return in_row & columns[i[0], r[0]].eq(i[2])

    visible = reduction("or", (layouts, blocks, blocks), [entries], is_listed)
    start = (per_sequence("key_total_sequence_lengths", lengths, batch) - length).maximum(0)

    def bias(i: Dims) -> Expr:
        position = (start[i[0], 0, 0, 0] + i[2]).as_index(total)
        return visible[i[1] % layouts, position // sparse_block_size, i[3] // sparse_block_size].where(0.0, MASKED)

    return GroupQueryAttention(
        query,
        key,
        value,
        past_key,
        past_value,
        lengths - 1,
        total_sequence_length,
        cos,
        sin,
        attention_bias=compute((batch, num_heads, length, total), bias),
        kv_num_heads=kv_num_heads,
        num_heads=num_heads,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
        scale=scale,
    )[:3]


def _by_head(query: Tensor, key: Tensor | None, value: Tensor | None, heads: tuple[int, ...]) -> list[Tensor]:
    if key is None or value is None:
        width = share("features", query.shape[-1], sum(heads))
        query, key, value = split_features("packed query", query, [count * width for count in heads])
    parts = map(split_heads, ("query", "key", "value"), (query, key, value), heads)
    return [tensors.narrow(x, 3, 0, guards.concrete(x.shape[3])) if isinstance(x.shape[3], Index) else x for x in parts]


def _turned(x: Tensor, cos: Tensor | None, sin: Tensor | None, positions: Tensor, interleaved: int) -> Tensor:
    if cos is None or sin is None:
        raise OperandError("do_rotary needs cos_cache and sin_cache")
    if x.shape[2] == 0:
        return x
    return rotated(x, looked_up(cos, positions), looked_up(sin, positions), interleaved, 2 * cos.shape[-1])
