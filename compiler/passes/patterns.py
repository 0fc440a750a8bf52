"""The forms that several passes look for, and the steps that they build new ones with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dims, Loaded, Quotient, Symbol
from tilewright.compiler.ir.expr import Call, Expr, Load, Reduce
from tilewright.compiler.ir.graph import Compute, Tensor, axes_of
from tilewright.compiler.ir.ops import ELEMENTARY, PRODUCTS
from tilewright.compiler.ir.term import Term, substitute, transform, variables, walk

T = TypeVar("T")

ROUND_BITS = 12
CHEAP_TERMS = 40  # An expression of indices alone, up to this size, is cheaper to compute again than to load.


def with_body(tensor: Tensor, body: Expr) -> Tensor:
    return Tensor(body.dtype, tensor.shape, Compute(body))


def rebased(tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor:
    """The same computation, on the operands that take the place of its own."""
    moved = {operand: new[operand] for operand in tensor.operands if new.get(operand, operand) is not operand}
    return Tensor(tensor.dtype, tensor.shape, substitute(tensor.primitive, moved)) if moved else tensor


def binding(tensor: Tensor, indices: Dims) -> dict[Axis, object]:
    return {axis: index for axis, index in zip(tensor.axes, indices, strict=True) if isinstance(axis, Axis)}


def loaded(load: Load) -> Tensor:
    """The source of a load in a graph."""
    assert isinstance(load.source, Tensor)
    return load.source


def inlined(load: Load, body: Expr) -> Expr:
    """What a load gives, if its source has this body."""
    return substitute(body, binding(loaded(load), load.indices))


def real_axes(dims: Dims) -> list[Axis]:
    """Without the zeros that stand for axes of extent 1."""
    return [axis for axis in dims if isinstance(axis, Axis)]


def points(axes: Iterable[Axis]) -> int:
    """How many points the axes span, at the hinted sizes."""
    return dim.value_of(dim.product(axis.extent for axis in axes))


def is_round(number: float) -> bool:
    """Whether it has so few significant bits that somebody wrote it down, and it was not learned or worked out."""
    return not math.frexp(number)[0] * 2**ROUND_BITS % 1


def reduce_in(root: object) -> Reduce | None:
    return next(iter(walk(root, Reduce)), None)


def is_view(tensor: Tensor) -> bool:
    """Whether it only rearranges another tensor, or follows cheaply from its indices."""
    body = tensor.body
    if isinstance(body, Load):
        return not walk(body, Loaded)
    if body is None or tensor.operands or len(walk(body)) > CHEAP_TERMS:
        return False
    return reduce_in(body) is None and not any(call.op in ELEMENTARY for call in walk(body, Call))


def is_constant(term: Term) -> bool:
    """Whether the term is known when compiling, at each point of its axes."""
    found = variables(term)
    return not any(isinstance(v, Symbol) or (isinstance(v, Tensor) and not v.is_constant) for v in found)


def over(axes: Sequence[Axis], element: Expr) -> Load:
    """`element`, as a load from a new tensor that has just those of the axes which it depends on, in this order."""
    used = [axis for axis in axes if axis in element.variables]
    shape = tuple(axis.extent for axis in used)
    body = substitute(element, dict(zip(used, axes_of(shape), strict=True)))
    return Load(element.dtype, Tensor(element.dtype, shape, Compute(body)), tuple(used))


@dataclass(frozen=True)
class Contraction:
    """A sum of products of two loads. If one of them is constant, that is `weight`."""

    reduce: Reduce
    data: Load
    weight: Load

    @staticmethod
    def within(body: Expr | None) -> Contraction | None:
        match reduce_in(body):
            case Reduce(op="add", value=Call(op=op, operands=(left, right))) as reduce if op in PRODUCTS:
                a, b = (max(walk(side, Load), key=_points_of, default=None) for side in (left, right))
                if a is not None and b is not None and a is not b:
                    return Contraction(reduce, *((b, a) if is_constant(a) else (a, b)))
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it multiplies the two loads as they are."""
        product = self.reduce.value
        return isinstance(product, Call) and product.op == "mul" and {*product.operands} == {self.data, self.weight}


def _points_of(load: Load) -> int:
    return points(variable for variable in load.variables if isinstance(variable, Axis))


def split_axes(axes: Sequence[Axis], root: T) -> tuple[list[Axis], T]:
    """Remove exact divisions from the offsets of loads: `x[i // 8, i % 8]` for `i < 24` becomes two axes, 3 by 8.

    Reductions in `root` split their axes too. Returns what became of `axes`, in order, and of `root`.
    """
    axes = list(axes)
    while True:
        reduced = [axis for reduce in walk(root, Reduce) for axis in reduce.axes]
        quotients = walk(tuple(load.offset for load in walk(root, Load)), Quotient)
        exact = next((q for q in quotients if q.dividend in [*axes, *reduced] and _is_exact(q)), None)
        if exact is None or not isinstance(whole := exact.dividend, Axis):
            return axes, root
        parts = [Axis(f"{whole.name}a", whole.extent // exact.divisor), Axis(f"{whole.name}b", exact.divisor)]
        root = reindex(root, {whole: parts[0] * exact.divisor + parts[1]}, {whole: parts})
        axes = [part for axis in axes for part in (parts if axis is whole else [axis])]


def _is_exact(quotient: Quotient) -> bool:
    whole = quotient.dividend
    return isinstance(whole, Axis) and dim.is_size(quotient.divisor) and whole.extent % quotient.divisor == 0


def reindex(root: T, values: dict[Axis, dim.Dim], becomes: dict[Axis, list[Axis]]) -> T:
    """Substitute axes. A reduction over one of them runs over the axes that it `becomes`."""

    def rebind(term: Term) -> Reduce | None:
        if not isinstance(term, Reduce):
            return None
        axes = tuple(part for axis in term.axes for part in becomes.get(axis, [axis]))
        return Reduce(term.dtype, term.op, axes, term.value)

    return substitute(transform(root, rebind), values)


def is_affine(load: Load) -> bool:
    """Whether it has a fixed stride along every axis, once exact divisions are split."""
    axes, split = split_axes(walk(load, Axis), load)
    return all(dim.coefficient(split.offset, axis) is not None for axis in axes)
