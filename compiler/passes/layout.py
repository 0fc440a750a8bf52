"""The order of each tensor's axes in memory.

A product puts last the axis that it vectorizes: the output channels, which makes images channels-last. Everything else
follows what it reads. A tensor is replaced by a view of its rearranged self, and the view sinks into the readers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Assemble, Compute, Piece, Tensor, axes_of
from tilewright.compiler.ir.tensors import transpose
from tilewright.compiler.ir.term import replaced, substitute, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import (
    Contraction,
    is_constant,
    is_view,
    loaded,
    over,
    points,
    real_axes,
    split_axes,
    with_body,
)
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.schedule.access import stride

WIDE = 16  # An axis this long fills a vector on every target.
COPY_REUSE = 4  # An operand is worth transposing if each element is read at least this often.


@rule(Fidelity.EXACT)
def choose_layout(tensor: Tensor, context: Context) -> Tensor | None:
    """y[n, c, h, w] = conv(x)  ->  y[n, c, h, w] = z[n, h, w, c], with z[n, h, w, c] = conv(x)."""
    is_pinned = context.is_pinned
    if isinstance(tensor.primitive, Assemble):
        return None if is_pinned else _assembled(tensor, tensor.primitive)
    if tensor.body is None or is_view(tensor):
        return None
    axes = real_axes(tensor.axes)
    if Contraction.within(tensor.body) is not None:
        return _product(tensor, tensor.body)
    axes, body = split_axes(axes, tensor.body)
    leader = _leader(body, axes)
    order = axes if is_pinned or leader is None else _following(leader, axes)
    return None if order == axes else _stored_as(tensor, axes, order, body)


def _leader(body: Expr, axes: Sequence[Axis]) -> Load | None:
    """The operand that spans most of the axes."""
    loads = [load for load in walk(body, Load) if not is_constant(load)]
    return max(loads, key=lambda load: points(axis for axis in axes if axis in load.variables), default=None)


def _following(load: Load, axes: Sequence[Axis]) -> list[Axis]:
    """Sort the axes that a load depends on by its strides. The others keep their places."""
    moving = iter(sorted((axis for axis in axes if axis in load.variables), key=lambda a: -abs(stride(load, a))))
    return [next(moving) if axis in load.variables else axis for axis in axes]


def _stored_as(tensor: Tensor, axes: Sequence[Axis], order: Sequence[Axis], body: Expr) -> Tensor:
    """`axes` are the tensor's own, some perhaps split. Stores it with them in this order."""
    if list(order) == real_axes(tensor.axes):
        return with_body(tensor, body)
    shape = tuple(axis.extent for axis in order)
    stored = Tensor(body.dtype, shape, Compute(substitute(body, dict(zip(order, axes_of(shape), strict=True)))))
    indices = dim.unflatten(dim.flatten(tensor.axes, tensor.shape), tuple(axis.extent for axis in axes))
    position = dict(zip(axes, indices, strict=True))
    return with_body(tensor, stored[[position[axis] for axis in order]])


def _product(tensor: Tensor, body: Expr) -> Tensor | None:
    axes, body = split_axes(real_axes(tensor.axes), body)
    product = Contraction.within(body)
    if product is None or not axes:
        return None
    order = _order_for_weights(product, axes) if is_constant(product.weight) else _order_for_data(product, axes)
    for operand in (product.data, product.weight):
        domain = [*order, *product.reduce.axes]
        if order[-1] in operand.variables and not is_constant(operand) and stride(operand, order[-1]) != 1:
            reread = points(domain) >= COPY_REUSE * min(_span(operand, domain), dim.value_of(operand.source.size))
            if reread and dim.value_of(order[-1].extent) >= COPY_REUSE:
                body = replaced(body, operand, _contiguous(operand, order, product.reduce.axes))
    return _stored_as(tensor, axes, order, body)


def _span(load: Load, axes: Sequence[Axis]) -> int:
    return points(axis for axis in axes if axis in load.variables)


def _order_for_weights(product: Contraction, axes: list[Axis]) -> list[Axis]:
    """Positions as the data has them, then groups, then output channels. Packing makes any order suit the weights."""
    by_data = _following(product.data, axes)
    channels = _following(product.weight, [axis for axis in axes if axis not in product.data.variables])
    if channels and dim.value_of(channels[-1].extent) < WIDE:
        channels.append(channels.pop(channels.index(max(reversed(channels), key=lambda axis: points([axis])))))
    groups = [axis for axis in by_data if axis in product.weight.variables and axis not in channels]
    tail = [*groups, *channels] if points(channels) >= COPY_REUSE or points(groups) < WIDE else [*channels, *groups]
    return [axis for axis in by_data if axis not in tail] + tail


def _order_for_data(product: Contraction, axes: list[Axis]) -> list[Axis]:
    """Last comes an axis along which one operand is contiguous and the other is broadcast, if there is one."""
    for a, b in ((product.weight, product.data), (product.data, product.weight)):
        for axis in axes:
            if stride(a, axis) == 1 and axis not in b.variables and points([axis]) >= min(WIDE, points(axes[-1:])):
                return [other for other in axes if other is not axis] + [axis]
    return axes


def _contiguous(load: Load, order: list[Axis], reduced: tuple[Axis, ...]) -> Expr:
    """The same element, from a copy that is contiguous along the last axis of `order`."""
    source, domain = loaded(load), [*order[:-1], *reduced, order[-1]]
    if _span(load, domain) <= dim.value_of(source.size):
        return over(domain, load)
    # Overlapping windows: copy the tensor, not every window.
    moves = [n for n, index in enumerate(load.indices) if dim.coefficient(index, order[-1]) != 0]
    permutation = [n for n in range(source.rank) if n not in moves] + moves
    return transpose(source, permutation)[[load.indices[n] for n in permutation]]


def _assembled(tensor: Tensor, assemble: Assemble) -> Tensor | None:
    """Follow the largest piece that is computed in place, or else read from memory."""
    piece = max(assemble.pieces, key=lambda p: (not is_constant(p.tensor), dim.value_of(p.tensor.size)))
    axes, view = real_axes(piece.tensor.axes), piece.tensor.body
    axes = _following(view, axes) if isinstance(view, Load) else axes

    def rank(index: Dim) -> int:
        return max((n for n, axis in enumerate(axes) if dim.coefficient(index, axis) != 0), default=-1)

    ranks = [rank(index) for index in piece.place]
    moving = iter(sorted((n for n in range(tensor.rank) if ranks[n] >= 0), key=ranks.__getitem__))
    order = [next(moving) if ranks[n] >= 0 else n for n in range(tensor.rank)]
    if order == sorted(order):
        return None
    pieces = tuple(Piece(p.tensor, tuple(p.place[n] for n in order)) for p in assemble.pieces)
    stored = Tensor(tensor.dtype, tuple(tensor.shape[n] for n in order), Assemble(pieces))
    return with_body(tensor, stored[[tensor.axes[n] for n in order]])
