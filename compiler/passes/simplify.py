"""Algebra across operators. Within one expression, `ir.expr` simplifies as it builds."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Call, Const, Expr, Load, Reduce, const
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.term import Term, replaced, transform
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.filters import is_learned
from tilewright.compiler.passes.patterns import (
    Contraction,
    inlined,
    is_constant,
    is_round,
    loaded,
    over,
    real_axes,
    reduce_in,
    with_body,
)
from tilewright.compiler.passes.rewriting import Context, rule

LARGEST_BIAS = 256  # Models add a larger number, and take it away again, to round what they add it to.


@rule(Fidelity.EXACT)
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


@rule(Fidelity.EXACT)
def divide_by_power_of_two(tensor: Tensor, _: Context) -> Tensor | None:
    """x / 8  ->  x * 0.125."""
    match tensor.body:
        case Call(op="div", dtype=DType.F32, operands=(x, Const() as y)) if _is_moderate(y):
            return with_body(tensor, x * (1 / y)) if abs(math.frexp(y.value)[0]) == 0.5 else None
    return None


@rule(Fidelity.KEEPS_EXACT)
def scale_argument(tensor: Tensor, _: Context) -> Tensor | None:
    """erf(x / c)  ->  erf(x * (1 / c))."""
    match tensor.body:
        case Call(op="erf", operands=(Load(source=Tensor(body=Call(op="div", operands=(x, Const() as y)))) as inner,)):
            return with_body(tensor, inlined(inner, x * (1 / y)).erf()) if _is_moderate(y) else None
    return None


@rule(Fidelity.ROUNDED)
def multiply_by_reciprocal(tensor: Tensor, _: Context) -> Tensor | None:
    """x / y  ->  x * (1 / y), for a broadcast y that is a root, or the irrational scale of attention's scores.

    Any other quotient stays. It may be exact, and whoever reads the model's output may count on that.
    """
    match tensor.body:
        case Call(op="div", dtype=DType.F32, operands=(Load() as x, Const() as y)) if _is_moderate(y):
            if Contraction.within(loaded(x).body) and not is_round(y.value):
                return with_body(tensor, Expr.call("mul", x, 1 / y))
        case Call(op="div", dtype=DType.F32, operands=(x, Load(source=Tensor(body=Call(op="sqrt")) as root) as y)):
            if dim.value_of(root.size) < dim.value_of(tensor.size):
                return with_body(tensor, x * (1 / root)[y.indices])
    return None


def _is_moderate(divisor: Const) -> bool:
    """Its reciprocal is a normal number."""
    return 1e-30 < abs(divisor.value) < 1e30


@rule(Fidelity.KEEPS_EXACT)
def normalize_after_product(tensor: Tensor, context: Context) -> Tensor | None:
    """contract(exp(s) * r, V)  ->  contract(exp(s), V) * r, for one r in each row.

    Attention then scales its few results and not its many scores. No term exceeds 1, so the sum cannot overflow.
    """
    product = Contraction.within(tensor.body)
    if product is None or tensor.body is None or not product.is_plain:
        return None
    for scores, values in ((product.data, product.weight), (product.weight, product.data)):
        unguarded = _before_nan_guard(scores)
        weights = scores if unguarded is None else unguarded
        match loaded(weights).body:
            case Call(op="mul", operands=(Load() as terms, Load() as scale)) if is_shifted_exponential(loaded(terms)):
                factor = inlined(weights, scale)
                if context.readers[loaded(scores)] == 1 and factor.variables.isdisjoint(product.reduce.axes):
                    total = Reduce(scores.dtype, "add", product.reduce.axes, inlined(weights, terms) * values) * factor
                    if unguarded is not None:
                        total = (factor < math.inf).where(total, 0)  # A softmax is NaN for whole rows.
                    return with_body(tensor, replaced(tensor.body, product.reduce, total))
    return None


def _before_nan_guard(load: Load) -> Load | None:
    """The p of `where(isnan(p), 0, p)`, with which PyTorch's attention gives zeros for a query that sees no key."""
    match loaded(load).body:
        case Call(op="select", operands=(Load() as test, Const(value=0), Load() as p)):
            tested = loaded(test).body
            if tested is not None and inlined(test, tested) is p.ne(p):
                guarded = inlined(load, p)
                return guarded if isinstance(guarded, Load) else None
    return None


def is_shifted_exponential(tensor: Tensor) -> bool:
    """exp(x - max(x)), as in a softmax."""
    match tensor.body:
        case Call(op="exp", operands=(Load(source=Tensor(body=Call(op="sub", operands=(_, Load() as top)))),)):
            source = loaded(top)
            while isinstance(source.body, Call) and source.body.op == "larger" and source.operands:
                source = source.operands[0]  # With a floor under it, it is larger still.
            largest = reduce_in(source.body)
            return largest is not None and largest.op in ("larger", "max")
    return False


@dataclass(frozen=True)
class _AfterProduct:
    """`(product + bias) op constant`, where the constant varies only as the product's weights do."""

    product: Contraction
    bias: Expr
    op: str
    constant: Expr

    @staticmethod
    def of(tensor: Tensor, context: Context) -> _AfterProduct | None:
        match tensor.body:
            case Call(op="add" | "sub" | "mul" | "div" as op, operands=(Load() as y, k)) if is_constant(k):
                pass
            case Call(op="add" | "mul" as op, operands=(k, Load() as y)) if is_constant(k):
                pass
            case _:
                return None
        source = loaded(y)
        is_private = y.indices == tensor.axes and source.shape == tensor.shape and context.readers[source] == 1
        product, bias = Contraction.within(source.body), constant_bias(source.body)
        if tensor.dtype is not DType.F32 or not is_private or product is None or bias is None:
            return None
        if not product.is_plain or not is_constant(product.weight):
            return None
        if any(axis in k.variables and axis not in product.weight.variables for axis in real_axes(tensor.axes)):
            return None
        return _AfterProduct(product, bias, op, k)

    @property
    def has_bias(self) -> bool:
        return not (isinstance(self.bias, Const) and self.bias.value == 0)


@rule(Fidelity.EXACT)
def attach_bias(tensor: Tensor, context: Context) -> Tensor | None:
    """y + b, for y = contract(x, W)  ->  the same in one tensor, which later rules know as a product with a bias."""
    found = _AfterProduct.of(tensor, context)
    if found is None or found.has_bias or found.op not in ("add", "sub"):
        return None
    return _biased(tensor, found.product.reduce, Expr.call(found.op, found.bias, found.constant))


@rule(Fidelity.ROUNDED)
def fold_into_weights(tensor: Tensor, context: Context) -> Tensor | None:
    """(contract(x, W) + b) * s + t  ->  contract(x, W * s) + (b * s + t), for learned weights and small biases.

    One operation at a time. This is what removes a batch norm after a convolution.
    """
    found = _AfterProduct.of(tensor, context)
    if found is None:
        return None
    axes, product = real_axes(tensor.axes), found.product
    if not _holds(axes, abs(found.bias) <= LARGEST_BIAS):
        return None
    if found.op in ("add", "sub"):
        bias = Expr.call(found.op, found.bias, found.constant)
        is_harmless = (abs(found.constant) <= LARGEST_BIAS) & (bias.ne(0) | found.bias.eq(0))
        return _biased(tensor, product.reduce, bias) if _holds(axes, is_harmless) else None
    factor = over(axes, Expr.call(found.op, 1.0, found.constant))
    if not _holds(axes, abs(factor) < math.inf) or not is_learned(product):
        return None
    weight = over([*axes, *product.reduce.axes], product.weight * factor)
    total = Reduce(DType.F32, "add", product.reduce.axes, product.data * weight)
    return _biased(tensor, total, found.bias * factor if found.has_bias else found.bias)


def _holds(axes: list[Axis], condition: Expr) -> bool:
    """Whether a constant condition is true at every point."""
    return bool(evaluate(loaded(over(axes, condition))).all())


def _biased(tensor: Tensor, total: Expr, bias: Expr) -> Tensor:
    return with_body(tensor, total + (bias if isinstance(bias, Const) else over(real_axes(tensor.axes), bias)))


def constant_bias(body: Expr | None) -> Expr | None:
    """The b of `reduce + b`, if it is constant."""
    match body:
        case Reduce():
            return const(0, body.dtype)
        case Call(op="add", operands=(Reduce(), bias)) if is_constant(bias) and reduce_in(bias) is None:
            return bias
    return None


SIMPLIFICATIONS = (
    divide_by_power_of_two,
    scale_argument,
    multiply_by_reciprocal,
    normalize_after_product,
    attach_bias,
    fold_into_weights,
)
