"""Convolutions."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend.operators.layers import narrowed, per_channel, ranked, shaped, share, widened
from tilewright.compiler.frontend.operators.windows import sliding
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.graph import Tensor, reduction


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
