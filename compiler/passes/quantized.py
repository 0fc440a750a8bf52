"""Numbers that a model spells as small integers, less a zero point, times a scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Expr, Load, const
from tilewright.compiler.ir.term import Term, transform
from tilewright.compiler.passes.patterns import inlined, loaded, reduce_in

NO_ZERO, NO_SCALE = const(0, DType.I32), const(1, DType.F32)


@dataclass(frozen=True)
class Quantized:
    """`(levels - zero) * scale`, with levels from `low` to `high`. A zero point is a float, or else a level."""

    levels: Expr
    low: int
    high: int
    zero: Expr = NO_ZERO
    scale: Expr = NO_SCALE

    @staticmethod
    def of(element: Expr, depth: int = 8) -> Quantized | None:
        if element.dtype not in (DType.I32, DType.F32) or not depth:
            return None
        match _opened(element):
            case Call(op="cast", operands=(levels,)) if levels.dtype.is_integer and levels.dtype.size == 1:
                return Quantized(levels, int(levels.dtype.lowest), int(levels.dtype.highest))
            case Call(op="cast", operands=(whole,)) if whole.dtype is DType.I32:
                return Quantized.of(whole, depth - 1)
            case Call(op="and", operands=(_, Const(value=int() as mask))) if 0 < mask <= DType.U8.highest:
                return Quantized(element, 0, mask)
            case Call(op="sub", operands=(shifted, zero)) if (inner := Quantized.of(shifted, depth - 1)) is not None:
                is_bare = inner.zero is NO_ZERO and inner.scale is NO_SCALE
                return replace(inner, zero=zero) if is_bare and (zero.dtype.is_float or inner.spans(zero)) else None
            case Call(op="mul", dtype=DType.F32, operands=(a, b)):
                for scaled, scale in ((a, b), (b, a)):
                    if (inner := Quantized.of(scaled, depth - 1)) is not None:
                        return replace(inner, scale=inner.scale * scale)
        return None

    def spans(self, number: Expr) -> bool:
        """Whether an integer surely lies within the range of the levels."""
        match _opened(number):
            case Const(value=value):
                return self.low <= value <= self.high
            case Call(op="cast", operands=(narrow,)):
                return self.low <= narrow.dtype.lowest and narrow.dtype.highest <= self.high
        return False


def _opened(element: Expr) -> Expr:
    """What a load gives, through any tensors that only rearrange it."""
    while isinstance(element, Load) and (body := loaded(element).body) is not None and reduce_in(body) is None:
        element = inlined(element, body)
    return element


def spelled_out(element: Expr, depth: int = 6) -> Expr:
    """With the expressions of the tensors that it loads from in place of the loads, so many tensors deep."""

    def expand(load: Term) -> Expr | None:
        return spelled_out(_opened(load), depth - 1) if isinstance(load, Load) and _opened(load) is not load else None

    return transform(element, expand) if depth else element
