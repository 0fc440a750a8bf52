"""A padded tensor as one expression, for readers that would rather compute its elements than have them stored."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.expr import Const, Expr, as_expr
from tilewright.compiler.ir.graph import Assemble, Tensor
from tilewright.compiler.ir.term import substitute
from tilewright.compiler.passes.patterns import real_axes


@dataclass(frozen=True)
class Padded:
    """The elements `body` of the tensor `inner` lie at `place`, within a border of `fill` if there is one."""

    inner: Tensor
    body: Expr
    place: Dims
    fill: Expr | None

    @staticmethod
    def of(tensor: Tensor) -> Padded | None:
        if not isinstance(tensor.primitive, Assemble):
            return None if tensor.body is None else Padded(tensor, tensor.body, tensor.axes, None)
        fills = {piece.tensor.body for piece in tensor.primitive.pieces if isinstance(piece.tensor.body, Const)}
        pieces = [piece for piece in tensor.primitive.pieces if piece.tensor.body not in fills]
        if len(pieces) != 1 or len(fills) != 1 or (piece := pieces[0]).tensor.body is None:
            return None
        axes = real_axes(piece.tensor.axes)
        shifted = all(sum(isinstance(index - axis, int) for index in piece.place) == 1 for axis in axes)
        alone = sum(not isinstance(index, int) for index in piece.place) == len(axes)
        return Padded(piece.tensor, piece.tensor.body, piece.place, fills.pop()) if shifted and alone else None

    def element(self, indices: Dims) -> Expr:
        """In the border, the nearest element is computed and dropped."""
        inside, nearest = as_expr(True), {}
        for index, place in zip(indices, self.place, strict=True):
            axis = next((axis for axis in real_axes(self.inner.axes) if isinstance(place - axis, int)), None)
            own, extent = (index - place, 1) if axis is None else (index - (place - axis), axis.extent)
            inside &= (as_expr(own) >= 0) & (as_expr(own) < extent)
            if axis is not None:
                nearest[axis] = dim.clamp(own, 0, extent - 1)
        value = substitute(self.body, nearest)
        return value if self.fill is None else inside.where(value, self.fill)
