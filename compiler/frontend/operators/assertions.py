"""Conditions on the sizes of tensors, for models that were traced and are right only where these hold.

A condition is JSON: a number, `["Size", operand, axis]`, or the name of a function followed by its arguments. The names
are those of SymPy and of PyTorch's additions to it. ONNX's own arithmetic would decide the sign of every remainder
under a guard, and so split each variant in two.
"""

from __future__ import annotations

import functools
import json
import math
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.compiler.frontend.formula import DOMAIN
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, full


def _floor_divide(dividend: Any, divisor: Any) -> Any:
    return dividend // divisor if divisor > 0 else guards.concrete(dividend) // guards.concrete(divisor)


def _remainder(dividend: Any, divisor: Any) -> Any:
    return dividend - divisor * _floor_divide(dividend, divisor)


def _equal(left: Any, right: Any) -> bool:
    return not left - right


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": _floor_divide,
    "CleanDiv": _floor_divide,
    "Mod": _remainder,
    "PythonMod": _remainder,
    "Min": lambda *sizes: functools.reduce(dim.least, sizes),
    "Max": lambda *sizes: functools.reduce(dim.greatest, sizes),
    "Equality": _equal,
    "Unequality": lambda *sides: not _equal(*sides),
    "LessThan": python.le,
    "StrictLessThan": python.lt,
    "GreaterThan": python.ge,
    "StrictGreaterThan": python.gt,
    "And": lambda *truths: all(truths),
    "Or": lambda *truths: any(truths),
    "Not": python.not_,
}
# These need the very sizes, so each set of them costs a compile.
_CONCRETE: dict[str, Callable[..., Any]] = {
    "ToFloat": float,
    "IntTrueDiv": python.truediv,
    "FloatTrueDiv": python.truediv,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "RoundToInt": round,
}
FUNCTIONS = _SYMBOLIC | _CONCRETE


def value_at(formula: Any, shapes: Sequence[dim.Dims]) -> Any:
    """A comparison of symbolic sizes is decided under a guard, once it is used as a truth value."""
    match formula:
        case int() | float():
            return formula
        case ["Size", int(operand), int(axis)]:
            return shapes[operand][axis]
        case [str(name), *parts] if name in FUNCTIONS:
            arguments = [value_at(part, shapes) for part in parts]
            if name in _CONCRETE or any(isinstance(argument, float) for argument in arguments):
                arguments = list(map(guards.concrete, arguments))
            return FUNCTIONS[name](*arguments)
    raise OperandError(f"{formula!r} is no formula of sizes")


@operator(domain=DOMAIN)
def SizesSatisfy(*operands: Tensor, conditions: str) -> Tensor:
    """Whether all of a list of conditions hold."""
    shapes = [operand.shape for operand in operands]
    try:
        return full((), all(value_at(condition, shapes) for condition in json.loads(conditions)), DType.BOOL)
    except (TypeError, RecursionError) as error:
        raise OperandError(f"its conditions are malformed: {error}") from None


@operator(domain=DOMAIN)
def Refuse(*operands: Tensor, reason: str) -> Tensor:
    """Ends a branch that no run may take. The error shows the operands' shapes."""
    raise OperandError(reason)
