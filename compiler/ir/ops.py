"""The operations on single elements, each defined by the NumPy function that gives its value."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.compiler.ir.dtype import Array, DType


def _divide(a: Array, b: Array) -> Any:
    """Integers truncate towards zero, and give 0 for a zero divisor."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift(direction: Callable[..., Any]) -> Callable[..., Any]:
    """Counts are unsigned. One of the type's width or more shifts every bit out."""
    return lambda a, count: direction(a, np.where(count < 0, 8 * a.itemsize, count).astype(a.dtype))


def _pair_product(a: Array, b: Array) -> Any:
    """Each 32-bit operand holds two signed 16-bit numbers: low * low + high * high."""
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16)


def _quad_product(a: Array, b: Array) -> Any:
    """Four unsigned bytes times four signed bytes, summed. Each half of the sum must fit 16 bits."""
    return sum((a >> shift & 255) * (b << (24 - shift) >> 24) for shift in (0, 8, 16, 24))


PRODUCTS = ("mul", "pair_product", "quad_product")
COMPARISONS: dict[str, Callable[..., Any]] = {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal}

# A CPU has an instruction for each of these, or a short sequence.
BASIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,  # Takes the dividend's sign.
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,  # NaN if either operand is.
    "min": np.minimum,
    "larger": lambda a, b: np.where(b > a, b, a),  # One instruction, but it ignores a NaN in its second operand.
    "smaller": lambda a, b: np.where(b < a, b, a),
    "fma": lambda a, b, c: a * b + c,  # Rounds once or twice, whichever is faster on the target.
    "pair_product": _pair_product,  # These two exist on x86 only.
    "quad_product": _quad_product,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,  # Halves go to the even neighbour.
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "select": np.where,
}

# The back end expands these into basic operations. They take floats only.
ELEMENTARY: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "pow": np.power,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

_FUNCTIONS = COMPARISONS | BASIC | ELEMENTARY


def apply(op: str, operands: list[Array], dtype: DType) -> Array:
    """The value of `op` on arrays. `cast` converts to `dtype`; `bitcast` reads the same bits as `dtype`."""
    if op == "bitcast":
        return operands[0].view(dtype.numpy)
    with np.errstate(all="ignore"):
        wide = [operand.astype(DType.of(operand.dtype).widened.numpy, copy=False) for operand in operands]
        result = np.asarray(wide[0] if op == "cast" else _FUNCTIONS[op](*wide))
        return result.astype(dtype.numpy, copy=False)


def identity(op: str, dtype: DType) -> int | float:
    """What a reduction by `op` gives for no elements."""
    low, high = dtype.lowest, dtype.highest
    return {"add": 0, "mul": 1, "max": low, "larger": low, "min": high, "smaller": high, "or": False, "and": True}[op]
