"""Convolutions whose windows lie mostly over padding, cut into parts that each take only the taps inside the image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.expr import Const, Expr, Reduce, const
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor, compute
from tilewright.compiler.ir.term import replaced, substitute, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, binding, is_constant, loaded, points, real_axes
from tilewright.compiler.passes.rewriting import Context, rule

MOST_PARTS = 9  # Each is a kernel, with its own copy of the weights that it uses.
OFFERED_SHARE, USUAL_SHARE = 0.85, 0.6  # Of the products that remain. Above the second, Winograd saves more.
FEWEST_OUTPUTS = 16  # Positions in a part, on average. With fewer, fetching the weights is what takes the time.
FEWEST_PRODUCTS = 2**22


@dataclass(frozen=True)
class _Stretch:
    """The `outputs` along `axis`, whose windows have just these `taps` along `tap` inside the image."""

    axis: Axis
    outputs: range
    tap: Axis
    taps: range


@rule(Fidelity.EXACT)
def skip_padding(tensor: Tensor, context: Context) -> Tensor | None:
    """conv(pad(x), W)  ->  conv(x, W[1:]), conv(x, W) and conv(x, W[:-1]), side by side along each axis."""
    product = Contraction.within(tensor.body)
    if product is None or not product.is_plain or not is_constant(product.weight):
        return None
    image = _image(loaded(product.data))
    axes = real_axes(tensor.axes)
    if image is None or points([*axes, *product.reduce.axes]) < FEWEST_PRODUCTS:
        return None
    cells = _cells(image, product.data.indices)
    padded = [
        axis for axis, extent in zip(image.place, product.data.source.shape, strict=True) if _is_short(axis, extent)
    ]
    cuts = [_stretches(cells[own], own.extent, axes, product.reduce.axes) for own in walk(tuple(padded), Axis)]
    if not cuts or len(cuts) != len(padded) or not all(cuts) or len({cut[0].axis for cut in cuts}) < len(cuts):
        return None
    parts = list(itertools.product(*cuts))
    share = math.prod(
        sum(len(s.outputs) * len(s.taps) for s in cut) / points([cut[0].axis, cut[0].tap]) for cut in cuts
    )
    if len(parts) > MOST_PARTS or share > OFFERED_SHARE or len({cut[0].tap for cut in cuts}) < len(cuts):
        return None
    positions = points(axis for axis in axes if axis not in product.weight.variables)
    pays = share <= USUAL_SHARE and positions >= FEWEST_OUTPUTS * len(parts)
    sizes = f"{'x'.join(str(points([axis])) for axis in axes)} by {points(product.reduce.axes)}, {share:.0%} inside"
    options = dict.fromkeys(("read", "skipped"), Fidelity.EXACT)
    if context.choose("padding", sizes, options, "skipped" if pays else "read") == "read":
        return None
    term = image.tensor[substitute(image.tensor.axes, cells)] * product.weight
    return Tensor(tensor.dtype, tensor.shape, Assemble(tuple(_part(tensor, product.reduce, term, p) for p in parts)))


def _image(source: Tensor) -> Piece | None:
    """What lies inside a border of zeros."""
    if not isinstance(source.primitive, Assemble):
        return None
    zero = const(0, source.dtype)
    inside = [piece for piece in source.primitive.pieces if piece.tensor.body is not zero]
    if len(inside) != 1 or isinstance(inside[0].tensor.body, Const):
        return None
    moved = [index for index in inside[0].place if not isinstance(index, int)]
    axes = real_axes(inside[0].tensor.axes)
    is_shifted = all(sum(isinstance(index - axis, int) for index in moved) == 1 for axis in axes)
    return inside[0] if is_shifted and len(moved) == len(axes) else None


def _is_short(place: Dim, extent: Dim) -> bool:
    """Whether the image fills less than the whole of an axis."""
    return dim.product(axis.extent for axis in walk(place, Axis)) != extent


def _cells(image: Piece, indices: Dims) -> dict[Axis, Dim]:
    """The image's own index on each of its axes, for these indices of the padded tensor."""
    pairs = zip(indices, image.place, strict=True)
    return {
        own: index - (place - own)
        for index, place in pairs
        for own in real_axes(image.tensor.axes)
        if isinstance(place - own, int)
    }


def _stretches(cell: Dim, size: Dim, axes: Sequence[Axis], reduced: Sequence[Axis]) -> list[_Stretch]:
    """For `cell = stride * axis + dilation * tap + first` in an image of this size. None for any other index."""
    own, taps = ([axis for axis in among if axis in walk(cell, Axis)] for among in (axes, reduced))
    if len(own) != 1 or len(taps) != 1:
        return []
    axis, tap = own[0], taps[0]
    stride, dilation = dim.coefficient(cell, axis), dim.coefficient(cell, tap)
    numbers = [size, axis.extent, tap.extent, stride, dilation, substitute(cell, {axis: 0, tap: 0})]
    known = [number for number in numbers if isinstance(number, int)]
    if len(known) < len(numbers) or min(known[:-1]) < 1:
        return []
    length, outputs, count, step, gap, first = known
    starts = [first + gap * n for n in range(count)]
    edges = {min(max(-((start - edge) // step), 0), outputs) for start in starts for edge in (0, length)}
    found = []
    for begin, end in itertools.pairwise(sorted({0, outputs, *edges})):
        inside = [n for n, start in enumerate(starts) if 0 <= start + step * begin < length]
        found.append(_Stretch(axis, range(begin, end), tap, range(inside[0], inside[-1] + 1) if inside else range(0)))
    return found


def _part(tensor: Tensor, reduce: Reduce, term: Expr, stretches: Sequence[_Stretch]) -> Piece:
    assert tensor.body is not None
    fewer = {s.tap: Axis(s.tap.name, len(s.taps)) if len(s.taps) > 1 else 0 for s in stretches}
    term = substitute(term, {s.tap: fewer[s.tap] + s.taps.start for s in stretches})
    reduced = tuple(real_axes(tuple(fewer.get(axis, axis) for axis in reduce.axes)))
    total = Reduce(reduce.dtype, "add", reduced, term) if reduced else term
    body = replaced(tensor.body, reduce, total if all(s.taps for s in stretches) else const(0, reduce.dtype))
    outputs: dict[Dim, range] = {s.axis: s.outputs for s in stretches}

    def place(i: Dims) -> Dims:
        return tuple(
            index + outputs[axis].start if axis in outputs else index
            for index, axis in zip(i, tensor.axes, strict=True)
        )

    shape = [len(outputs[axis]) if axis in outputs else n for axis, n in zip(tensor.axes, tensor.shape, strict=True)]
    part = compute(shape, lambda i: substitute(body, binding(tensor, place(i))))
    return Piece(part, place(part.axes))
