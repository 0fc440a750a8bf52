"""Statements: the imperative level of the IR.

A `LoopProgram` is what a kernel and a schedule lower to. An expression that mentions a `Lane` or a vector `Register` is
a vector. Operators that are no index expression, such as sorting, are written in these statements too, with `Builder`.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.compiler.ir.arithmetic import Number
from tilewright.compiler.ir.dim import Axis, Dim, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import FALSE, TRUE, Expr, Load, Source, as_expr
from tilewright.compiler.ir.term import Term, Variable, cached


class Buffer(Source):
    """Row-major memory. Its `role` is "input", "constant", "output", or "scratch", which is private to one task."""

    name: str
    role: str

    @cached
    def sort_key(self) -> str:
        return self.name


class Register(Expr, Variable):
    """A mutable scalar, or a vector of `width` lanes."""

    name: str
    width: int


class Across(Expr):
    """All lanes of a vector, combined by `op` into a scalar."""

    op: str
    value: Expr


class Statement(Term):
    pass


Block = tuple[Statement, ...]


class Assign(Statement):
    """Evaluates every value, then sets every register."""

    registers: tuple[Register, ...]
    values: tuple[Expr, ...]


class Store(Statement):
    """Writes each value to its place. No value may read what an earlier one of the same statement wrote."""

    places: tuple[Load, ...]
    values: tuple[Expr, ...]


class Prefetch(Statement):
    """Asks for the cache lines at these places, which may lie outside their buffers, in cache `level` 1 or 2."""

    places: tuple[Load, ...]
    level: int


class For(Statement):
    axis: Axis
    body: Block


class While(Statement):
    condition: Expr
    body: Block


class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block


class Template(Statement):
    """A kernel whose statements are written only when the passes are over, which then have little to traverse.

    Its operands are among its fields: tensors and a routine's outputs in a graph, and buffers when it is written.
    """

    @property
    def name(self) -> str:
        return re.sub(r"\B(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def tasks(self) -> Dim:
        raise NotImplementedError

    @property
    def carries(self) -> tuple[Source, Source] | None:
        """An operand and an output, if it has nothing to do where the caller gives one array for both."""
        return None

    def write(self, code: Builder, task: Dim) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class LoopProgram:
    """`int32 kernel(void **buffers, int64 *sizes, int64 begin, int64 end, void *scratch)`.

    It runs `body` for each `task` from `begin` up to `end`, and returns 0 or the fault of a `Check` that failed.
    Tasks are independent, and threads claim them `grain` at a time. `scratch` is 64-byte aligned.
    """

    buffers: tuple[Buffer, ...]
    sizes: tuple[Symbol, ...]
    scratch: tuple[tuple[Buffer, Dim], ...]  # Each with its offset in bytes.
    scratch_bytes: Dim
    task: Axis
    grain: int
    parallel: bool
    body: Block


class Builder:
    """Collects statements, nested as the `with` blocks that write them."""

    def __init__(self) -> None:
        self._open: list[list[Statement]] = [[]]
        self._numbers = itertools.count()

    @property
    def block(self) -> Block:
        return tuple(self._open[-1])

    def add(self, statement: Statement) -> None:
        self._open[-1].append(statement)

    def declare(self, name: str, dtype: DType, width: int = 1) -> Register:
        return Register(dtype, f"{name}{next(self._numbers)}", width)

    def register(self, initial: Expr | Number, name: str = "v") -> Register:
        """A scalar variable that holds `initial` as of now."""
        register = self.declare(name, as_expr(initial).dtype)
        self.assign(register, initial)
        return register

    def assign(self, register: Register, value: Expr | Number) -> None:
        self.add(Assign((register,), (as_expr(value, register.dtype),)))

    def store(self, place: Expr, value: Expr | Number) -> None:
        """`store(out[i, j], value)`. A place in an empty buffer is no place, and nothing is stored."""
        if isinstance(place, Load):
            self.add(Store((place,), (as_expr(value, place.dtype),)))

    @contextmanager
    def loop(self, extent: Dim, name: str = "j") -> Iterator[Dim]:
        if extent == 1:
            yield 0
            return
        axis = Axis(f"{name}_{next(self._numbers)}", extent)
        with self.nested() as body:
            yield axis
        if extent != 0:
            self.add(For(axis, tuple(body)))

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.add(While(condition, tuple(body)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested() as body:
            yield
        self.branch(condition, body, ())

    def branch(self, condition: Expr, then: Sequence[Statement], otherwise: Sequence[Statement]) -> None:
        if condition is TRUE or condition is FALSE:
            self._open[-1] += then if condition is TRUE else otherwise
        else:
            self.add(If(condition, tuple(then), tuple(otherwise)))

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collect statements apart, for the caller to place."""
        self._open.append([])
        yield self._open[-1]
        self._open.pop()
