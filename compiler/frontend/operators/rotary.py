"""Rotary position embeddings."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.arguments import require_count
from tilewright.compiler.frontend.operators.attention import join_heads, key_positions, split_heads
from tilewright.compiler.frontend.operators.layers import fitting, looked_up, narrowed, row_of, shaped, share, widened
from tilewright.compiler.frontend.registry import MICROSOFT, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: Dim = 0) -> Tensor:
    """Turn pairs among the first `width` features of each head. The angles are by batch, position and pair."""
    batch, _, length, features = shaped("the input", x, None, None, None, None)
    half = share("rotated features", width or features, 2)
    if half < 0 or 2 * half > features:
        raise OperandError(f"cannot rotate {2 * half} of {features} features")

    def for_each_head(name: str, table: Tensor) -> Tensor:
        shaped(name, table, None, None, half)
        table = fitting(name, widened(table), (batch, length, half))
        return tensors.reshape(table, (table.shape[0], 1, *table.shape[1:]))

    cos, sin = for_each_head("cos_cache", cos), for_each_head("sin_cache", sin)
    step, second = (2, 1) if interleaved else (1, half)
    a, b = (tensors.narrow(widened(x), 3, start, half, step) for start in (0, second))
    return tensors.assemble(
        x.shape,
        [
            (narrowed(a * cos - b * sin, x), lambda i: (*i[:3], i[3] * step)),
            (narrowed(a * sin + b * cos, x), lambda i: (*i[:3], i[3] * step + second)),
            (tensors.narrow(x, 3, 2 * half, features - 2 * half), tensors.shifted((0, 0, 0, 2 * half))),
        ],
    )


@operator(since=23)
def RotaryEmbedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: Dim = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if position_ids is not None:
        cos, sin = looked_up(cos, position_ids), looked_up(sin, position_ids)
    if x.rank != 3:
        return rotated(x, cos, sin, interleaved, rotary_embedding_dim)
    return join_heads(rotated(split_heads("the input", x, num_heads), cos, sin, interleaved, rotary_embedding_dim))


@operator("RotaryEmbedding", domain=MICROSOFT)
def MicrosoftRotaryEmbedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single position is that of the first token. `scale` and `is_packed_batching` do not affect the result."""
    pairs = shaped("cos_cache", cos, None, None)[1]
    if position_ids.rank < 2:
        position_ids = tensors.reshape(position_ids, (1, 1)).cast(DType.I64) + key_positions(x.shape[-2])
    heads = num_heads or share("features", x.shape[-1], 2 * pairs) if x.rank == 3 else 0
    cos, sin = _angles(cos, rotary_embedding_dim), _angles(sin, rotary_embedding_dim)
    return RotaryEmbedding(
        x, cos, sin, position_ids, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


def _angles(table: Tensor, rotated_features: int) -> Tensor:
    """A table that is as wide as the whole head is read as ONNX Runtime reads it: in rows of the rotated width."""
    (rows, width), pairs = shaped("a cache", table, None, None), rotated_features // 2
    if not 0 < pairs < width:
        return table
    return compute((rows, pairs), lambda i: table[dim.unflatten(i[0] * pairs + i[1], table.shape)])


@operator(domain=MICROSOFT)
def MRotaryEmbedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: tuple[int, ...],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Each pair of features turns by one of a token's three positions: in time, height or width."""
    require_count(mrope_section, "mrope_section", 3)
    _, batch, length = shaped("position_ids", position_ids, 3, None, None)
    time, height, width = mrope_section
    pairs = time + height + width

    def position(i: Dims) -> Expr:
        pair, turn = as_expr(i[2]), as_expr(i[2] % 3)
        by_height = turn.eq(1) & (pair < 3 * height) if mrope_layout else pair >= time
        by_width = turn.eq(2) & (pair < 3 * width) if mrope_layout else pair >= time + height
        t, h, w = (position_ids[n, *i[:2]] for n in range(3))
        return by_width.where(w, by_height.where(h, t))

    def per_token(table: Tensor) -> Tensor:
        shaped("a cache", table, None, pairs)
        return compute((batch, length, pairs), lambda i: table[row_of(table, position(i)), i[2]]) * scale

    heads = num_heads or share("features", x.shape[-1], 2 * pairs) if x.rank == 3 else 0
    cos, sin = (per_token(_angles(table, rotary_embedding_dim)) for table in (cos, sin))
    return RotaryEmbedding(
        x, cos, sin, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )
