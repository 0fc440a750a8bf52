"""Convolutions."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import narrowed, per_channel, ranked, shaped, share, widened
from tilewright.compiler.frontend.operators.windows import per_axis, sliding
from tilewright.compiler.frontend.registry import attributes_of, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.graph import Tensor, full, reduction


@attributes_of(sliding)
def convolve(x: Tensor, w: Tensor, *, group: int = 1, **geometry: Any) -> Tensor:
    batch, channels, *space = ranked("the input", x, 3)
    filters, depth, *kernel = shaped("the weights", w, None, share("channels", channels, group), *[None] * len(space))
    per_group = dim.greatest(share("filters", filters, group), 1)
    windows = sliding(tuple(space), tuple(kernel), **geometry)
    padded = windows.padded(x)

    def term(i: Dims, r: Dims) -> Expr:
        return padded[i[0], i[1] // per_group * depth + r[0], *windows.cells(i[2:], r[1:])] * w[i[1], *r]

    return reduction("add", (batch, filters, *windows.counts), (depth, *kernel), term)


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel("the bias", widened(bias), y)


@operator()
def Conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return narrowed(biased(convolve(widened(x), widened(w), **attributes), bias), x)


@operator(since=27)
def CausalConvWithState(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    require_choice(activation, "activation", ("none", "silu", "swish"))
    batch, channels, length = shaped("the input", x, None, None, None)
    taps = shaped("the weights", w, channels, 1, None)[2]
    memory = (batch, channels, (taps - 1) * per_axis("dilation", [dilation], 1, 1)[0])
    past = full(memory, 0, x.dtype) if past is None else past
    shaped("past_state", past, *memory)
    joined = tensors.concat([past, x], 2)
    source, weights = widened(joined), widened(w)
    y = reduction("add", x.shape, [taps], lambda i, r: source[*i[:2], i[2] + r[0] * dilation] * weights[i[1], 0, r[0]])
    y = biased(y, bias)
    return narrowed(y if activation == "none" else y * y.sigmoid(), x), tensors.narrow(joined, 2, length, memory[2])
