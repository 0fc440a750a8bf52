"""The order of each tensor's axes in memory.

A product puts last the axis that it vectorizes: the output channels, which makes images channels-last. Everything else
follows what it reads. A tensor is replaced by a view of its rearranged self, and the view sinks into the readers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Assemble, Compute, Piece, Tensor, axes_of, compute
from tilewright.compiler.ir.tensors import spliced, transpose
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
    reduce_in,
    split_axes,
    with_body,
)
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.schedule.access import stride

WIDE = 16  # An axis this long fills a vector on every target.
PLANE = 12  # Rows this long use enough of the lanes to beat transposing there and back.
LARGE_WINDOW = 25  # Taps. Then aligned loads make up for that, if padding copies the data anyway.
PLANAR_SUM = 64  # Steps. Beside a longer sum, transposing costs too little to matter.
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
        return _product(tensor, tensor.body, context)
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


def _product(tensor: Tensor, body: Expr, context: Context) -> Tensor | None:
    axes, body = split_axes(real_axes(tensor.axes), body)
    product = Contraction.within(body)
    if product is None or not axes:
        return None
    if is_constant(product.weight):
        order = _chosen_order(product, axes, _order_for_weights(product, axes, context), context)
    else:
        order = _order_for_data(product, axes)
    regular = [axis for axis in order if not _is_irregular(product.data, axis) and points([axis]) >= WIDE]
    is_resampled = _is_irregular(product.data, order[-1]) and bool(regular)
    if is_resampled:  # Each lane would load from a place of its own.
        last = min(regular, key=lambda axis: abs(stride(product.data, axis)))
        order = [*(axis for axis in order if axis is not last), last]
    domain = [*order, *product.reduce.axes]
    for operand in (product.data, product.weight):
        if order[-1] in operand.variables and not is_constant(operand) and stride(operand, order[-1]) != 1:
            reread = points(domain) >= COPY_REUSE * min(_span(operand, domain), dim.value_of(operand.source.size))
            if (reread or is_resampled) and points(order[-1:]) >= COPY_REUSE:
                body = replaced(body, operand, _contiguous(operand, order, product.reduce.axes))
    return _stored_as(tensor, axes, order, body)


def _is_irregular(load: Load, axis: Axis) -> bool:
    return dim.coefficient(load.offset, axis) is None


def _span(load: Load, axes: Sequence[Axis]) -> int:
    return points(axis for axis in axes if axis in load.variables)


def _chosen_order(product: Contraction, axes: list[Axis], usual: list[Axis], context: Context) -> list[Axis]:
    """A convolution of planes may stay in planes, with its lanes along the rows, or turn them into channels."""
    is_planar = axes[-1] not in product.weight.variables and 0 < stride(product.data, axes[-1]) <= 2
    if usual == axes or not is_planar or not product.is_plain or product.data.dtype is not DType.F32:
        return usual
    if points(axes[-1:]) < PLANE or points(product.reduce.axes) > PLANAR_SUM:
        return usual
    sizes = f"{'x'.join(str(points([axis])) for axis in axes)} of {points(product.reduce.axes)}"
    options = dict.fromkeys(("channels last", "planes"), Fidelity.EXACT)
    return axes if context.choose("layout", sizes, options, "channels last") == "planes" else usual


def _order_for_weights(product: Contraction, axes: list[Axis], context: Context) -> list[Axis]:
    """Positions as the data has them, then groups, then output channels. Packing makes any order suit the weights.

    Groups come last if they fill a vector better. Depthwise windows over planes stay planes if their channels do not
    fill one, or if planes are wanted anyway.
    """
    if context.is_pinned and _suits_planes(product, axes):
        return axes
    by_data = _following(product.data, axes)
    channels = _following(product.weight, [axis for axis in axes if axis not in product.data.variables])
    if channels and dim.value_of(channels[-1].extent) < WIDE:
        channels.append(channels.pop(channels.index(max(reversed(channels), key=lambda axis: points([axis])))))
    groups = [axis for axis in by_data if axis in product.weight.variables and axis not in channels]
    is_planar = by_data[-1] not in groups and 0 < stride(product.data, by_data[-1]) <= 2
    is_large = points(product.reduce.axes) >= LARGE_WINDOW and isinstance(loaded(product.data).primitive, Assemble)
    wants_planes = points(groups) < WIDE or (context.is_pinned and not is_large)
    if not channels and is_planar and points(by_data[-1:]) >= PLANE and wants_planes:
        return by_data
    lanes = context.target.vector_bytes // DType.F32.size
    is_float = product.is_plain and product.data.dtype.is_float
    is_narrow = points(channels) < (lanes if is_float else COPY_REUSE) and points(groups) >= WIDE
    tail = [*channels, *groups] if is_narrow else [*groups, *channels]
    return [axis for axis in by_data if axis not in tail] + tail


def _suits_planes(product: Contraction, axes: list[Axis]) -> bool:
    """Whether lanes along the last position cost less than transposing the result: for planar data with few taps."""
    positions = [axis for axis in axes if axis not in product.weight.variables]
    if not product.is_plain or product.data.dtype is not DType.F32 or positions[-1:] != axes[-1:]:
        return False
    span = _span(product.data, [*axes, *product.reduce.axes])
    step = stride(product.data, axes[-1])
    is_planar = step == 1 and span <= dim.value_of(product.data.source.size)
    is_small = 0 < step < WIDE and 2 * span <= points(axes)
    return points(axes[-1:]) >= 2 * WIDE and (is_planar or is_small)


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
    if len(moves) == 1 and (size := _group_size(load, moves[0], order[-1])) > 1:
        shape = (*spliced(source.shape, moves[0]), size, order[-1].extent)

        def regrouped(i: Dims) -> Dims:
            return (*spliced(i, moves[0]), i[moves[0]] % size, i[moves[0]] // size)

        if isinstance(source.primitive, Assemble):
            return _rearranged(source.primitive, shape, regrouped)[regrouped(load.indices)]
        copy = compute(shape, lambda i: source[(*i[: moves[0]], i[-1] * size + i[-2], *i[moves[0] : -2])])
        return copy[regrouped(load.indices)]
    permutation = [n for n in range(source.rank) if n not in moves] + moves
    if permutation == sorted(permutation):
        return load

    def permuted(i: Dims) -> Dims:
        return tuple(i[n] for n in permutation)

    if isinstance(source.primitive, Assemble) and not _has_sums(source.primitive):
        return _rearranged(source.primitive, permuted(source.shape), permuted)[permuted(load.indices)]
    return transpose(source, permutation)[permuted(load.indices)]


def _has_sums(assemble: Assemble) -> bool:
    """A reduction has chosen its own order, and would have to scatter its results."""
    return any(reduce_in(piece.tensor.body) is not None for piece in assemble.pieces)


def _group_size(load: Load, position: int, group: Axis) -> int:
    """The n of an index `n * group + channel` that spans its whole axis. 1 for any other."""
    size = dim.coefficient(load.indices[position], group)
    if not isinstance(size, int) or size * group.extent != load.source.shape[position]:
        return 1
    return size if load.indices[position] // size is group else 1


def _rearranged(assemble: Assemble, shape: Dims, place: Callable[[Dims], Dims]) -> Tensor:
    """The same pieces in other places. Their producers write them there, which spares a copy."""
    pieces = tuple(Piece(piece.tensor, place(piece.place)) for piece in assemble.pieces)
    return Tensor(pieces[0].tensor.dtype, shape, Assemble(pieces))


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
    stored = _rearranged(assemble, tuple(tensor.shape[n] for n in order), lambda i: tuple(i[n] for n in order))
    return with_body(tensor, stored[[tensor.axes[n] for n in order]])
