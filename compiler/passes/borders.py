"""Convolutions whose windows lie mostly over padding, cut into parts that each take only the taps inside the image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.expr import Const, Expr, Load, Reduce, const
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor, compute
from tilewright.compiler.ir.tensors import shifted
from tilewright.compiler.ir.term import replaced, substitute, variables, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, binding, is_constant, loaded, points, real_axes
from tilewright.compiler.passes.rewriting import Context, rule

MOST_PARTS = 9  # Each is a kernel, with its own copy of the weights that it uses.
OFFERED_SHARE, USUAL_SHARE = 0.85, 0.6  # Of the products that remain. Above the second, Winograd saves more.
FEWEST_OUTPUTS = 16  # Positions in a part, on average. With fewer, fetching the weights is what takes the time.
FEWEST_PRODUCTS = 2**20


@dataclass(frozen=True)
class _Stretch:
    """The `outputs` along `axis`, whose windows have just these `taps` along `tap` inside the image."""

    axis: Axis | None  # None for a single output.
    outputs: range
    tap: Axis
    taps: range


@rule(Fidelity.EXACT)
def skip_padding(tensor: Tensor, context: Context) -> Tensor | None:
    """conv(pad(x), W)  ->  conv(x, W[1:]), conv(x, W) and conv(x, W[:-1]), side by side along each axis."""
    product, axes = Contraction.within(tensor.body), real_axes(tensor.axes)
    if product is None or not product.is_plain or not is_constant(product.weight):
        return None
    image, products = _image(loaded(product.data)), points([*axes, *product.reduce.axes])
    if image is None or products < FEWEST_PRODUCTS:
        return None
    cuts = _cuts(image, product.data, product.reduce.axes)
    if not cuts or math.prod(map(len, cuts)) > MOST_PARTS:
        return None
    share = math.prod(map(_share_inside, cuts))
    if share > OFFERED_SHARE:
        return None
    parts = list(itertools.product(*cuts))
    positions = points(axis for axis in axes if axis not in product.weight.variables)
    pays = share <= USUAL_SHARE and (len(parts) == 1 or positions >= FEWEST_OUTPUTS * len(parts))
    sizes = f"{'x'.join(str(points([axis])) for axis in axes)} by {points(product.reduce.axes)}, {share:.0%} inside"
    options = dict.fromkeys(("read", "skipped"), Fidelity.EXACT)
    if context.choose("padding", sizes, options, "skipped" if pays else "read") == "read":
        return None
    term = _inside(image, product.data.indices) * product.weight
    pieces = tuple(_part(tensor, product.reduce, term, part) for part in parts)
    return pieces[0].tensor if len(pieces) == 1 else Tensor(tensor.dtype, tensor.shape, Assemble(pieces))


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


def _own_axis(image: Piece, place: Dim) -> Axis | None:
    """The image's axis at this index of its place. It has none where it is one cell wide."""
    return next((axis for axis in real_axes(image.tensor.axes) if isinstance(place - axis, int)), None)


def _inside(image: Piece, indices: Dims) -> Expr:
    """The element at indices of the padded tensor that lie inside the image."""
    owners = ((_own_axis(image, place), index - place) for index, place in zip(indices, image.place, strict=True))
    cells = {own: own + shift for own, shift in owners if own is not None}
    return image.tensor[substitute(image.tensor.axes, cells)]


def _cuts(image: Piece, data: Load, reduced: Sequence[Axis]) -> list[list[_Stretch]]:
    """The stretches along each padded axis. Nothing, unless each is a plain window of its own."""
    cuts = []
    for index, place, extent in zip(data.indices, image.place, data.source.shape, strict=True):
        own = _own_axis(image, place)
        size, cell = (1, index - place) if own is None else (own.extent, index - place + own)
        if size != extent:
            cuts.append(_stretches(cell, size, reduced))
    used = [axis for cut in cuts for stretch in cut[:1] for axis in (stretch.axis, stretch.tap) if axis is not None]
    return cuts if all(cuts) and len(set(used)) == len(used) else []


def _stretches(cell: Dim, size: Dim, reduced: Sequence[Axis]) -> list[_Stretch]:
    """For `cell = stride * axis + dilation * tap + first` in an image of this size. Nothing for any other index."""
    taps = [axis for axis in reduced if axis in variables(cell)]
    own = [axis for axis in walk(cell, Axis) if axis not in taps]
    if len(own) > 1 or len(taps) != 1:
        return []
    axis, tap = own[0] if own else None, taps[0]
    along = (1, 1) if axis is None else (axis.extent, dim.coefficient(cell, axis))
    corner = substitute(cell, dict.fromkeys([*own, tap], 0))
    numbers = [size, *along, tap.extent, dim.coefficient(cell, tap), corner]
    known = [number for number in numbers if isinstance(number, int)]
    if len(known) < len(numbers) or min(known[:-1]) < 1:
        return []
    length, outputs, stride, count, dilation, first = known
    starts = [first + dilation * n for n in range(count)]
    edges = {min(max(-((start - edge) // stride), 0), outputs) for start in starts for edge in (0, length)}
    if len(edges) > MOST_PARTS + 1:
        return []
    found = []
    for begin, end in itertools.pairwise(sorted({0, outputs, *edges})):
        inside = [n for n, start in enumerate(starts) if 0 <= start + stride * begin < length]
        found.append(_Stretch(axis, range(begin, end), tap, range(inside[0], inside[-1] + 1) if inside else range(0)))
    return found


def _share_inside(cut: Sequence[_Stretch]) -> float:
    return sum(len(stretch.outputs) * len(stretch.taps) for stretch in cut) / (
        cut[-1].outputs.stop * points([cut[0].tap])
    )


def _part(tensor: Tensor, reduce: Reduce, term: Expr, stretches: Sequence[_Stretch]) -> Piece:
    assert tensor.body is not None
    fewer = {s.tap: Axis(s.tap.name, len(s.taps)) if len(s.taps) > 1 else 0 for s in stretches}
    term = substitute(term, {s.tap: fewer[s.tap] + s.taps.start for s in stretches})
    reduced = tuple(real_axes(tuple(fewer.get(axis, axis) for axis in reduce.axes)))
    total = Reduce(reduce.dtype, "add", reduced, term) if reduced else term
    body = replaced(tensor.body, reduce, total if all(s.taps for s in stretches) else const(0, reduce.dtype))
    outputs: dict[Dim | None, range] = {s.axis: s.outputs for s in stretches}
    starts = tuple(outputs[axis].start if axis in outputs else 0 for axis in tensor.axes)
    shape = [len(outputs[axis]) if axis in outputs else n for axis, n in zip(tensor.axes, tensor.shape, strict=True)]
    place = shifted(starts)
    part = compute(shape, lambda i: substitute(body, binding(tensor, place(i))))
    return Piece(part, place(part.axes))
