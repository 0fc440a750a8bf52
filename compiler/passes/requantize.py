"""The step from one quantized layer to the next, without a division."""

from __future__ import annotations

import math

from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Expr
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.term import Term, transform
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import (
    Contraction,
    is_constant,
    is_round,
    over,
    real_axes,
    reduce_in,
    with_body,
)
from tilewright.compiler.passes.quantized import Quantized
from tilewright.compiler.passes.rewriting import Context, rule

SCALES = (1e-12, 1e12)  # Dividing by one of these takes no other scale out of the range of floats.


@rule(Fidelity.KEEPS_EXACT)
def merge_scales(tensor: Tensor, _: Context) -> Tensor | None:
    """round((n * s + b) / t)  ->  round(n * (s / t) + b / t), where n is a sum of levels.

    A scale that somebody wrote down, such as 3, can give exact ties. Its division stays.
    """
    product = Contraction.within(tensor.body)
    if tensor.body is None or product is None:
        return None
    if product.reduce.dtype is not DType.I32 and Quantized.of(product.weight) is None:
        return None

    def merge(term: Term) -> Expr | None:
        match term:
            case Call(op="round", dtype=DType.F32, operands=(Call(op="div", operands=(x, Const() as scale)),)):
                if SCALES[0] < scale.value < SCALES[1] and not _gives_ties(scale.value) and reduce_in(x) is not None:
                    quotient = _divided(x, scale, real_axes(tensor.axes))
                    return None if quotient is None else quotient.round()
        return None

    return with_body(tensor, transform(tensor.body, merge))


def _gives_ties(scale: float) -> bool:
    return is_round(scale) and math.frexp(scale)[0] != 0.5


def _divided(x: Expr, scale: Const, axes: list[Axis]) -> Expr | None:
    """`x / scale`, if constants can take the division."""
    if is_constant(x):
        return x / scale if isinstance(x, Const) else over(axes, x / scale)
    match x:
        case Call(op="mul", operands=(levels, factor)) if is_constant(factor):
            ratio = _divided(factor, scale, axes)
            return None if ratio is None else levels * ratio
        case Call(op="add" | "sub" | "max" | "min" as op, operands=operands):
            a, b = (_divided(operand, scale, axes) for operand in operands)
            if a is None or b is None:
                return None
            if op == "add" and isinstance(a, Call) and a.op == "mul":
                return Expr.call("fma", *a.operands, b)
            return Expr.call(op, a, b)
    return None
