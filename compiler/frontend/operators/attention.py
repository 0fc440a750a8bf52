"""Scaled dot-product attention. Within it, tensors have the axes batch, head, position and feature."""

from __future__ import annotations

import numpy as np

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators.layers import fitting, narrowed, shaped, share, widened
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full, reduction

MASKED = -np.inf


def split_heads(name: str, x: Tensor, heads: Dim) -> Tensor:
    batch, length, width = shaped(name, x, None, None, None)
    return tensors.transpose(tensors.reshape(x, (batch, length, heads, share("features", width, heads))), (0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return tensors.reshape(tensors.transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def appended(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else tensors.concat([past, new], 2)


def per_sequence(name: str, counts: Tensor, batch: Dim) -> Tensor:
    """One integer for each sequence, shaped to broadcast against scores."""
    shaped(name, counts, batch)
    return tensors.reshape(counts, (batch, 1, 1, 1)).cast(DType.I64)


def query_positions(length: Dim) -> Tensor:
    return compute((length, 1), lambda i: as_expr(i[0]))


def key_positions(length: Dim) -> Tensor:
    return compute([length], lambda i: as_expr(i[0]))


def scores_of(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """Neighbouring heads of the queries share a head of the keys, if those have fewer."""
    batch, heads, length, width = shaped("the queries", q, None, None, None, None)
    _, shared, total, _ = shaped("the keys", k, batch, None, None, width)
    group, a, b = share("heads", heads, shared), widened(q), widened(k)
    shape = (batch, heads, length, total)
    products = reduction("add", shape, [width], lambda i, r: a[*i[:3], r[0]] * b[i[0], i[1] // group, i[3], r[0]])
    return products * (1 / full((), width, a.dtype).sqrt() if scale is None else scale)


def soft_capped(scores: Tensor, cap: float) -> Tensor:
    return (scores / cap).tanh() * cap if cap > 0 else scores


def windowed(scores: Tensor, offset: Tensor | Dim, left: int, right: int) -> Tensor:
    """Each query, which stands `offset` further on, sees this many keys to either side. Negative counts mean all."""
    own, keys = query_positions(scores.shape[2]) + offset, key_positions(scores.shape[3])
    if right >= 0:
        scores = (keys - own <= right).where(scores, MASKED)
    return (own - keys <= left).where(scores, MASKED) if left >= 0 else scores


def weights_of(scores: Tensor, sink: Tensor | None = None) -> Tensor:
    """Softmax, but a query that sees no key gets zeros. A sink is one more score, whose weight goes nowhere."""
    largest = tensors.reduce("larger", scores, [-1]).larger(float(np.finfo(scores.dtype.numpy).min))
    if sink is not None:
        largest = largest.larger(sink)
    powers = (scores - largest).exp()
    total = tensors.reduce("add", powers, [-1])
    return powers * (1 / (total.eq(0).where(1, total) if sink is None else total + (sink - largest).exp()))


def mixed(weights: Tensor, v: Tensor) -> Tensor:
    batch, heads, length, total = weights.shape
    _, shared, _, width = shaped("the values", v, batch, None, total, None)
    group, b = share("heads", heads, shared), narrowed(v, weights)
    shape = (batch, heads, length, width)
    return reduction("add", shape, [total], lambda i, r: weights[*i[:3], r[0]] * b[i[0], i[1] // group, r[0], i[3]])


def _with_mask(scores: Tensor, mask: Tensor) -> Tensor:
    """A mask that is too short hides the remaining keys."""
    bias = narrowed(mask.where(0.0, MASKED) if mask.dtype is DType.BOOL else mask, scores)
    if bias.rank:
        none = (0,) * bias.rank
        missing = dim.greatest(scores.shape[3] - bias.shape[-1], 0)
        bias = tensors.pad(bias, none, (*none[1:], missing), MASKED)
    return scores + fitting("attn_mask", bias, scores.shape)


@operator(since=23)
def Attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if (past_key is None) != (past_value is None) or not (past_key is None or nonpad_kv_seqlen is None):
        raise OperandError("past_key and past_value must come together, and without nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4):
        raise OperandError(f"qk_matmul_output_mode must be from 0 to 3, not {qk_matmul_output_mode}")
    packed = q.rank == 3
    if packed:
        q, k, v = split_heads("Q", q, q_num_heads), split_heads("K", k, kv_num_heads), split_heads("V", v, kv_num_heads)
    k, v = appended(past_key, k), appended(past_value, v)
    raw = scores_of(q, k, scale)
    capped = soft_capped(raw, softcap)
    scores = capped if mask is None else _with_mask(capped, mask)
    offset: Tensor | Dim = 0 if past_key is None else past_key.shape[2]
    if nonpad_kv_seqlen is not None:
        valid = per_sequence("nonpad_kv_seqlen", nonpad_kv_seqlen, q.shape[0])
        scores, offset = (key_positions(k.shape[2]) < valid).where(scores, MASKED), valid - q.shape[2]
    scores = windowed(scores, offset, left_window_size, 0 if is_causal else right_window_size)
    precise = scores.cast(DType.F64) if element_type(softmax_precision) is DType.F64 else scores
    weights = narrowed(weights_of(precise), scores)
    y = narrowed(mixed(weights, v), q)
    return join_heads(y) if packed else y, k, v, narrowed((raw, capped, scores, weights)[qk_matmul_output_mode], q)
