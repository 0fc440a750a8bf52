"""One element of a tensor, as an expression over indices.

Expressions simplify as they are built: constants fold, identities vanish, and 64-bit index arithmetic stays a `Dim`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tilewright.compiler.ir import dim, guards, ops
from tilewright.compiler.ir.arithmetic import Arithmetic, Number
from tilewright.compiler.ir.dim import Axis, Dim, Dims, Index, Loaded
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.term import Variable, cached, memoized

_INDEX_BITS = 31  # Of a position along one axis, to judge whether a product of positions fits in 64 bits.


class OperandError(ValueError):
    """Operands whose types or shapes do not fit. The front end reports it against the node that was being built."""


class Expr(Arithmetic):
    dtype: DType

    @classmethod
    def call(cls, op: str, *operands: Any, dtype: DType | None = None) -> Self:
        return call(op, *operands, dtype=dtype)  # type: ignore[return-value]

    def as_index(self, extent: Dim) -> Dim:
        """This integer as an index, clamped into `[0, extent)`."""
        value = self.cast(DType.I64)
        known = as_dim(value)
        return Loaded(value, extent) if known is None else dim.clamp(known, 0, extent - 1)

    def checked(self, ok: Expr, fault: str) -> Expr:
        """This value. Where `ok` is false, the run fails with the message `fault`."""
        return self if ok is TRUE else Check(self.dtype, self, ok, fault)

    def __bool__(self) -> bool:
        """Decide a comparison of sizes, under a guard."""
        match self:
            case Const():
                return bool(self.value)
            case Call(op="not", operands=(condition,)):
                return not condition
            case Call(op="and" | "or" as op, dtype=DType.BOOL):
                return (all if op == "and" else any)(self.operands)
            case Call(op="lt" | "le" | "eq" | "ne" as op, operands=(left, right)):
                a, b = as_dim(left), as_dim(right)
                if a is not None and b is not None:
                    if op in ("lt", "le"):
                        return guards.at_most(a + (op == "lt"), b)
                    return guards.same(a, b) == (op == "eq")
        raise guards.UndecidableError("an element has no truth value before the model runs")


class Const(Expr):
    """Held as bytes, which tell 0.0 from -0.0 and make NaN equal to itself."""

    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype.numpy).reshape(())

    @cached
    def value(self) -> int | float:
        value: int | float = self.array.astype(self.dtype.widened.numpy).item()
        return value


class IndexValue(Expr):
    """An index or a size, used as a 64-bit element."""

    index: Index

    def rebuild(self, *fields: Any) -> Expr:
        return as_expr(fields[1])


class Source(Variable):
    """Something that elements are loaded from: a tensor of a graph, or a buffer of a kernel."""

    dtype: DType
    shape: Dims

    def __getitem__(self, indices: Dim | Sequence[Dim]) -> Expr:
        """The element at indices that the caller keeps in bounds."""
        position = (indices,) if isinstance(indices, int | Index) else tuple(indices)
        if len(position) != len(self.shape):
            raise OperandError(f"expected a tensor of rank {len(position)}, got rank {len(self.shape)}")
        return const(0, self.dtype) if 0 in self.shape else Load(self.dtype, self, position)

    __iter__ = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached
    def size(self) -> Dim:
        return dim.product(self.shape)


class Load(Expr):
    source: Source
    indices: Dims

    @cached
    def offset(self) -> Dim:
        """The position in row-major order."""
        return dim.flatten(self.indices, self.source.shape)


class Call(Expr):
    op: str
    operands: tuple[Expr, ...]

    def rebuild(self, *fields: Any) -> Expr:
        return _simplified(*fields)


class Reduce(Expr):
    """`value` combined by `op` over all points of `axes`, in any order."""

    op: str
    axes: tuple[Axis, ...]
    value: Expr


class Repaired(Expr):
    """`value`, which is a quick way to the sum of `term` over `axes`. Where it gives NaN, that sum is taken itself."""

    value: Expr
    axes: tuple[Axis, ...]
    term: Expr


class Check(Expr):
    """`fault` is a message in a graph. In a kernel, which holds no names, it is the status that the kernel returns."""

    value: Expr
    ok: Expr
    fault: str | int

    def rebuild(self, *fields: Any) -> Expr:
        _, value, ok, fault = fields
        result: Expr = value.checked(ok, fault)
        return result


def const(value: int | float, dtype: DType) -> Const:
    if dtype.is_integer and isinstance(value, int) and not dtype.lowest <= value <= dtype.highest:
        value = (value - int(dtype.lowest)) % int(dtype.highest - dtype.lowest + 1) + int(dtype.lowest)
    with np.errstate(over="ignore"):
        return Const(dtype, np.array(value, dtype.numpy).tobytes())


TRUE, FALSE = const(True, DType.BOOL), const(False, DType.BOOL)


def as_expr(value: Expr | Number, dtype: DType | None = None) -> Expr:
    """A number or an index as an element of this type: by default bool, int64 or float32. Elements pass through."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Index):
        return IndexValue(DType.I64, value).cast(dtype or DType.I64)
    natural = DType.BOOL if isinstance(value, bool) else DType.F32 if isinstance(value, float) else DType.I64
    return const(value, dtype or natural)


def as_dim(expr: Expr) -> Dim | None:
    if isinstance(expr, IndexValue):
        return expr.index
    return int(expr.value) if isinstance(expr, Const) and expr.dtype is DType.I64 else None


def choose(index: Dim, options: Sequence[Expr]) -> Expr:
    """`options[index]`. Schedules unroll an axis that chooses, so that no choice is left at run time."""
    if isinstance(index, int) and 0 <= index < len(options):
        return options[index]
    chosen = options[-1]
    for position in reversed(range(len(options) - 1)):
        chosen = as_expr(index).eq(position).where(options[position], chosen)
    return chosen


def call(op: str, *operands: Expr | Number, dtype: DType | None = None) -> Expr:
    """Apply an operation of `ir.ops`. `dtype` is the target of a cast."""
    conditions = [as_expr(operand) for operand in operands[:1]] if op == "select" else []
    rest = operands[len(conditions) :]
    typed = next((operand for operand in rest if isinstance(operand, Expr)), None)
    common = (as_expr(rest[0]) if typed is None else typed).dtype
    values = [as_expr(operand, common) for operand in rest]
    if any(value.dtype is not common for value in values):
        raise OperandError(f"operands have different types: {' and '.join(value.dtype.value for value in values)}")
    if conditions and conditions[0].dtype is not DType.BOOL:
        raise OperandError(f"a condition must be bool, not {conditions[0].dtype.value}")
    if not common.is_float and (op in ops.ELEMENTARY or op == "sqrt"):
        raise OperandError(f"{op} takes floats, not {common.value}")
    return _simplified(DType.BOOL if op in ops.COMPARISONS else dtype or common, op, (*conditions, *values))


@memoized
def _simplified(dtype: DType, op: str, operands: tuple[Expr, ...]) -> Expr:
    known = [operand for operand in operands if isinstance(operand, Const)]
    if len(known) == len(operands):
        return Const(dtype, ops.apply(op, [operand.array for operand in known], dtype).tobytes())
    simpler = _by_identity(dtype, op, operands)
    if simpler is None and operands[0].dtype is DType.I64:
        simpler = _on_indices(op, operands)
    return Call(dtype, op, operands) if simpler is None else simpler


def _by_identity(dtype: DType, op: str, operands: tuple[Expr, ...]) -> Expr | None:
    match op, operands:
        case "cast" | "bitcast", (x,) if x.dtype is dtype:
            return x
        case "floor" | "ceil" | "trunc" | "round", (x,) if not dtype.is_float:
            return x
        case "select", (Const() as condition, then, otherwise):
            return then if condition.value else otherwise
        case "select", (_, then, otherwise) if then is otherwise:
            return then
        case ("add" | "sub", (x, Const(value=0))) | ("add", (Const(value=0), x)):
            return x
        case ("mul" | "div", (x, Const(value=1))) | ("mul", (Const(value=1), x)):
            return x
        case "neg" | "not", (Call(op=inner, operands=(x,)),) if inner == op:
            return x
        case ("and" | "or", (Const() as known, x)) | ("and" | "or", (x, Const() as known)) if dtype is DType.BOOL:
            return x if known.value == (op == "and") else known
    return None


def _on_indices(op: str, operands: tuple[Expr, ...]) -> Expr | None:
    a, b = as_dim(operands[0]), as_dim(operands[-1])
    if a is None or b is None:
        return None
    at_most = dim.provably_at_most
    match op:
        case "mul" if _may_wrap(a * b):
            return None
        case "add" | "sub" | "mul" | "neg":
            return as_expr(a + b if op == "add" else a - b if op == "sub" else a * (b if op == "mul" else -1))
        case "min" | "max":
            return as_expr(dim.least(a, b) if op == "min" else dim.greatest(a, b))
        case "div" | "rem" if at_most(0, a) and at_most(1, b):
            return as_expr(a // b if op == "div" else a % b)
        case "lt" | "le":
            a += op == "lt"
            return TRUE if at_most(a, b) else FALSE if at_most(b + 1, a) else None
        case "eq" | "ne" if a == b or at_most(a + 1, b) or at_most(b + 1, a):
            return TRUE if (a == b) == (op == "eq") else FALSE
    return None


def _may_wrap(product: Dim) -> bool:
    """Hashes count on 64-bit products wrapping around, which a `Dim` never does. Sizes multiply to a size at most."""
    for monomial, weight in dim.terms(product):
        positions = sum(not dim.is_size(atom) for atom in monomial)
        if weight.bit_length() + _INDEX_BITS * max(positions, 1) > 63:
            return True
    return False
