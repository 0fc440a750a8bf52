"""Embeddings as TensorFlow and JAX often spell them: a product with one-hot rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Call, Const, Expr, Load, const
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.term import replaced, substitute
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, inlined, is_constant, loaded, over, real_axes, with_body
from tilewright.compiler.passes.rewriting import Context, rule


@dataclass(frozen=True)
class _Match:
    """`label == first + r`, along the axis r of a sum."""

    label: Expr
    first: int


@rule(Fidelity.EXACT)
def look_up_one_hot(tensor: Tensor, _: Context) -> Tensor | None:
    """sum((x[i] == r) * W[r, j] for r)  ->  W[x[i], j], or 0 where no r equals x[i]."""
    product = Contraction.within(tensor.body)
    if product is None or tensor.body is None or not product.is_plain or not is_constant(product.weight):
        return None
    (axis, *more), hot = product.reduce.axes, _condition(product.data)
    if more or hot is None or not isinstance(axis.extent, int) or axis not in product.weight.variables:
        return None
    matches = _matches(hot, axis)
    if not matches or not np.isfinite(evaluate(loaded(product.weight))).all():  # 0 * inf is not 0.
        return None
    table = over([axis, *real_axes(tensor.axes)], product.weight)
    row: Expr = const(0, table.dtype)
    for match in matches:
        position = (match.label.cast(DType.I64) - match.first).as_index(axis.extent)
        found = (match.label >= match.first) & (match.label <= match.first + axis.extent - 1)
        row = found.where(substitute(table, {axis: position}), row)
    return with_body(tensor, replaced(tensor.body, product.reduce, row))


def _condition(load: Load) -> Expr | None:
    """If the load gives 1 or 0: when it gives 1."""
    match loaded(load).body:
        case Call(op="cast", operands=(hot,)) if hot.dtype is DType.BOOL:
            return inlined(load, hot)
        case Call(op="select", operands=(hot, Const(value=1), Const(value=0))):
            return inlined(load, hot)
    return None


def _matches(hot: Expr, axis: Axis) -> list[_Match]:
    """The ways for `hot` to hold. There are none unless it surely holds at no more than one point of the axis."""
    match hot:
        case Call(op="eq", operands=(a, b)) if not a.dtype.is_float and a.dtype is not DType.BOOL:
            label, key = (b, a) if axis in a.variables else (a, b)
            first = None if axis in label.variables else _first_of_run(key, axis)
            return [] if first is None else [_Match(label, first)]
        case Call(op="or", operands=(a, b)):  # ONNX's OneHot also counts from the end.
            match _matches(a, axis), _matches(b, axis):
                case [one], [other] if one.label is other.label and abs(one.first - other.first) >= axis.extent:
                    return [one, other]
    return []


def _first_of_run(key: Expr, axis: Axis) -> int | None:
    """If `key` counts up by one along the axis and depends on nothing else: where it starts."""
    if not is_constant(key) or [variable for variable in key.variables if isinstance(variable, Axis)] != [axis]:
        return None
    run = over([axis], key)
    keys = evaluate(loaded(run)).tolist()
    return keys[0] if abs(keys[0]) < 2**31 and keys == list(range(keys[0], keys[0] + len(keys))) else None
