"""Half floats are for storage. What passes from one operator to the next stays in float32, as in ONNX Runtime."""

from __future__ import annotations

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Check, Expr, Load, Reduce
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import inlined, is_view, loaded, with_body
from tilewright.compiler.passes.rewriting import Context, rule

_HALVES = (DType.F16, DType.BF16)


@rule(Fidelity.EXACT)  # ONNX leaves it open in which precision intermediate results are held.
def widen_halves(tensor: Tensor, _: Context) -> Tensor | None:
    """f(half(y))  ->  half(f(y)), where the rounding remains for the graph's outputs alone."""
    if tensor.dtype not in _HALVES and all(operand.dtype not in _HALVES for operand in tensor.operands):
        return None
    if isinstance(tensor.primitive, Assemble):
        return _assembled(tensor, tensor.primitive)
    if tensor.body is None or (is_view(tensor) and all(_unrounded(operand) is None for operand in tensor.operands)):
        return None
    if isinstance(tensor.body, Call) and tensor.body.op == "bitcast":  # The model asks for these very bits.
        return None
    wide = with_body(tensor, _Widening().of(tensor.body))
    return wide.cast(tensor.dtype) if tensor.dtype in _HALVES else wide


def _unrounded(tensor: Tensor) -> Tensor | None:
    """The float32 tensor that this one is the rounding of."""
    match tensor.body:
        case Call(op="cast", operands=(Load(dtype=DType.F32) as wide,)) if tensor.dtype in _HALVES:
            return loaded(wide) if wide.indices == tensor.axes and wide.source.shape == tensor.shape else None
    return None


def _assembled(tensor: Tensor, assemble: Assemble) -> Tensor | None:
    if all(_unrounded(piece.tensor) is None for piece in assemble.pieces):
        return None
    widening = _Widening()
    pieces = []
    for piece in assemble.pieces:
        part = piece.tensor
        wide = _unrounded(part)
        if wide is None:
            element = part.body if part.body is not None and not part.operands else part[part.axes]
            wide = with_body(part, widening.of(element))
        pieces.append(Piece(wide, piece.place))
    return Tensor(DType.F32, tensor.shape, Assemble(tuple(pieces))).cast(tensor.dtype)


class _Widening:
    """The same expression with float32 in the place of each half float."""

    def __init__(self) -> None:
        self._done: dict[Expr, Expr] = {}

    def of(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._widened(expr)
        return self._done[expr]

    def _widened(self, expr: Expr) -> Expr:
        dtype = DType.F32 if expr.dtype in _HALVES else expr.dtype
        match expr:
            case Load() if (wide := _unrounded(loaded(expr))) is not None:
                return inlined(expr, wide[wide.axes])
            case Call(op="bitcast"):
                pass
            case Call(op="cast", operands=(value,)) if expr.dtype in _HALVES and value.dtype.widened is not DType.F32:
                pass  # Through float32, it would round twice.
            case Call(op="cast", operands=(value,)):
                return self.of(value).cast(dtype)
            case Call():
                return Expr.call(expr.op, *map(self.of, expr.operands))
            case Reduce():
                return Reduce(dtype, expr.op, expr.axes, self.of(expr.value))
            case Check():
                return self.of(expr.value).checked(self.of(expr.ok), str(expr.fault))
        return expr.cast(dtype)
