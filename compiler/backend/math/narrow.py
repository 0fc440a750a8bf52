"""Half floats and nibbles, which are only ever stored: arithmetic widens them, computes, and rounds back."""

from __future__ import annotations

import math

from tilewright.compiler.backend.math.floats import bits
from tilewright.compiler.ir import ops
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, const

_F16_DROPPED_BITS = 13
_F16_REBIAS = (127 - 15) << 23
_F16_LEAST_NORMAL = 2.0**-14
_F16_INFINITY, _F16_NAN = 0x7C00, 0x7E00
_BF16_QUIET = 0x40


def is_narrow(dtype: DType) -> bool:
    return dtype.widened is not dtype


def through_wide_types(call: Call) -> Expr:
    operands = [_widen(operand) for operand in call.operands]
    if call.op != "cast":
        wide = Expr.call(call.op, *operands)
        return wide if call.op in ops.COMPARISONS else _narrow(wide, call.dtype)
    (x,) = operands
    if call.dtype.is_float and x.dtype.size >= 4 and x.dtype is not DType.F32:
        x = _round_to_odd(x.cast(DType.F64))
    return _narrow(x.cast(call.dtype.widened), call.dtype)


def _widen(x: Expr) -> Expr:
    match x.dtype:
        case DType.F16:
            return _from_f16(x)
        case DType.BF16:
            return (x.bitcast(DType.U16).cast(DType.I32) << 16).bitcast(DType.F32)
        case DType.I4:
            return ((x.bitcast(DType.I8) & 15) ^ 8) - 8
        case DType.U4:
            return x.bitcast(DType.U8) & 15
    return x


def _narrow(x: Expr, dtype: DType) -> Expr:
    match dtype:
        case DType.F16:
            return _to_f16(x)
        case DType.BF16:
            upper = x.eq(x).where(_round_off(bits(x), 16), (bits(x) >> 16) | _BF16_QUIET)
            return upper.cast(DType.U16).bitcast(dtype)
        case DType.I4 | DType.U4:
            return (x & 15).bitcast(dtype)
    return x


def _round_off(pattern: Expr, count: int) -> Expr:
    """Drop low bits, to the nearest and on a tie to the even. A carry into the exponent is right as it is."""
    return (pattern + ((1 << (count - 1)) - 1) + ((pattern >> count) & 1)) >> count


def _from_f16(x: Expr) -> Expr:
    pattern = x.bitcast(DType.I16).cast(DType.I32)
    magnitude = pattern & 0x7FFF
    normal = (magnitude << _F16_DROPPED_BITS) + _F16_REBIAS
    denormal = bits(magnitude.cast(DType.F32) * 2.0**-24)
    unsigned = (magnitude < 0x400).where(denormal, (magnitude < _F16_INFINITY).where(normal, normal + _F16_REBIAS))
    return (unsigned | (pattern & (1 << 31))).bitcast(DType.F32)


def _to_f16(x: Expr) -> Expr:
    a = abs(x)
    normal = _round_off(bits(a) - _F16_REBIAS, _F16_DROPPED_BITS).smaller(_F16_INFINITY)
    # The last place of a float32 in [0.5, 1) is that of a denormal float16, so the adder does the rounding.
    denormal = bits(a + 0.5) - bits(const(0.5, DType.F32))
    unsigned = (a < _F16_LEAST_NORMAL).where(denormal, (a <= math.inf).where(normal, _F16_NAN))
    return (unsigned | ((bits(x) >> 16) & 0x8000)).cast(DType.U16).bitcast(DType.F16)


def _round_to_odd(x: Expr) -> Expr:
    """A float64 as a float32 whose last bit records any loss, so that rounding it again acts like rounding once."""
    nearest = x.cast(DType.F32)
    back = nearest.cast(DType.F64)
    truncated = bits(nearest) - (abs(back) > abs(x)).cast(DType.I32)
    return (truncated | back.ne(x).cast(DType.I32)).bitcast(DType.F32)
