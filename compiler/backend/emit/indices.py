"""Index arithmetic, in 64 bits. An index that mentions a lane is a vector."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from tilewright.compiler.backend.emit.writer import Operand, Writer, literal, vector
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Index, Lane, Least, Loaded, Quotient, Sum
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.loops import Buffer, Register
from tilewright.compiler.ir.term import Term, variables, walk


def lane_of(root: object) -> Lane | None:
    return next((variable for variable in variables(root) if isinstance(variable, Lane)), None)


class Indices:
    """Computes each index once in a scope, unless it depends on memory or registers, which change."""

    def __init__(self, out: Writer, element: Callable[[Expr], Operand]) -> None:
        self.out, self.element = out, element
        self.known: dict[Hashable, Operand] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def once(self, key: Hashable, index: Dim, make: Callable[[], Operand]) -> Operand:
        """`make()`, remembered under `key` for as long as `index` keeps its value."""
        value = self.known.get(key)
        if value is None:
            value = make()
            if not any(isinstance(variable, Buffer | Register) for variable in variables(index)):
                self.known[key] = value
        return value

    def __call__(self, index: Dim) -> Operand:
        if isinstance(index, int):
            return literal((index + 2**63) % 2**64 - 2**63, "i64")
        return self.once(index, index, lambda: self._compute(index))

    def hoist(self, loop: Term) -> None:
        """Compute now the divisions and clamps that the loop does not change. LLVM would leave them in it."""
        for atom in walk(loop, Index):
            if isinstance(atom, Quotient | Least) and all(self._is_fixed(variable) for variable in atom.variables):
                self(atom)

    def _is_fixed(self, variable: Term) -> bool:
        return variable in self.known and not isinstance(variable, Lane)

    def mask(self, lane: Lane) -> Operand:
        if isinstance(lane.extent, int):
            return vector(("true" if n < lane.extent else "false" for n in range(lane.width)), "i1")

        def compare() -> Operand:
            count = self.out.widen(self.out.convert("trunc", self(lane.extent), "i32"), lane.width)
            return self.out.binary("icmp slt", vector(range(lane.width), "i32"), count)

        return self.once(("mask", lane), lane.extent, compare)

    def _compute(self, index: Index) -> Operand:
        match index:
            case Lane():
                return vector(range(index.width), "i64")
            case Sum():
                products = [self._fold("mul", [*monomial, weight], 1) for monomial, weight in index.terms]
                return functools.reduce(lambda a, b: self.out.binary("add", *self._alike(a, b)), products)
            case Least():
                return self.out.intrinsic("smin", *self._alike(self(index.left), self(index.right)))
            case Quotient():
                return self._quotient(index)
            case Loaded():
                below = self.out.intrinsic("smin", *self._alike(self.element(index.value), self(index.extent - 1)))
                return self.out.intrinsic("smax", below, literal(0, "i64", below.width))
        raise ValueError(f"{index} is not defined here")

    def _fold(self, opcode: str, operands: list[Dim], neutral: int) -> Operand:
        values = [self(operand) for operand in operands if operand != neutral] or [self(neutral)]
        return functools.reduce(lambda a, b: self.out.binary(opcode, *self._alike(a, b)), values)

    def _alike(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        width = max(a.width, b.width)
        return self.out.widen(a, width), self.out.widen(b, width)

    def _quotient(self, index: Quotient) -> Operand:
        a, b = self._alike(self(index.dividend), self(index.divisor))
        if not isinstance(index.divisor, int):
            b = self.out.intrinsic("smax", b, literal(1, "i64", b.width))
        if dim.bounds(index.dividend)[0] >= 0:
            return self.out.binary("udiv", a, b)
        # For a negative a, floor(a / b) is ~(~a / b).
        sign = self.out.binary("ashr", a, 63)
        return self.out.binary("xor", self.out.binary("udiv", self.out.binary("xor", a, sign), b), sign)
