"""Symbolic integers: the sizes of tensors and the indices into them.

A `Dim` is an `int` or a polynomial over atoms, kept in one normal form. There is no remainder atom: `a % b` is
`a - b * (a // b)`, so an index that a reshape took apart adds up to itself again by plain cancellation.

`==` compares structure. `a < b` builds a condition; used as a Python truth value, it is decided by a guard.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from tilewright.compiler.ir.term import Term, Variable, cached, memoized, variables

if TYPE_CHECKING:
    from tilewright.compiler.ir.expr import Expr

Dim: TypeAlias = "int | Index"
Dims: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Index, ...]"
Bounds = tuple[float, float]


class Index(Term):
    """An integer that is not known when the model is compiled."""

    @property
    def bounds(self) -> Bounds:
        raise NotImplementedError

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1) if isinstance(other, int | Index) else NotImplemented

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1) if isinstance(other, int | Index) else NotImplemented

    def __rsub__(self, other: int) -> Dim:
        return _add(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, int | Index) else NotImplemented

    def __radd__(self, other: int) -> Dim:
        return self + other

    def __rmul__(self, other: int) -> Dim:
        return self * other

    def __neg__(self) -> Dim:
        return self * -1

    def __floordiv__(self, divisor: Dim) -> Dim:
        return _divide(self, divisor)

    def __rfloordiv__(self, dividend: int) -> Dim:
        return _divide(dividend, self)

    def __mod__(self, divisor: Dim) -> Dim:
        return self - divisor * (self // divisor)

    def __rmod__(self, dividend: int) -> Dim:
        return dividend - self * (dividend // self)

    def __lt__(self, other: Dim) -> Expr:
        return self._element < other

    def __le__(self, other: Dim) -> Expr:
        return self._element <= other

    def __gt__(self, other: Dim) -> Expr:
        return self._element > other

    def __ge__(self, other: Dim) -> Expr:
        return self._element >= other

    def __bool__(self) -> bool:
        return bool(self._element.ne(0))

    @property
    def _element(self) -> Expr:
        from tilewright.compiler.ir.expr import as_expr  # noqa: PLC0415 - indices and elements nest in each other

        return as_expr(self)


class Symbol(Index, Variable):
    """A size that arrives at run time. `hint` is the value to plan for; a loop counter has none."""

    name: str
    hint: int | None
    low: float

    @property
    def bounds(self) -> Bounds:
        return self.low, math.inf

    @cached
    def sort_key(self) -> str:
        return f"${self.name}"


class Axis(Index, Variable):
    """A loop variable, from 0 up to its extent."""

    name: str
    extent: Dim

    @cached
    def bounds(self) -> Bounds:
        return 0, bounds(self.extent)[1] - 1

    @cached
    def sort_key(self) -> str:
        return self.name


class Lane(Axis):
    """The position within a vector of `width` elements. Lanes from `extent` on are masked off."""

    width: int


class Loaded(Index):
    """A 64-bit element used as an index. It is clamped into its extent, so no data can lead outside a buffer."""

    value: Expr
    extent: Dim

    @cached
    def bounds(self) -> Bounds:
        return 0, bounds(self.extent)[1] - 1

    def rebuild(self, *fields: Any) -> Dim:
        value: Expr = fields[0]
        return value.as_index(fields[1])


class Quotient(Index):
    """Division by a positive divisor, rounded down."""

    dividend: Dim
    divisor: Dim

    @cached
    def bounds(self) -> Bounds:
        (low, high), (least, most) = bounds(self.dividend), bounds(self.divisor)
        least = max(least, 1)
        return _floor(low, most if low >= 0 else least), _floor(high, least if high >= 0 else most)

    def rebuild(self, *fields: Any) -> Dim:
        return _divide(*fields)


class Least(Index):
    """The smaller of two. The larger is `-Least(-a, -b)`."""

    left: Dim
    right: Dim

    @cached
    def bounds(self) -> Bounds:
        left, right = bounds(self.left), bounds(self.right)
        return min(left[0], right[0]), min(left[1], right[1])

    def rebuild(self, *fields: Any) -> Dim:
        return least(*fields)


class Sum(Index):
    """Products of atoms with their coefficients. The empty product holds the constant."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached
    def children(self) -> tuple[Term, ...]:
        return tuple([atom for monomial, _ in self.terms for atom in monomial])

    @cached
    def bounds(self) -> Bounds:
        total: Bounds = (0, 0)
        for monomial, coefficient in self.terms:
            span: Bounds = (coefficient, coefficient)
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in span for b in atom.bounds]
                span = min(corners), max(corners)
            total = total[0] + span[0], total[1] + span[1]
        return total

    def rebuild(self, *fields: Any) -> Dim:
        return _expanded(fields[0])


@memoized
def _expanded(products: tuple[tuple[Dims, int], ...]) -> Dim:
    total: dict[Monomial, int] = {}
    for factors, coefficient in products:
        for monomial, weight in terms(factors[0] if len(factors) == 1 else product(factors)):
            total[monomial] = total.get(monomial, 0) + weight * coefficient
    return from_terms(total)


def terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Sum):
        return dim.terms
    return (((dim,), 1),) if isinstance(dim, Index) else (((), int(dim)),)


def from_terms(weights: Mapping[Monomial, int]) -> Dim:
    kept = [term for term in weights.items() if term[1]]
    if not kept:
        return 0
    if len(kept) > 1:
        kept.sort(key=_term_order)
    elif not kept[0][0]:
        return kept[0][1]
    elif len(kept[0][0]) == 1 and kept[0][1] == 1:
        return kept[0][0][0]
    return Sum(tuple(kept))


def _term_order(term: tuple[Monomial, int]) -> tuple[int, str]:
    """Highest degree first."""
    atoms = term[0]
    return -len(atoms), atoms[0].sort_key if len(atoms) == 1 else " ".join([atom.sort_key for atom in atoms])


def bounds(dim: Dim) -> Bounds:
    return dim.bounds if isinstance(dim, Index) else (dim, dim)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    return (dividend + divisor - 1) // divisor


def least(left: Dim, right: Dim) -> Dim:
    if provably_at_most(left, right):
        return left
    return right if provably_at_most(right, left) else Least(left, right)


def greatest(left: Dim, right: Dim) -> Dim:
    return -least(-left, -right)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return greatest(least(dim, high), low)


def flatten(indices: Dims, shape: Dims) -> Dim:
    offset: Dim = 0
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    return offset


def unflatten(offset: Dim, shape: Dims) -> Dims:
    indices: list[Dim] = []
    for extent in reversed(shape[1:]):
        indices.append(offset % extent)
        offset = offset // extent
    return (offset, *reversed(indices)) if shape else ()


def coefficient(dim: Dim, axis: Index) -> Dim | None:
    """How far `dim` moves for each step along `axis`, or None if the steps differ."""
    found: dict[Monomial, int] = {}
    for monomial, weight in terms(dim):
        others = tuple([atom for atom in monomial if atom is not axis])
        if len(others) < len(monomial) - 1 or any(axis in atom.variables for atom in others):
            return None
        if len(others) < len(monomial):
            found[others] = weight
    return from_terms(found)


def value_of(dim: Dim, sizes: Mapping[str, int] | None = None) -> int:
    """The value for these named sizes. Without them, the value to plan for: symbols at their hints, indices at 0."""
    match dim:
        case Sum():
            return sum(weight * math.prod(value_of(a, sizes) for a in monomial) for monomial, weight in dim.terms)
        case Symbol():
            return (dim.hint or 0) if sizes is None else sizes[dim.name]
        case Quotient():
            return value_of(dim.dividend, sizes) // max(value_of(dim.divisor, sizes), 1)
        case Least():
            return min(value_of(dim.left, sizes), value_of(dim.right, sizes))
        case Index():
            return 0
    return dim


def is_size(dim: Dim) -> bool:
    """Whether it depends on symbols alone."""
    return all(isinstance(variable, Symbol) for variable in variables(dim))


@memoized
def provably_at_most(left: Dim, right: Dim) -> bool:
    """True only if `left <= right` at every size. Records no guard."""
    slack = right - left
    if bounds(slack)[0] >= 0:
        return True
    smallest = extreme(slack, upper=False) if isinstance(slack, Index) else None
    return smallest is not None and bounds(smallest)[0] >= 0


@memoized
def extreme(dim: Dim, upper: bool) -> Dim | None:
    """A bound in terms of sizes, which numeric bounds cannot give: that `i < n`, whatever `n` is."""
    if not isinstance(dim, Index):
        return dim
    total: dict[Monomial, int] = {}
    for monomial, weight in terms(dim):
        if len(monomial) > 1 and any(atom.bounds[0] < 0 for atom in monomial):
            return None
        part: Dim = 1
        for atom in monomial:
            factor = _atom_extreme(atom, upper == (weight > 0))
            if factor is None:
                return None
            part = part * factor
        for atoms, scale in terms(part):
            total[atoms] = total.get(atoms, 0) + weight * scale
    return from_terms(total)


def _atom_extreme(atom: Index, upper: bool) -> Dim | None:
    match atom:
        case Axis() | Loaded():
            return extreme(atom.extent - 1, upper) if upper else 0
        case _ if is_size(atom):
            return atom
        case Quotient() if is_size(atom.divisor):
            dividend = extreme(atom.dividend, upper)
            return None if dividend is None else dividend // atom.divisor
        case Least():
            left, right = extreme(atom.left, upper), extreme(atom.right, upper)
            return None if left is None or right is None else least(left, right)
    return None


def _floor(dividend: float, divisor: float) -> float:
    if math.isinf(dividend):
        return dividend
    return (0 if dividend >= 0 else -1) if math.isinf(divisor) else dividend // divisor


@memoized
def _add(left: Dim, right: Dim, sign: int) -> Dim:
    if right == 0:
        return left
    total = dict(terms(left))
    for monomial, weight in terms(right):
        total[monomial] = total.get(monomial, 0) + sign * weight
    return from_terms(total)


@memoized
def _multiply(left: Dim, right: Dim) -> Dim:
    if right == 1:
        return left
    total: dict[Monomial, int] = {}
    for first, a in terms(left):
        for second, b in terms(right):
            monomial = tuple(sorted(first + second, key=lambda t: t.sort_key)) if first and second else first + second
            total[monomial] = total.get(monomial, 0) + a * b
    return from_terms(total)


def _multiples(dividend: Dim, divisor: Dim) -> Dim:
    """The terms of `dividend` that the divisor's leading term goes into, divided by it."""
    leading, scale = terms(divisor)[0]
    found: dict[Monomial, int] = {}
    for monomial, weight in terms(dividend):
        divisible = weight % scale == 0 or not monomial
        if divisible and all(monomial.count(atom) >= leading.count(atom) for atom in leading):
            rest = list(monomial)
            for atom in leading:
                rest.remove(atom)
            found[tuple(rest)] = weight // scale
    return from_terms(found)


@memoized
def _divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    whole = _multiples(dividend, divisor)
    rest = dividend - whole * divisor
    for carry in (0, -1):
        if provably_at_most(carry * divisor, rest) and provably_at_most(rest, (carry + 1) * divisor - 1):
            return whole + carry
    if isinstance(rest, Quotient):
        return whole + rest.dividend // (rest.divisor * divisor)
    match terms(rest):
        case (((Quotient() as inner,), 1), ((), offset)) if is_size(rest):
            # ((n + 1) // 2 + 1) // 2  ->  (n + 3) // 4: the size after any number of strided layers is one division.
            return whole + (inner.dividend + offset * inner.divisor) // (inner.divisor * divisor)
    for factor in _common_factors(rest, divisor):
        # (32 * h + d) // 64  ->  h // 2, for d below 32.
        coarse = _multiples(rest, factor)
        fine = rest - coarse * factor
        if provably_at_most(0, fine) and provably_at_most(fine, factor - 1):
            return whole + coarse // _multiples(divisor, factor)
    return whole + Quotient(rest, divisor)


def _common_factors(dividend: Dim, divisor: Dim) -> list[Dim]:
    """What each term of the dividend has in common with a divisor of one term."""
    (leading, scale), *others = terms(divisor)
    if others or scale < 0:
        return []
    factors = [
        product([atom for atom in dict.fromkeys(leading) if atom in monomial]) * math.gcd(weight, scale)
        for monomial, weight in terms(dividend)
        if monomial
    ]
    return [factor for factor in dict.fromkeys(factors) if factor != 1 and bounds(factor)[0] > 0]
