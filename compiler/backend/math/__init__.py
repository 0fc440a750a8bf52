"""What a CPU has no instruction for, spelled in what it has: branch-free, so that it runs on whole vectors.

Results are within a few units in the last place, and right at infinities, NaN, signed zeros and denormal arguments,
whether `fma` rounds once or twice.
"""

from __future__ import annotations

from collections.abc import Callable

from tilewright.compiler.backend.math import exponential, logarithm, narrow, power, remainder, trigonometric
from tilewright.compiler.ir.expr import Call, Expr

_FLOAT_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "normal_exp": exponential.normal_exp,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "erf": exponential.erf,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "pow": power.power,
    "rem": remainder.remainder,
}


def expand(call: Call) -> Expr | None:
    """An equal expression nearer to machine operations, or None if `call` is one. It may need expanding in turn."""
    if call.op in ("select", "bitcast"):
        return None
    if narrow.is_narrow(call.dtype) or narrow.is_narrow(call.operands[0].dtype):
        return narrow.through_wide_types(call)
    if call.dtype.is_float and call.op in _FLOAT_FUNCTIONS:
        return _FLOAT_FUNCTIONS[call.op](*call.operands)
    return None
