"""Linear attention: a recurrence on one matrix for each head."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import fitting, narrowed, shaped, share, widened
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import guards, tensors
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, full, loop_counter, placeholder, reduction


def _read(state: Tensor, probes: Tensor) -> Tensor:
    """Each probe times the matrix of its head. Neighbouring probes share a head if there are more of them."""
    (batch, heads, depth), group = probes.shape, share("heads", probes.shape[1], state.shape[1])
    shape = (batch, heads, state.shape[3])
    return reduction("add", shape, [depth], lambda i, r: probes[*i[:2], *r] * state[i[0], i[1] // group, *r, i[2]])


@operator(since=27)
def LinearAttention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    require_choice(update_rule, "update_rule", ("linear", "gated", "delta", "gated_delta"))
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise OperandError("decay must be given for just the gated rules, and beta for just the delta rules")
    batch, trips, features = shaped("query", query, None, None, None)
    depth, heads, step = share("features", features, q_num_heads), v_num_heads or kv_num_heads, loop_counter()
    shaped("key", key, batch, trips, kv_num_heads * depth)

    def now(name: str, x: Tensor, own_heads: Dim, wanted: Dim) -> Tensor:
        """This step's vector for each of the wanted heads."""
        width = share("features", shaped(name, x, batch, trips, None)[2], own_heads)
        group, wide = share("heads", wanted, own_heads), widened(x)
        return compute((batch, wanted, width), lambda i: wide[i[0], step, i[1] // group * width + i[2]])

    k, v = now("key", key, kv_num_heads, heads), now("value", value, heads, heads)
    past = full((batch, heads, depth, v.shape[2]), 0, query.dtype) if past_state is None else past_state
    state = placeholder("state", v.dtype, shaped("past_state", past, batch, heads, depth, v.shape[2]))
    kept = state
    if decay is not None:
        rates = fitting("decay", now("decay", decay, heads, heads), k.shape)
        kept = state * tensors.reshape(rates.exp(), (*rates.shape, 1))
    if beta is not None:
        rates = now("beta", beta, 1 if guards.same(beta.shape[-1], 1) else heads, heads)
        v = fitting("beta", rates, (batch, heads, 1)) * (v - _read(kept, k))
    update = compute(state.shape, lambda i: kept[i] + k[i[:3]] * v[*i[:2], i[3]])
    y = _read(update, now("query", query, q_num_heads, max(q_num_heads, heads)))
    y *= scale or 1 / full((), depth, y.dtype).sqrt()
    records = [y, update] if outputs > 2 else [y]
    final, *stacks = tensors.repeat(trips, step, [(state, widened(past), update)], records)
    ys, *history = (tensors.transpose(stack, (1, 0, *range(2, stack.rank))) for stack in stacks)
    ys = tensors.reshape(ys, (batch, trips, y.shape[1] * y.shape[2]))
    return narrowed(ys, query), *[narrowed(states, past) for states in (final, *history)]
