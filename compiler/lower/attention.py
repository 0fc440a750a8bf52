"""Attention's denormal weights count for nothing beside the largest, which is 1, and would slow a product."""

from __future__ import annotations

from tilewright.compiler.ir.expr import Call, Expr, Load
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.ops import PRODUCTS
from tilewright.compiler.ir.term import replaced, walk


def without_denormal_weights(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """exp(s - max(s))  ->  normal_exp(s - max(s)), in stages that end with a product."""
    last = stages[-1].reduce if stages else None
    if last is None or not isinstance(last.value, Call) or last.value.op not in PRODUCTS:
        return stages
    maxima = {stage.place.source for stage in stages if stage.reduce is not None and stage.reduce.op == "larger"}
    for call in walk(stages[:-1], Call):
        match call:
            case Call(op="exp", operands=(Call(op="sub", operands=(_, Load() as top)) as shifted,)):
                if top.source in maxima:
                    stages = replaced(stages, call, Expr.call("normal_exp", shifted))
    return stages
