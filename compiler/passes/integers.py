"""Products of quantized tensors, as exact sums over the narrow integers that the target multiplies fastest."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Const, Expr, Load, Reduce, const
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor, full
from tilewright.compiler.ir.ops import LaneProduct
from tilewright.compiler.ir.term import replaced, substitute, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.lanes import lane_axis, lane_products
from tilewright.compiler.passes.patterns import (
    Contraction,
    binding,
    is_constant,
    loaded,
    over,
    points,
    real_axes,
    with_body,
)
from tilewright.compiler.passes.quantized import Quantized
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.target import Target

LONGEST_SUM = 2**31 // 255**2  # Longer sums may wrap around, which only an integer operator is meant to do.
LONGEST_FLOAT_SUM = 2**24 // 255**2


@rule(Fidelity.EXACT)
def multiply_levels(tensor: Tensor, context: Context) -> Tensor | None:
    """sum((x - z) * s * W * t)  ->  (sum(x * W) - z * sum(W)) * s * t, for bytes x and constant integers W.

    Without the scales, that is an integer operator. With them, it is a float one between `DequantizeLinear` nodes.
    """
    product = Contraction.within(tensor.body)
    if tensor.body is None or product is None or not product.is_plain:
        return None
    if not is_constant(product.weight):
        total = _of_two_inputs(product)
        return None if total is None else with_body(tensor, replaced(tensor.body, product.reduce, total))
    data, weight = _Data.of(loaded(product.data)), Quantized.of(product.weight)
    if data is None or weight is None or weight.zero.dtype.is_float:
        return None
    axes, reduced, is_float = real_axes(tensor.axes), product.reduce.axes, product.reduce.dtype.is_float
    zero, scale = substitute((data.number.zero, data.number.scale), binding(data.whole, product.data.indices))
    scale *= weight.scale
    if not (zero.variables | scale.variables).isdisjoint(reduced) or (is_float and points(reduced) > LONGEST_SUM):
        return None
    if is_float and not context.allows(Fidelity.KEEPS_EXACT):
        return None
    centred = over([*axes, *reduced], weight.levels.cast(DType.I32) - weight.zero)
    sums = _in_lanes(product, axes, data, zero, centred, context.target)
    if sums is None:
        sums = _in_floats(product, axes, data, centred)
    if sums is None:
        return None
    result = sums.cast(DType.F32) * _folded(axes, scale) if is_float else sums.cast(DType.I32)
    return with_body(tensor, replaced(tensor.body, product.reduce, result))


def _folded(axes: list[Axis], element: Expr) -> Expr:
    return over(axes, element) if is_constant(element) and not isinstance(element, Const) else element


def _in_floats(product: Contraction, axes: list[Axis], data: _Data, centred: Load) -> Expr | None:
    """A depthwise window has no neighbours in memory to share a lane. Its sum is short, so floats hold it exactly."""
    reduced = product.reduce.axes
    channels = [axis for axis in axes if axis in centred.variables]
    if not channels or not product.data.variables.issuperset(channels) or not _is_short(product.reduce):
        return None
    x = data.centred()[product.data.indices]
    return Reduce(DType.F32, "add", reduced, x * over([*axes, *reduced], centred.cast(DType.F32)))


def _of_two_inputs(product: Contraction) -> Expr | None:
    """Neither is packed into lanes, and floats multiply several times as fast as 32-bit integers."""
    if product.reduce.dtype is not DType.I32 or not _is_short(product.reduce):
        return None
    left, right = _Data.of(loaded(product.data)), _Data.of(loaded(product.weight))
    if left is None or right is None:
        return None
    term = left.centred()[product.data.indices] * right.centred()[product.weight.indices]
    return Reduce(DType.F32, "add", product.reduce.axes, term).cast(DType.I32)


def _is_short(reduce: Reduce) -> bool:
    return dim.provably_at_most(dim.product(axis.extent for axis in reduce.axes), LONGEST_FLOAT_SUM)


def _in_lanes(
    product: Contraction, axes: list[Axis], data: _Data, zero: Expr, centred: Load, target: Target
) -> Expr | None:
    form, needs_shift = _best_form(product, centred, target)
    if form is None:
        return None
    reduced = product.reduce.axes
    levels, lift = data.narrowed(form.data)
    x = levels[product.data.indices].cast(DType.I32)

    def total(op: str, element: Expr) -> Expr:
        return over(axes, Reduce(DType.I32, op, reduced, element))

    # Weights that span the instruction's range but lie off its centre: W = (W - shift) + shift.
    shift = _folded(axes, total("max", centred) - form.weight_range[1]) if needs_shift else 0
    w = over([*axes, *reduced], (centred - shift).cast(form.weight))
    sums: Expr = Reduce(DType.I32, "add", reduced, x * w.cast(DType.I32))
    if needs_shift:
        sums += total("add", x) * shift
    if not _is_zero(zero + lift):
        sums -= _folded(axes, (zero + lift) * total("add", centred))
    return sums


def _best_form(product: Contraction, weight: Load, target: Target) -> tuple[LaneProduct | None, bool]:
    """The fastest instruction that is exact for these weights, and whether each output's must be shifted for it."""
    forms = [form for form in lane_products(target).values() if form.data.is_integer and lane_axis(product, form.count)]
    if not forms:
        return None, False
    values = evaluate(loaded(weight))
    summed = tuple(n for n, axis in enumerate(weight.indices) if axis in product.reduce.axes)
    lows, highs = values.min(summed), values.max(summed)
    for form in forms:
        least, most = form.weight_range
        if (highs - lows).max() <= most - least:
            return form, bool(lows.min() < least or highs.max() > most)
    return None, False


def _is_zero(element: Expr | None) -> bool:
    return isinstance(element, Const) and element.value == 0


@dataclass(frozen=True)
class _Data:
    """A quantized tensor, perhaps with a border of zeros. `number` is the element of `inside` at its axes."""

    whole: Tensor
    inside: Tensor
    number: Quantized

    @staticmethod
    def of(whole: Tensor) -> _Data | None:
        pieces = whole.primitive.pieces if isinstance(whole.primitive, Assemble) else ()
        inside, *others = [piece.tensor for piece in pieces if not _is_zero(piece.tensor.body)] or [whole]
        number = None if others else Quantized.of(inside[inside.axes])
        if number is None or number.zero.dtype.is_float or (pieces and walk((number.zero, number.scale), Axis)):
            return None
        return _Data(whole, inside, number)

    def narrowed(self, dtype: DType) -> tuple[Tensor, int]:
        """The levels in this type, and what was added to make them fit. A border holds the zero point."""
        lift = int(max(dtype.lowest - self.number.low, 0) + min(dtype.highest - self.number.high, 0))
        levels = self.number.levels
        lifted = levels.cast(DType.I32) + lift if lift else levels
        return self._holding(lifted.cast(dtype), (self.number.zero + lift).cast(dtype)), lift

    def centred(self) -> Tensor:
        """The levels less their zero point, as floats."""
        levels = self.number.levels.cast(DType.I32) - self.number.zero
        return self._holding(levels.cast(DType.F32), const(0, DType.F32))

    def _holding(self, element: Expr, border: Expr) -> Tensor:
        inside = with_body(self.inside, element)
        if not isinstance(self.whole.primitive, Assemble):
            return inside
        pieces = tuple(
            Piece(inside if piece.tensor is self.inside else full(piece.tensor.shape, border), piece.place)
            for piece in self.whole.primitive.pieces
        )
        return Tensor(element.dtype, self.whole.shape, Assemble(pieces))
