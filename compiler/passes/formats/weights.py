"""A projection's weights as a matrix with a row for each output, and the way back from such arrays into the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Expr, Load, as_expr, const
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ir.term import replaced
from tilewright.compiler.passes.formats.layers import Projection
from tilewright.compiler.passes.patterns import loaded, over, real_axes, with_body
from tilewright.compiler.passes.simplify import constant_bias

Converted = tuple[Array, ...]

# A model's variants, and the plans that a tuning job compares, convert the same weights again and again.
_CONVERTED: WeakKeyDictionary[Tensor, dict[Hashable, Converted]] = WeakKeyDictionary()


def remembered(projection: Projection, how: Hashable, convert: Callable[[], Converted]) -> Converted:
    """For as long as the weights are in some graph."""
    known = _CONVERTED.setdefault(loaded(projection.product.weight), {})
    key = how, str(loaded(_in_order(projection, projection.product.weight)).body)
    if key not in known:
        known[key] = convert()
    return known[key]


def _in_order(projection: Projection, element: Expr) -> Load:
    return over([*projection.outputs, *projection.product.reduce.axes], element)


def matrix_of(projection: Projection) -> Array:
    """[outputs, steps of the sum], where each of the two may be several axes."""
    return np.ascontiguousarray(evaluate(loaded(_in_order(projection, projection.product.weight))))


def beside_weights(projection: Projection, index: Dim) -> Array:
    """The value of an index for each weight, in an array that broadcasts against `matrix_of`."""
    axes = [*projection.outputs, *projection.product.reduce.axes]
    load = _in_order(projection, as_expr(index))
    return evaluate(loaded(load)).reshape([dim.value_of(axis.extent) if axis in load.indices else 1 for axis in axes])


def quantized(rows: Array, limit: float, *, by_norm: bool = False) -> tuple[Array, Array]:
    """Levels, and what one stands for in each row. A row's largest magnitude, or else its norm, becomes `limit`."""
    sizes = np.sqrt(np.square(rows).sum(-1)) if by_norm else np.maximum(rows.max(-1), -rows.min(-1))
    steps = np.where(sizes > 1e-30, sizes / np.float32(limit), np.float32(1))
    return np.rint(rows / steps[..., None]).astype(np.int16 if by_norm else np.int8), steps


def by_output(projection: Projection, values: Array, *inner: Axis) -> Expr:
    """The element of an array whose first axes are the projection's outputs."""
    return constant(values)[(*projection.outputs, *inner)]


def per_channel(values: Array, channel: Dim) -> Expr:
    """One value stands for all channels."""
    return const(float(values[0]), DType.F32) if values.size == 1 else constant(values, DType.F32)[channel]


def with_sum(projection: Projection, biased: Callable[[Expr], Expr], shift: Array) -> Tensor:
    """The projection with `biased(shift)` in the place of its sum. Its own bias joins the shift."""
    tensor, offset = projection.tensor, by_output(projection, shift.astype(np.float32))
    assert tensor.body is not None
    if (bias := constant_bias(tensor.body)) is None:
        return with_body(tensor, replaced(tensor.body, projection.product.reduce, biased(offset)))
    return with_body(tensor, biased(over(real_axes(tensor.axes), bias + offset)))
