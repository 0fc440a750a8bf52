"""Transposes, reshapes, slices and broadcasts sink into the indices of whatever reads them, and cost nothing there."""

from __future__ import annotations

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Least, Quotient
from tilewright.compiler.ir.expr import Const, Expr, Load
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor
from tilewright.compiler.ir.term import Term, substitute, transform, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, binding, inlined, is_affine, is_view, loaded, real_axes
from tilewright.compiler.passes.rewriting import Context, rule

MOST_DIVISIONS = 8  # Reshapes that do not cancel pile up divisions. Past this many, a copy is cheaper.


@rule(Fidelity.EXACT)
def sink_views(tensor: Tensor, _: Context) -> Tensor | None:
    """f(v[i, j]) with v[i, j] = x[j, i]  ->  f(x[j, i]).

    A product keeps a view that would leave it without strides: one copy is cheaper than a division in the inner loop.
    """
    if tensor.loop is not None:
        return None
    contraction = Contraction.within(tensor.body)
    strided = () if contraction is None else (contraction.data, contraction.weight)

    def sink(load: Term) -> Expr | None:
        if not isinstance(load, Load) or not isinstance(load.source, Tensor):
            return None
        element = _through_views(load)
        if load not in strided or isinstance(element, Const):
            return element
        return element if isinstance(element, Load) and (loaded(load).is_constant or is_affine(element)) else None

    sunk = Tensor(tensor.dtype, tensor.shape, transform(tensor.primitive, sink))
    body = sunk.body
    is_copy = isinstance(body, Load) and body.indices == sunk.axes and body.source.shape == sunk.shape
    return loaded(body) if is_copy and isinstance(body, Load) else sunk


def _through_views(element: Expr) -> Expr:
    while isinstance(element, Load) and is_view(view := loaded(element)) and view.body is not None:
        inner = inlined(element, view.body)
        divisions = [term for term in walk(inner) if isinstance(term, Quotient | Least) and not dim.is_size(term)]
        if len(divisions) > MOST_DIVISIONS:
            break
        element = inner
    return element


@rule(Fidelity.EXACT)
def sink_views_into_pieces(tensor: Tensor, _: Context) -> Tensor | None:
    """A piece that is a transposed x  ->  x itself, at transposed indices, so that it can be written in place."""
    if not isinstance(tensor.primitive, Assemble):
        return None
    return Tensor(tensor.dtype, tensor.shape, Assemble(tuple(map(_untransposed, tensor.primitive.pieces))))


def _untransposed(piece: Piece) -> Piece:
    view = piece.tensor.body
    if not isinstance(view, Load) or loaded(view).is_constant or view.source.size != piece.tensor.size:
        return piece
    moved = [index for index in view.indices if index != 0]
    if len(moved) != len(set(moved)) or set(moved) != set(real_axes(piece.tensor.axes)):
        return piece
    inverse = {index: axis for axis, index in binding(loaded(view), view.indices).items()}
    return Piece(loaded(view), substitute(piece.place, inverse))
