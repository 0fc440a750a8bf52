"""The geometry that convolution and pooling share: windows that slide over the trailing axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.compiler.frontend import limits
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.arithmetic import Number
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor

Ints = tuple[int, ...]
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


@dataclass(frozen=True)
class Slide:
    """`count` windows along an axis of `size` cells, with `before` and `after` cells of declared padding.

    `borders` are the widths of the padding in memory. They cover every window, and do not vary with a free size.
    """

    size: Dim
    kernel: Dim
    stride: int
    dilation: int
    count: Dim
    before: Dim
    after: Dim
    borders: tuple[Dim, Dim]

    def cell(self, window: Dim, tap: Dim) -> Dim:
        """Counted from the start of the input, so negative in the padding."""
        return window * self.stride + tap * self.dilation - self.before


def bordered(x: Tensor, before: Dims, after: Dims, fill: Number = 0) -> Tensor:
    """Padding that attributes ask for, which a large stride can keep from showing in the size of the result."""
    padded = tensors.pad(x, before, after, fill)
    limits.check_tensor(x.dtype, [dim.value_of(extent) for extent in padded.shape])
    return padded


class Windows(tuple[Slide, ...]):
    @property
    def kernel(self) -> Dims:
        return tuple(slide.kernel for slide in self)

    @property
    def counts(self) -> Dims:
        return tuple(slide.count for slide in self)

    def cells(self, window: Dims, tap: Dims) -> Dims:
        """Indices into the padded tensor."""
        return tuple(slide.cell(w, t) + slide.borders[0] for slide, w, t in zip(self, window, tap, strict=True))

    def padded(self, x: Tensor, fill: Number = 0) -> Tensor:
        leading = (0,) * (x.rank - len(self))
        before, after = zip(*(slide.borders for slide in self), strict=True)
        return bordered(x, (*leading, *before), (*leading, *after), fill)


def per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Ints:
    """An attribute with `count` values, which default to the least that is allowed."""
    if values and (len(values) != count or min(values) < least):
        raise OperandError(f"{name} must be {count} integers of at least {least}, not {list(values)}")
    return tuple(values or (least,) * count)


def check_kernel(kernel: Dims, rank: int, declared: Ints | None = None) -> None:
    if not rank or len(kernel) != rank or any(size < 1 for size in kernel):
        raise OperandError(f"a kernel of shape {list(kernel)} cannot slide over {rank} spatial axes")
    if declared and (len(declared) != rank or not all(map(guards.same, kernel, declared))):
        raise OperandError(f"kernel_shape is {list(declared)}, but the weights have {list(kernel)}")


def split_padding(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def sliding(
    space: Dims,
    kernel: Dims,
    pooling: bool = False,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Windows:
    """The windows that ONNX's attributes describe. A pool whose window exceeds its image rounds up, as `ceil_mode`."""
    rank = len(space)
    require_choice(auto_pad, "auto_pad", AUTO_PADS)
    check_kernel(kernel, rank, kernel_shape)
    steps, gaps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    explicit = auto_pad in ("NOTSET", "")
    widths = per_axis("pads", pads if explicit else None, 2 * rank, 0)

    def slide(size: Dim, taps: Dim, stride: int, dilation: int, before: Dim, after: Dim) -> Slide:
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = dim.ceil_div(size, stride)
            total = dim.greatest((count - 1) * stride + span - size, 0)
            borders = split_padding(total if isinstance(total, int) else span - 1, auto_pad)
            return Slide(size, taps, stride, dilation, count, *split_padding(total, auto_pad), borders)
        # With ceil_mode the last window may hang over the end, but must start before the end padding does.
        rounds_up = (ceil_mode and explicit) or (pooling and stride > 1 and before + size + after < span)
        overhang = dim.clamp(span - after - 1, 0, stride - 1) if rounds_up else 0
        count = (before + size + after + overhang - span) // stride + 1
        if count < 0:
            raise OperandError(f"a window of {span} cells does not fit into {before + size + after}")
        if overhang and isinstance(size, int):  # Taps beyond the declared padding never count, however many there are.
            taps = dim.least(taps, dim.ceil_div(before + size + after, dilation))
            span = (taps - 1) * dilation + 1
        needed = (count - 1) * stride + span - before - size
        borders = before, max(needed, 0) if isinstance(needed, int) else after + overhang
        return Slide(size, taps, stride, dilation, count, before, after, borders)

    return Windows(map(slide, space, kernel, steps, gaps, widths[:rank], widths[rank:]))
