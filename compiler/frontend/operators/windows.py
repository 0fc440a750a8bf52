"""The geometry that convolution and pooling share: windows that slide over the trailing axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
    """The windows along one axis of `size` cells, with `before` and `after` cells of padding around them."""

    size: Dim
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    ceil_mode: bool = False

    @property
    def span(self) -> Dim:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        if not self.ceil_mode:
            return (self.before + self.size + self.after - self.span) // self.stride + 1
        # The last window may hang over the end, but must start before the end padding does.
        reach = dim.least(self.after - self.span + self.stride, 0)
        return dim.ceil_div(self.before + self.size + reach, self.stride)

    @property
    def end_border(self) -> Dim:
        """Cells to add at the end so that all windows fit. An upper bound, where the exact number would vary."""
        needed = (self.count - 1) * self.stride + self.span - self.before - self.size
        return max(needed, 0) if isinstance(needed, int) else self.after + self.ceil_mode * (self.stride - 1)

    def cell(self, window: Dim, tap: Dim) -> Dim:
        """Counted from the start of the padding."""
        return window * self.stride + tap * self.dilation


class Windows(tuple[Slide, ...]):
    @property
    def kernel(self) -> Dims:
        return tuple(slide.kernel for slide in self)

    @property
    def counts(self) -> Dims:
        return tuple(slide.count for slide in self)

    def cells(self, window: Dims, tap: Dims) -> Dims:
        return tuple(slide.cell(w, t) for slide, w, t in zip(self, window, tap, strict=True))

    def padded(self, x: Tensor, fill: Number = 0) -> Tensor:
        leading = (0,) * (x.rank - len(self))
        before, after = [slide.before for slide in self], [slide.end_border for slide in self]
        return tensors.pad(x, (*leading, *before), (*leading, *after), fill)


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
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Windows:
    """The windows that ONNX's attributes describe."""
    rank = len(space)
    require_choice(auto_pad, "auto_pad", AUTO_PADS)
    check_kernel(kernel, rank, kernel_shape)
    steps, gaps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    explicit = auto_pad in ("NOTSET", "")
    widths = per_axis("pads", pads if explicit else None, 2 * rank, 0)

    def slide(size: Dim, taps: Dim, stride: int, dilation: int, before: Dim, after: Dim) -> Slide:
        if auto_pad.startswith("SAME"):
            reach = (dim.ceil_div(size, stride) - 1) * stride + (taps - 1) * dilation + 1
            before, after = split_padding(dim.greatest(reach - size, 0), auto_pad)
        found = Slide(size, taps, stride, dilation, before, after, explicit and bool(ceil_mode))
        if found.count < 0:
            raise OperandError(f"a window of {found.span} cells does not fit into {before + size + after}")
        return found

    return Windows(map(slide, space, kernel, steps, gaps, widths[:rank], widths[rank:]))
