"""Cutting tensors apart and joining them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import distinct_axes, require_count
from tilewright.compiler.frontend.operators.ragged import ragged_slice
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Input, Tensor, ancestors, compute
from tilewright.compiler.ir.tensors import axis_number, concat, narrow

_ENDLESS = 2**48  # No axis is this long, so a position beyond it means "to the end" at every size, without a guard.


@operator()
def Concat(*parts: Tensor, axis: int) -> Tensor:
    """Empty operands are passed over whatever their shapes: exporters write them as placeholders."""
    return concat([part for part in parts if part.size != 0] or parts, axis)


@operator()
def Slice(
    x: Tensor, *, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for name, items in (("ends", ends), ("axes", axes), ("steps", steps)):
        require_count(items, name, len(starts))
    spans: list[tuple[Dim, Dim, int]] = [(0, extent, 1) for extent in x.shape]
    for axis, start, end, step in zip(distinct_axes(axes, x.rank), starts, ends, steps, strict=True):
        spans[axis] = _span(start, end, step, x.shape[axis])
    return compute(
        [length for _, length, _ in spans],
        lambda i: x[[first + index * step for index, (first, _, step) in zip(i, spans, strict=True)]],
    )


@operator("Slice", since=10)
def slice_by_inputs(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    chosen, strides = (() if each is None else values.integers(each) for each in (axes, steps))
    try:
        return Slice(x, starts=values.sizes(starts), ends=values.sizes(ends), axes=chosen, steps=strides)
    except guards.UndecidableError:
        is_plain = starts.shape == ends.shape == (1,) and len(chosen) <= 1 and strides in ((), (1,))
        follows_data = any(isinstance(tensor.primitive, Input) for tensor in ancestors([starts, ends]))
        if not (is_plain and follows_data):  # Bounds that follow from the counter are known once it is unrolled.
            raise
    return ragged_slice(x, axis_number(chosen[0] if chosen else 0, x.rank), starts[0], ends[0])


def _span(start: Dim, end: Dim, step: int, extent: Dim) -> tuple[Dim, Dim, int]:
    """The first index, the number of elements, and the step."""
    if step == 0:
        raise OperandError("a step must not be 0")
    if extent == 0:
        return 0, 0, step
    if step > 0:
        first = _position(start, extent, 0, extent)
        distance = _position(end, extent, 0, extent) - first
    else:
        first = _position(start, extent, 0, extent - 1)
        distance = first - _position(end, extent, -1, extent - 1)
    return first, dim.ceil_div(distance, min(abs(step), _ENDLESS)) if distance > 0 else 0, step


def _position(index: Dim, extent: Dim, low: Dim, high: Dim) -> Dim:
    """Counted from the end if negative, then clamped. Guards decide both, which keeps shapes plain polynomials."""
    if isinstance(index, int) and abs(index) >= _ENDLESS:
        return high if index > 0 else low
    index = index + extent if index < 0 else index
    return low if index < low else high if index > high else index


@operator()
def Split(x: Tensor, *, outputs: int, axis: int = 0, split: Sequence[Dim] = ()) -> tuple[Tensor, ...]:
    """Without `split`, the parts are equally long, but the last is shorter where that does not come out even."""
    extent = x.shape[axis_number(axis, x.rank)]
    if not split:
        length = dim.ceil_div(extent, outputs)
        split = [*[length] * (outputs - 1), extent - length * (outputs - 1)]
    require_count(split, "split", outputs)
    if any(length < 0 for length in split) or not guards.same(sum(split), extent):
        raise OperandError(f"cannot split an axis of size {extent} into {list(split)}")
    starts = itertools.accumulate(split, initial=0)
    return tuple(narrow(x, axis, start, length) for start, length in zip(starts, split, strict=False))


@operator("Split", since=13)
def split_by_input(
    x: Tensor, split: Tensor | None = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    if num_outputs not in (None, outputs):
        raise OperandError(f"num_outputs is {num_outputs}, but the node has {outputs} outputs")
    return Split(x, outputs=outputs, axis=axis, split=() if split is None else values.sizes(split))
