"""The operations on single elements, each defined by the NumPy function that gives its value."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.compiler.ir.dtype import Array, DType


def _divide(a: Array, b: Array) -> Any:
    """Integers truncate towards zero, and give 0 for a zero divisor."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _shift(direction: Callable[..., Any]) -> Callable[..., Any]:
    """Counts are unsigned. One of the type's width or more shifts every bit out."""
    return lambda a, count: direction(a, np.where(count < 0, 8 * a.itemsize, count).astype(a.dtype))


def _half_dot(a: Array, b: Array, c: Array) -> Any:
    """Unsigned bytes times signed ones. Each half of `c` takes two of the products, whose sum must fit 16 bits."""
    a, b, c = (np.ascontiguousarray(word[..., None]) for word in np.broadcast_arrays(a, b, c))
    products = a.view(np.uint8).astype(np.int16) * b.view(np.int8)
    return (products[..., ::2] + products[..., 1::2] + c.view(np.int16)).view(np.int32)[..., 0]


@dataclass(frozen=True)
class LaneProduct:
    """`op(a, b)` reads each 32-bit operand as several narrow numbers, and sums their products.

    `op(a, b, c)` adds `c` as well. A target has it if it has any of the `features`.
    """

    data: DType
    weight: DType
    features: frozenset[str]
    instructions: int = 1  # With the addition.
    largest_weight: int | None = None  # In magnitude, where that is less than its type allows.

    @property
    def total(self) -> DType:
        return DType.F32 if self.data.is_float else DType.I32

    @property
    def count(self) -> int:
        return self.total.size // self.data.size

    @property
    def weight_range(self) -> tuple[int, int]:
        limit = self.largest_weight
        return (int(self.weight.lowest), int(self.weight.highest)) if limit is None else (-limit, limit)

    def __call__(self, a: Array, b: Array, c: Array | int = 0) -> Any:
        x, w = (
            np.ascontiguousarray(word[..., None]).view(narrow.numpy).astype(word.dtype)
            for word, narrow in ((a, self.data), (b, self.weight))
        )
        return (x * w).sum(-1, a.dtype) + c


# Fastest first.
LANE_PRODUCTS = {
    "byte_dot": LaneProduct(DType.U8, DType.I8, frozenset({"avx512vnni", "avxvnni"})),
    "signed_byte_dot": LaneProduct(DType.I8, DType.I8, frozenset({"dotprod"})),
    "bf16_dot": LaneProduct(DType.BF16, DType.BF16, frozenset({"avx512bf16"})),
    "pair_dot": LaneProduct(DType.I16, DType.I16, frozenset({"avx512vnni", "avxvnni"})),
    # It adds two products in 16 bits, and saturates there: 2 * 255 * 64 is just below 2^15.
    "quad_product": LaneProduct(DType.U8, DType.I8, frozenset({"sse4.2"}), 3, largest_weight=64),
    "pair_product": LaneProduct(DType.I16, DType.I16, frozenset({"sse4.2"}), 2),
    "wasm_pair_product": LaneProduct(DType.I16, DType.I16, frozenset({"simd128"}), 2),
}
# Each product, with the operation that also adds a third operand.
PRODUCTS = {"mul": "fma"} | {op: op for op in LANE_PRODUCTS}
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
    **LANE_PRODUCTS,
    "half_dot": _half_dot,  # On the targets that have "quad_product", for whole vectors.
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
    "normal_exp": np.exp,  # It may give 0 for a result that is denormal, or nearly so.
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
