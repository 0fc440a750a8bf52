"""Quantizing in few instructions: rounding, saturating and converting become a clamp and one addition."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Expr, const
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.term import replaced, walk

ROUNDER = float(3 << 22)  # Adding it rounds a small float32 to an integer, which the low bits of the sum then hold.
LARGEST_LEVEL = 2**16


@dataclass(frozen=True)
class _Level:
    """The integer `round(clamp(value, low, high)) + zero`. NaN counts as `low`."""

    value: Expr
    low: int
    high: int
    zero: int

    @staticmethod
    def of(integer: Expr) -> _Level | None:
        level = None
        match integer:
            case Call(op="cast", operands=(Call(op="min", dtype=DType.F32) as clamped,)):
                level = _Level._clamped(clamped)
            case Call(op="cast", operands=(other,)) if other.dtype.is_integer:
                level = _Level.of(other)
            case Call(op="add" | "sub" as op, operands=(other, Const(value=int() as step))):
                inner = _Level.of(other)
                level = inner and replace(inner, zero=inner.zero + (step if op == "add" else -step))
        return level if level is not None and level._fits(integer.dtype) else None

    @staticmethod
    def _clamped(clamped: Call) -> _Level | None:
        match clamped.operands:
            case Call(op="max", operands=(Call(op="round", operands=(value,)), low)), high:
                zero: Expr = const(0, DType.F32)
            case Call(op="max", operands=(Call(op="add", operands=(Call(op="round") as rounded, zero)), low)), high:
                (value,) = rounded.operands
            case _:
                return None
        numbers = [int(n.value) for n in (low, high, zero) if isinstance(n, Const) and _is_small_integer(n.value)]
        if len(numbers) < 3 or numbers[0] > numbers[1]:
            return None
        return _Level(value, numbers[0] - numbers[2], numbers[1] - numbers[2], numbers[2])

    def _fits(self, dtype: DType) -> bool:
        is_within = dtype.lowest <= self.low + self.zero and self.high + self.zero <= dtype.highest
        return dtype.is_integer and is_within and _is_small_integer(self.zero)

    def as_type(self, dtype: DType) -> Expr:
        clamped = Expr.call("larger", self.low, self.value).smaller(self.high)
        if dtype is DType.F32:
            return clamped + ROUNDER - (ROUNDER - self.zero)
        odd = self.zero % 2  # It would send ties the other way.
        bits = (clamped + (ROUNDER + self.zero - odd)).bitcast(DType.I32)
        excess = 0 if dtype.size <= 2 else const(ROUNDER, DType.F32).bitcast(DType.I32)
        return (bits + (odd - excess)).cast(dtype)


def _is_small_integer(number: float) -> bool:
    return abs(number) <= LARGEST_LEVEL and number == int(number)


def with_quick_levels(stage: Stage) -> Stage:
    """From the outside in, so that each chain of conversions goes as a whole."""
    calls = walk(stage.value, Call)
    if all(call.op != "round" for call in calls):
        return stage
    for call in reversed(calls):
        is_dequantized = call.op == "cast" and call.dtype is DType.F32
        level = _Level.of(call.operands[0] if is_dequantized else call)
        if level is not None:
            return with_quick_levels(replaced(stage, call, level.as_type(call.dtype)))
    return stage
