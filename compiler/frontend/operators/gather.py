"""Reading at indices that another tensor holds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import distinct_axes, require_rank, require_shape
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, elementwise
from tilewright.compiler.ir.tensors import axis_number, spliced

Positions = Callable[[Dims], Dim]


def positions(indices: Tensor, extent: Dim) -> Positions:
    """The indices as positions along an axis. Negative ones count from its end, and one outside it is an error."""
    indices = values.simplified(indices.cast(DType.I64))
    if indices.size == 0:
        return lambda _: 0
    if extent == 0:
        raise OperandError("an index is out of range: the axis is empty")
    if indices.is_constant:
        return _constant_positions(indices, extent)
    fault = "an index is out of range" + (f" for an axis of size {extent}" if isinstance(extent, int) else "")
    safe = elementwise(lambda v: _from_start(v, extent).checked((v >= -extent) & (v < extent), fault), indices)
    return lambda i: safe[i].as_index(extent)


def _from_start(index: Expr, extent: Dim) -> Expr:
    return (index < 0).where(index + extent, index)


def _constant_positions(indices: Tensor, extent: Dim) -> Positions:
    """Checked once, now. Evenly spaced ones are affine, which makes a gather a plain view."""
    known = values.array(indices)
    low, high = int(known.min()), int(known.max())
    if low < -extent or high >= extent:
        raise OperandError(f"the index {low if low < -extent else high} is out of range for an axis of size {extent}")
    steps = _steps(known)
    if steps is None or low < 0 <= high:
        return lambda i: (_from_start(indices[i], extent) if low < 0 else indices[i]).as_index(extent)
    first = int(known.flat[0]) + (extent if low < 0 else 0)
    return lambda i: first + sum(index * step for index, step in zip(i, steps, strict=True))


def _steps(known: Array) -> list[int] | None:
    differences = [np.diff(known, axis=axis) for axis in range(known.ndim)]
    steps = [int(difference.flat[0]) if difference.size else 0 for difference in differences]
    return steps if all((d == step).all() for d, step in zip(differences, steps, strict=True)) else None


def element_positions(data: Tensor, indices: Tensor, axis: int) -> Callable[[Dims], Dims]:
    """Where each element of `indices` points: at its own place, but along `axis` at its value."""
    require_rank(indices, "indices", data.rank)
    if any(n != axis and indices.shape[n] > data.shape[n] for n in range(data.rank)):
        raise OperandError(f"indices of shape {list(indices.shape)} reach outside data of shape {list(data.shape)}")
    at = positions(indices, data.shape[axis])
    return lambda i: spliced(i, axis, at(i))


def tuple_positions(indices: Tensor, extents: Dims) -> list[Positions]:
    """The last axis of `indices` holds coordinates along the first few of `extents`."""
    require_rank(indices, "indices", 1, or_more=True)
    depth = guards.concrete(indices.shape[-1])
    if depth > len(extents):
        raise OperandError(f"indices have {depth} coordinates, but there are only {len(extents)} axes to index")

    def coordinate(n: int) -> Tensor:
        return compute(indices.shape[:-1], lambda i: indices[(*i, n)])

    return [positions(coordinate(n), extents[n]) for n in range(depth)]


@operator()
def Gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_number(axis, data.rank)
    at, end = positions(indices, data.shape[axis]), axis + indices.rank
    return compute(spliced(data.shape, axis, *indices.shape), lambda i: data[(*i[:axis], at(i[axis:end]), *i[end:])])


@operator(since=11)
def GatherElements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    at = element_positions(data, indices, axis_number(axis, data.rank))
    return compute(indices.shape, lambda i: data[at(i)])


@operator(since=11)
def GatherND(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = zip(data.shape[:batch_dims], indices.shape, strict=False)
    if not 0 <= batch_dims < min(data.rank, indices.rank) or not all(guards.same(a, b) for a, b in batches):
        raise OperandError(f"{list(data.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes")
    coordinates, outer = tuple_positions(indices, data.shape[batch_dims:]), indices.rank - 1
    shape = (*indices.shape[:-1], *data.shape[batch_dims + len(coordinates) :])
    return compute(shape, lambda i: data[(*i[:batch_dims], *[at(i[:outer]) for at in coordinates], *i[outer:])])


@operator(since=10)
def ReverseSequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = distinct_axes((batch_axis, time_axis), x.rank)
    require_shape(lengths, "sequence_lens", (x.shape[batch_axis],))
    steps = x.shape[time_axis]
    safe = elementwise(lambda n: n.checked((n >= 0) & (n <= steps), "a sequence length is out of range"), lengths)

    def element(i: Dims) -> Expr:
        length, time = safe[i[batch_axis]], i[time_axis]
        return x[spliced(i, time_axis, (length > time).where(length - 1 - time, time).as_index(steps))]

    return compute(x.shape, element)
