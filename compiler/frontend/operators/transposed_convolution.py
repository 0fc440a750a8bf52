"""ConvTranspose, as an ordinary convolution for each phase of the output. No inserted zero is ever multiplied."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.convolution import biased
from tilewright.compiler.frontend.operators.layers import narrowed, ranked, shaped, share, widened
from tilewright.compiler.frontend.operators.windows import (
    AUTO_PADS,
    Ints,
    bordered,
    check_kernel,
    per_axis,
    split_padding,
)
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, reduction

_WIDE = 16  # This many filters fill a vector without the help of phases that read the same input.


@dataclass(frozen=True)
class _Phases:
    """One axis. Input cell `i` and kernel position `k` add to output cell `i * stride + k * dilation - crop`.

    Kernel positions `count` apart reach the same output cells, and are the taps of one phase. Each step along the
    input gives one cell for each phase. With stride 2 and an odd crop, the first and last step would each be half
    wasted; `stagger` then pairs the second phase of a step with the first of the next.
    """

    size: Dim
    kernel: int
    stride: int
    dilation: int
    crop: int
    length: Dim
    stagger: int

    @property
    def grain(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def count(self) -> int:
        return self.stride // self.grain

    @property
    def taps(self) -> int:
        return -(-self.kernel // self.count)

    @property
    def first(self) -> int:
        return -((self.stagger + (self.count - 1) * self.dilation - self.crop) // self.stride)

    @property
    def steps(self) -> Dim:
        return (self.crop + self.length - 1 - self.stagger) // self.stride + 1 - self.first

    def source(self, step: Dim, phase: Dim, tap: Dim) -> Dim:
        """The input cell, which may lie outside the input."""
        return self.first + step + phase * self.stagger - (self.taps - 1 - tap) * (self.dilation // self.grain)

    def weight(self, phase: Dim, tap: Dim) -> Dim:
        return (self.taps - 1 - tap) * self.count + (1 - phase if self.stagger else phase)

    @property
    def borders(self) -> tuple[Dim, Dim]:
        last = self.source(self.steps - 1, self.count - 1, self.taps - 1)
        return dim.greatest(-self.source(0, 0, 0), 0), dim.greatest(last + 1 - self.size, 0)

    def origin(self, cell: Dim) -> tuple[Dim, Dim]:
        """The step and the phase that give an output cell, if any does."""
        position = cell + self.crop - self.stagger
        phase = position // self.grain * pow(self.dilation // self.grain, -1, self.count) % self.count
        step = (position - phase * self.dilation) // self.stride - self.first
        return step if self.dilation == 1 else dim.clamp(step, 0, self.steps - 1), phase


def _convolve_phases(x: Tensor, w: Tensor, group: int, axes: list[_Phases]) -> Tensor:
    """The result has the axes batch and filter, then a step and a phase for each spatial axis."""
    depth, per_group = share("channels", x.shape[1], group), dim.greatest(w.shape[1], 1)
    before, after = zip(*(axis.borders for axis in axes), strict=True)
    padded = bordered(x, (0, 0, *before), (0, 0, *after))
    whole = bordered(w, (0,) * w.rank, (0, 0, *[axis.taps * axis.count - axis.kernel for axis in axes]))

    def weight(i: Dims) -> Expr:
        positions = map(_Phases.weight, axes, i[2:], i[2 + len(axes) :])
        return whole[i[0] // per_group * depth + i[1], i[0] % per_group, *positions]

    filters, taps = w.shape[1] * group, [axis.taps for axis in axes]
    weights = compute((filters, depth, *[axis.count for axis in axes], *taps), weight)

    def term(i: Dims, r: Dims) -> Expr:
        cells = tensors.shifted(before)(tuple(map(_Phases.source, axes, i[2::2], i[3::2], r[1:])))
        return padded[i[0], i[1] // per_group * depth + r[0], *cells] * weights[i[1], r[0], *i[3::2], *r[1:]]

    space = [extent for axis in axes for extent in (dim.greatest(axis.steps, 1), axis.count)]
    return reduction("add", (x.shape[0], filters, *space), (depth, *taps), term)


def _interleaved(phases: Tensor, axes: list[_Phases]) -> Tensor:
    def element(i: Dims) -> Expr:
        reached = as_expr(True)
        for axis, cell in zip(axes, i[2:], strict=True):
            reached &= as_expr((cell + axis.crop) % axis.grain).eq(0)
        origins = map(_Phases.origin, axes, i[2:])
        return reached.where(phases[*i[:2], *[index for origin in origins for index in origin]], 0)

    return compute((*phases.shape[:2], *[axis.length for axis in axes]), element)


@operator()
def ConvTranspose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    _, channels, *space = ranked("the input", x, 3)
    rank = len(space)
    _, per_group, *kernel = shaped("the weights", w, channels, *[None] * (rank + 1))
    require_choice(auto_pad, "auto_pad", AUTO_PADS)
    check_kernel(tuple(kernel), rank, kernel_shape)
    steps, gaps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    widths = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    extra = per_axis("output_padding", output_padding, rank, 0)

    def phases(n: int) -> _Phases:
        size, taps, stride = space[n], guards.concrete(kernel[n]), steps[n]
        whole = (size - 1) * stride + (taps - 1) * gaps[n] + 1 + extra[n]
        crop, length = widths[n], whole - widths[n] - widths[rank + n]
        if output_shape or auto_pad.startswith("SAME"):
            length = per_axis("output_shape", output_shape[-rank:], rank, 0)[n] if output_shape else size * stride
            crop = guards.concrete(split_padding(dim.greatest(whole - length, 0), auto_pad)[0])
        if size == 1:
            stride = taps * gaps[n]  # A lone cell never moves, and this stride leaves each phase a single tap.
        stagger = (stride, gaps[n], crop % 2) == (2, 1, 1) and dim.value_of(per_group) >= _WIDE
        return _Phases(size, taps, stride, gaps[n], crop, length, int(stagger))

    axes = [phases(n) for n in range(rank)]
    return narrowed(biased(_interleaved(_convolve_phases(widened(x), widened(w), group, axes), axes), bias), x)
