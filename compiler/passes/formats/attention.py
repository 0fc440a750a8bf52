"""Attention's two products in integers. Queries, keys and values get their scales as the model runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tilewright.compiler.ir import guards, tensors
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, Load, Reduce, as_expr, const
from tilewright.compiler.ir.graph import Alias, Tensor, ancestors, axes_of, compute, reduction
from tilewright.compiler.ir.term import replaced
from tilewright.compiler.lower.levels import ROUNDER
from tilewright.compiler.passes.formats.functions import rough_exp_factors
from tilewright.compiler.passes.formats.layers import Attention
from tilewright.compiler.passes.formats.rows import QuantizedRows
from tilewright.compiler.passes.formats.words import NORM, Dot
from tilewright.compiler.passes.patterns import (
    Contraction,
    inlined,
    loaded,
    over,
    real_axes,
    rebased,
    reduce_in,
    with_body,
)
from tilewright.compiler.schedule.access import stride

MOST_KEYS = 2**16  # With more, a sum of products of bytes may pass 2**31.


def in_integers(layer: Attention, for_scores: Dot, for_values: Dot) -> Tensor:
    """The result, with everything from the scores on built anew."""
    if not guards.at_most(layer.powers.shape[-1], MOST_KEYS):
        return layer.result
    new = {layer.scores: _scores(layer.scores, for_scores)}
    weights: _Weights | None = None
    for tensor in ancestors([layer.result], stop=lambda tensor: tensor.is_constant, operands=_until(layer)):
        if tensor is layer.powers:
            weights = _Weights(rebased(tensor, new), for_values)
        if weights is not None and tensor is layer.result:
            return _values(rebased(tensor, new), weights)
        if weights is not None and _is_total(tensor, layer.powers):
            new[tensor] = weights.totals(tensor)
        elif tensor not in new:
            new[tensor] = rebased(tensor, new)
    raise AssertionError("the result reads the powers")


def _until(layer: Attention) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """Goes back through no other product."""
    return lambda tensor: tensor.operands if tensor is layer.result or not Contraction.within(tensor.body) else ()


def _queries(tensor: Tensor, operand: Load, summed: Axis, dot: Dot) -> tuple[QuantizedRows, Dims]:
    read = over([*real_axes(tensor.axes), summed], operand)
    return QuantizedRows.of(loaded(read), dot), read.indices[:-1]


def _columns(tensor: Tensor, operand: Load, summed: Axis, dot: Dot) -> tuple[QuantizedRows, Dims]:
    """Keys or values. Their words lie side by side along the product's last axis, as its lanes read them."""
    read = over([*real_axes(tensor.axes), summed], operand)
    x = loaded(read)
    if stride(operand, summed) == 1:
        x = _swapped(_in_memory(_swapped(x)))
    rows = QuantizedRows.of(x, dot, as_weights=True)
    return dataclasses.replace(rows, words=_swapped(_in_memory(_swapped(rows.words)))), read.indices[:-1]


def _swapped(x: Tensor) -> Tensor:
    return x if x.rank < 2 else tensors.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _in_memory(x: Tensor) -> Tensor:
    """In row-major order, whatever layout its operands have."""
    return Tensor(x.dtype, x.shape, Alias(x))


def _sum_of_words(dot: Dot, summed: Axis, data: Tensor, row: Dims, weights: Tensor, column: Dims) -> Expr:
    (word,) = axes_of((dot.words(summed.extent),), "r")
    term = dot(data[(*row, word)], weights[(*column, word)])
    return Reduce(DType.I32, "add", (word,), term) if isinstance(word, Axis) else term


def _excess(dot: Dot, weights: QuantizedRows, zero: int) -> Tensor:
    """What data that is all `zero` would give, in each row's own units."""
    words, sizes = weights.words, weights.sizes
    sums = reduction("add", sizes.shape, words.shape[-1:], lambda i, r: dot(dot.filled(zero), words[(*i, *r)]))
    return sums.cast(DType.F32) * -sizes


def _scores(scores: Tensor, dot: Dot) -> Tensor:
    product = Contraction.within(scores.body)
    assert product is not None and scores.body is not None
    (summed,) = product.reduce.axes
    queries, row = _queries(scores, product.data, summed, dot)
    keys, column = _columns(scores, product.weight, summed, dot)
    sums = _sum_of_words(dot, summed, queries.words, row, keys.words, column).cast(DType.F32)
    size = keys.sizes[column]
    scaled = sums.fma(size, _excess(dot, keys, dot.data_zero)[column]) if dot.data_zero else sums * size
    factor = queries.sizes[row] * (1 / (queries.limit * keys.limit))
    return with_body(scores, replaced(scores.body, product.reduce, scaled * factor))


class _Weights:
    """The powers, which lie from 0 to 1, as levels from 0 to `top`."""

    def __init__(self, powers: Tensor, dot: Dot) -> None:
        assert isinstance(powers.body, Call)
        self.dot = dot
        self.length = powers.shape[-1]
        self.top = self._top()
        (exponent,) = powers.body.operands

        def word(i: Dims) -> Expr:
            places = (powers[(*i[:-1], position)] for position in dot.positions(i[-1], self.length))
            exponents = [_spelled_out(inlined(place, exponent)) for place in places if isinstance(place, Load)]
            factors = (rough_exp_factors(each, self.top, is_fine=dot.bits == 16) for each in exponents)
            return dot.joined([fraction.fma(power, ROUNDER) for fraction, power in factors])

        self.words = compute((*powers.shape[:-1], dot.words(self.length)), word)

    def _top(self) -> Expr:
        """Their norm is at most `top` times the root of their number, and the values' is `NORM`."""
        if self.dot.bits == 8:
            return const(self.dot.form.data.highest - 1, DType.F32)
        return (0.9 * 2**31 / NORM / as_expr(self.length, DType.F32).sqrt()).smaller(NORM)

    def totals(self, original: Tensor) -> Tensor:
        """Of the levels themselves, so that the rounded weights add up to 1."""
        reduce = reduce_in(original.body)
        assert reduce is not None and isinstance(reduce.value, Load) and original.body is not None
        (word,) = axes_of(self.words.shape[-1:], "r")
        fields = enumerate(self.dot.are_new(word, self.length))
        ones = sum((new.cast(DType.I32) << self.dot.bits * field for field, new in fields), const(0, DType.I32))
        term = self.dot(self.words[(*reduce.value.indices[:-1], word)], ones)
        total = Reduce(DType.I32, "add", (word,), term) if isinstance(word, Axis) else term
        return with_body(original, replaced(original.body, reduce, total.cast(DType.F32) / self.top))


def _spelled_out(element: Expr) -> Expr:
    """`s - max(s)` itself. Read at several places, it would not fuse."""
    body = loaded(element).body if isinstance(element, Load) else None
    return inlined(element, body) if isinstance(element, Load) and body is not None else element


def _is_total(tensor: Tensor, powers: Tensor) -> bool:
    match tensor.body:
        case Reduce(op="add", axes=axes, value=Load(source=source, indices=indices)):
            return source is powers and axes == indices[-1:]
    return False


def _values(result: Tensor, weights: _Weights) -> Tensor:
    product = Contraction.within(result.body)
    assert product is not None and result.body is not None
    (summed,) = product.reduce.axes
    values, column = _columns(result, product.weight, summed, weights.dot)
    sums = _sum_of_words(weights.dot, summed, weights.words, product.data.indices[:-1], values.words, column)
    step = values.sizes[column] * (1 / (weights.top * values.limit))
    return with_body(result, replaced(result.body, product.reduce, sums.cast(DType.F32) * step))
