"""Algebra across operators. Within one expression, `ir.expr` simplifies as it builds."""

from __future__ import annotations

import math

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Call, Const, Expr, Load, Reduce, const
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.term import Term, replaced, transform
from tilewright.compiler.passes.patterns import Contraction, is_constant, over, real_axes, reduce_in
from tilewright.compiler.passes.rewriting import Context, inlined, loaded, with_body


def fold_constants(tensor: Tensor, _: Context) -> Tensor | None:
    """c[3] for a constant c  ->  its value.

    Larger constants need no rule: what follows from constants alone is never launched, but evaluated when it is packed.
    """

    def fold(load: Term) -> Expr | None:
        if isinstance(load, Load) and isinstance(load.offset, int) and isinstance(load.source, Tensor):
            small = load.source.is_constant and dim.value_of(load.source.size) <= 1024
            return Const(load.dtype, evaluate(load.source).ravel()[load.offset].tobytes()) if small else None
        return None

    return None if tensor.body is None else with_body(tensor, transform(tensor.body, fold))


def multiply_by_reciprocal(tensor: Tensor, _: Context) -> Tensor | None:
    """x / y  ->  x * (1 / y), for a broadcast y, where that is exact or one side has been rounded anyway.

    A plain quotient stays: quantization and index arithmetic round it, and need the very bits.
    """
    match tensor.body:
        case Call(op="div", dtype=DType.F32, operands=(x, Const() as y)) if 1e-30 < abs(y.value) < 1e30:
            if abs(math.frexp(y.value)[0]) == 0.5 or (isinstance(x, Load) and Contraction.within(loaded(x).body)):
                return with_body(tensor, x * (1 / y))
        case Call(op="div", dtype=DType.F32, operands=(x, Load(source=Tensor(body=Call(op="sqrt")) as root) as y)):
            if dim.value_of(root.size) < dim.value_of(tensor.size):
                return with_body(tensor, x * (1 / root)[y.indices])
        case Call(op="erf", operands=(Load(source=Tensor(body=Call(op="div", operands=(x, Const() as y)))) as inner,)):
            if 1e-30 < abs(y.value) < 1e30:
                return with_body(tensor, inlined(inner, x * (1 / y)).erf())
    return None


def normalize_after_product(tensor: Tensor, context: Context) -> Tensor | None:
    """contract(exp(s) * r, V)  ->  contract(exp(s), V) * r, for one r in each row.

    Attention then scales its few results and not its many scores. No term exceeds 1, so the sum cannot overflow.
    """
    product = Contraction.within(tensor.body)
    if product is None or tensor.body is None or not product.is_plain:
        return None
    for scores, values in ((product.data, product.weight), (product.weight, product.data)):
        match loaded(scores).body:
            case Call(op="mul", operands=(Load() as terms, Load() as scale)) if _is_shifted_exponential(loaded(terms)):
                factor = inlined(scores, scale)
                if context.readers[loaded(scores)] == 1 and factor.variables.isdisjoint(product.reduce.axes):
                    total = Reduce(scores.dtype, "add", product.reduce.axes, inlined(scores, terms) * values)
                    return with_body(tensor, replaced(tensor.body, product.reduce, total * factor))
    return None


def _is_shifted_exponential(tensor: Tensor) -> bool:
    """exp(x - max(x)), as in a softmax."""
    match tensor.body:
        case Call(op="exp", operands=(Load(source=Tensor(body=Call(op="sub", operands=(_, Load() as top)))),)):
            largest = reduce_in(loaded(top).body)
            return largest is not None and largest.op in ("larger", "max")
    return False


def fold_into_weights(tensor: Tensor, context: Context) -> Tensor | None:
    """(contract(x, W) + b) * s + t  ->  contract(x, W * s) + (b * s + t), for constants that vary only as W does.

    One operation at a time. This is what removes a batch norm after a convolution.
    """
    match tensor.body:
        case Call(op="add" | "sub" | "mul" | "div" as op, dtype=DType.F32, operands=(Load() as y, k)) if is_constant(k):
            pass
        case Call(op="add" | "mul" as op, dtype=DType.F32, operands=(k, Load() as y)) if is_constant(k):
            pass
        case _:
            return None
    source = loaded(y)
    if y.indices != tensor.axes or source.shape != tensor.shape or context.readers[source] != 1:
        return None
    product, bias = Contraction.within(source.body), constant_bias(source.body)
    axes = real_axes(tensor.axes)
    if product is None or bias is None or not product.is_plain or not is_constant(product.weight):
        return None
    if any(axis in k.variables and axis not in product.weight.variables for axis in axes):
        return None
    total: Expr = product.reduce
    if op in ("mul", "div"):
        factor = over(axes, Expr.call(op, 1.0, k))
        if not isinstance(factor, Load) or not np.isfinite(evaluate(loaded(factor))).all():
            return None
        weight = over([*axes, *product.reduce.axes], product.weight * factor)
        total = Reduce(total.dtype, "add", product.reduce.axes, product.data * weight)
        bias = bias if isinstance(bias, Const) and bias.value == 0 else bias * factor
    else:
        bias = Expr.call(op, bias, k)
    tensor.origins.update(source.origins)
    return with_body(tensor, total + (bias if isinstance(bias, Const) else over(axes, bias)))


def constant_bias(body: Expr | None) -> Expr | None:
    """The b of `reduce + b`, if it is constant."""
    match body:
        case Reduce():
            return const(0, body.dtype)
        case Call(op="add", operands=(Reduce(), bias)) if is_constant(bias) and reduce_in(bias) is None:
            return bias
    return None
