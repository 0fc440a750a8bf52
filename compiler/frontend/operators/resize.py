"""Resize and Upsample, one axis at a time. Positions are exact fractions, so that no tie is lost to rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import distinct_axes, require_choice
from tilewright.compiler.frontend.operators.interpolation import TapFilter, computing_type, cubic, linear, restored
from tilewright.compiler.frontend.operators.layers import shaped
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full, reduction

_SIMPLE = 4096  # Scales that are fractions with denominators up to this are taken to mean those fractions.
_FINE = 2**24  # Positions that come from data are held in these parts of a cell.
_LONGEST_CHECKED = 2**18  # Up to this size, a scale's rounding is compared with its fraction's.

Position = tuple[Dim, Dim]  # A numerator and a positive denominator.


@dataclass(frozen=True)
class _Stretch:
    """An axis of `size` cells becomes one of `length` cells, at the scale `up / down`."""

    axis: int
    size: Dim
    length: Dim
    up: Dim
    down: Dim


_POSITIONS: dict[str, Callable[[_Stretch, Dim], Position]] = {
    "asymmetric": lambda s, i: (i * s.down, s.up),
    "half_pixel": lambda s, i: ((2 * i + 1) * s.down - s.up, 2 * s.up),
    "half_pixel_symmetric": lambda s, i: ((2 * i + 1 - s.length) * s.down + (s.size - 1) * s.up, 2 * s.up),
    "pytorch_half_pixel": lambda s, i: _POSITIONS["half_pixel"](s, i) if s.length > 1 else (0, 1),
    "tf_half_pixel_for_nn": lambda s, i: ((2 * i + 1) * s.down, 2 * s.up),
    "align_corners": lambda s, i: (i * (s.size - 1), s.length - 1) if s.length > 1 else (0, 1),
}

_ROUNDINGS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floor": lambda a, b: a // b,
    "ceil": dim.ceil_div,
    "round_prefer_floor": lambda a, b: (2 * a + b - 1) // (2 * b),
    "round_prefer_ceil": lambda a, b: (2 * a + b) // (2 * b),
}


def _by_scale(axis: int, size: Dim, scale: float) -> _Stretch:
    if not 1 / _FINE <= scale <= _FINE:
        raise OperandError(f"a scale must be a positive number between 2^-24 and 2^24, not {scale}")
    simple = Fraction(scale).limit_denominator(_SIMPLE)
    if simple == scale:
        return _Stretch(axis, size, size * simple.numerator // simple.denominator, *simple.as_integer_ratio())
    meant = simple if np.float32(float(simple)) == scale else Fraction(scale).limit_denominator(_FINE)
    return _Stretch(axis, size, _scaled_length(size, scale, meant), *meant.as_integer_ratio())


def _scaled_length(size: Dim, scale: float, meant: Fraction) -> Dim:
    """Exporters rely on the product being rounded to float32: 10 * 0.7 must give 7.

    That is mostly the exact product with the fraction that was meant. Where it is not, the length is read.
    """
    if isinstance(size, int):
        return int(np.float32(scale) * np.float32(size))
    sizes = np.arange(_LONGEST_CHECKED + 1)
    rounded = np.floor(np.float32(scale) * sizes.astype(np.float32))
    is_exact = np.array_equal(rounded, sizes * meant.numerator // meant.denominator)
    if is_exact and guards.at_most(size, _LONGEST_CHECKED):
        return size * meant.numerator // meant.denominator
    return values.sizes(full((), as_expr(size, DType.F32) * scale))[0]


def _ratio(up: Dim, down: Dim) -> tuple[Dim, Dim]:
    """In lowest terms, where those are numbers: `2 * n` over `n` is 2 over 1."""
    a, b = dim.terms(up)[0][1], dim.terms(down)[0][1]
    common = math.gcd(a, b)
    return (a // common, b // common) if a > 0 and b > 0 and up * b == down * a else (up, down)


def _by_sizes(shape: Dims, axes: Sequence[int], lengths: Dims, policy: str) -> list[_Stretch]:
    require_choice(policy, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"))
    if any(length < 0 or (shape[axis] == 0 and length > 0) for axis, length in zip(axes, lengths, strict=True)):
        raise OperandError(f"cannot resize {list(shape)} to {list(lengths)}")
    stretches = [_Stretch(a, shape[a], n, *_ratio(n, shape[a])) for a, n in zip(axes, lengths, strict=True)]
    candidates = [stretch for stretch in stretches if stretch.size != 0]
    if policy == "stretch" or not candidates:
        return stretches
    smaller = policy == "not_larger"
    pick = functools.reduce(lambda a, b: a if bool(a.up * b.down <= b.up * a.down) == smaller else b, candidates)
    rounded = _ROUNDINGS["round_prefer_ceil"]
    return [_Stretch(a, shape[a], rounded(shape[a] * pick.up, pick.down), pick.up, pick.down) for a in axes]


def _nearest(x: Tensor, stretch: _Stretch, position: Callable[[Dim], Position], rounding: str) -> Tensor:
    def element(i: Dims) -> Expr:
        cell = _ROUNDINGS[rounding](*position(i[stretch.axis]))
        return x[tensors.spliced(i, stretch.axis, dim.clamp(cell, 0, stretch.size - 1))]

    return compute(tensors.spliced(x.shape, stretch.axis, stretch.length), element)


def _filtered(
    x: Tensor,
    stretch: _Stretch,
    position: Callable[[Dim], Position],
    kernel: TapFilter,
    antialias: bool,
    exclude_outside: bool,
) -> Tensor:
    """Each cell is a weighted sum of the cells around its position. Antialiasing widens the filter by the scale."""
    axis, blurred = stretch.axis, antialias and bool(stretch.up < stretch.down)
    up, down = (stretch.up, stretch.down) if blurred else (1, 1)
    radius = dim.ceil_div(kernel.radius * down, up)

    def cell(i: Dim, tap: Dim) -> Dim:
        return _ROUNDINGS["floor"](*position(i)) + tap + 1 - radius

    def weight(i: Dims) -> Expr:
        numerator, denominator = position(i[0])
        offset = as_expr(cell(*i) * denominator - numerator, x.dtype) / as_expr(denominator, x.dtype)
        value = kernel.weight(abs(offset) * (as_expr(up, x.dtype) / as_expr(down, x.dtype)))
        inside = (as_expr(cell(*i)) >= 0) & (as_expr(cell(*i)) < stretch.size)
        return inside.where(value, 0) if exclude_outside else value

    weights = compute((stretch.length, 2 * radius), weight)
    if blurred or exclude_outside:
        total = tensors.reduce("add", weights, [1])
        weights = weights / total.eq(0).where(1, total)

    def term(i: Dims, tap: Dim) -> Expr:
        return x[tensors.spliced(i, axis, dim.clamp(cell(i[axis], tap), 0, stretch.size - 1))] * weights[i[axis], tap]

    shape = tensors.spliced(x.shape, axis, stretch.length)
    if blurred:
        return reduction("add", shape, [2 * radius], lambda i, r: term(i, r[0]))
    return compute(shape, lambda i: sum((term(i, tap) for tap in range(1, 2 * kernel.radius)), term(i, 0)))


def _crop(stretch: _Stretch, start: Expr, end: Expr) -> tuple[Callable[[Dim], Position], Tensor]:
    """The positions in a region of interest, and which of them lie outside the input."""

    def place(i: Dims) -> Expr:
        along = as_expr(i[0], DType.F64) / (stretch.length - 1) if stretch.length > 1 else as_expr(0.5, DType.F64)
        return (start.cast(DType.F64) * (1 - along) + end.cast(DType.F64) * along) * (stretch.size - 1)

    fine = (compute([stretch.length], place) * _FINE).round()
    outside = (fine < 0) | (fine > (stretch.size - 1) * _FINE)
    return lambda i: (fine[i].as_index(stretch.size * _FINE), _FINE), outside


def _resize(
    x: Tensor,
    stretches: Sequence[_Stretch],
    roi: Tensor | None = None,
    *,
    antialias: int = 0,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    require_choice(mode, "mode", ("nearest", "linear", "cubic"))
    require_choice(nearest_mode, "nearest_mode", _ROUNDINGS)
    require_choice(
        coordinate_transformation_mode, "coordinate_transformation_mode", (*_POSITIONS, "tf_crop_and_resize")
    )
    lengths = {stretch.axis: stretch.length for stretch in stretches}
    if any(length == 0 for length in lengths.values()):
        return full([lengths.get(n, size) for n, size in enumerate(x.shape)], 0, x.dtype)
    y = x if mode == "nearest" else x.cast(computing_type(x.dtype))
    beyond = full((), False)
    for n, stretch in enumerate(stretches):
        if coordinate_transformation_mode == "tf_crop_and_resize":
            if roi is None:
                raise OperandError("tf_crop_and_resize needs the input roi")
            shaped("roi", roi, 2 * len(stretches))
            position, outside = _crop(stretch, roi[n], roi[len(stretches) + n])
            beyond |= tensors.reshape(outside, (stretch.length, *[1] * (x.rank - stretch.axis - 1)))
        elif stretch.up == stretch.down:
            continue
        else:
            position = functools.partial(_POSITIONS[coordinate_transformation_mode], stretch)
        if mode == "nearest":
            y = _nearest(y, stretch, position, nearest_mode)
        else:
            kernel = linear() if mode == "linear" else cubic(cubic_coeff_a)
            y = _filtered(y, stretch, position, kernel, bool(antialias), bool(exclude_outside))
    y = restored(y, x.dtype)
    return beyond.where(restored(full((), extrapolation_value), x.dtype), y) if beyond.rank else y


def _by_scales(shape: Dims, axes: Sequence[int], scales: Sequence[float]) -> list[_Stretch]:
    if len(scales) != len(axes):
        raise OperandError(f"expected {len(axes)} scales, not {len(scales)}")
    return [_by_scale(axis, shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]


@operator(since=11)
def Resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: tuple[int, ...] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **attributes: Any,
) -> Tensor:
    chosen = distinct_axes(axes or range(x.rank), x.rank)
    given = [operand for operand in (scales, sizes) if operand is not None and operand.size != 0]
    if len(given) != 1:
        raise OperandError("exactly one of scales and sizes must be given")
    shaped("scales or sizes", given[0], len(chosen))
    if given[0] is scales:
        stretches = _by_scales(x.shape, chosen, values.array(given[0]).tolist())
    else:
        stretches = _by_sizes(x.shape, chosen, values.sizes(given[0]), keep_aspect_ratio_policy)
    return _resize(x, stretches, roi, **attributes)


@operator("Upsample", since=7)
def Upsample7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    stretches = _by_scales(x.shape, range(x.rank), scales)
    if mode != "nearest":
        return _resize(
            x, stretches, mode=mode.replace("bilinear", "linear"), coordinate_transformation_mode="asymmetric"
        )
    for stretch in stretches:
        rounding = "ceil" if stretch.up < stretch.down else "floor"
        x = _resize(x, [stretch], coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    return x


@operator("Upsample", since=9)
@operator("Resize", since=10)
def Upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return Upsample7(x, scales=values.array(scales).ravel().tolist(), mode=mode)
