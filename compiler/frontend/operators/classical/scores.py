"""What all predictors share: rows of features in, and scores or labels out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.operators.arguments import require_choice, require_rank
from tilewright.compiler.frontend.operators.reductions import ArgMax
from tilewright.compiler.frontend.operators.softmax import softmax
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, constant
from tilewright.compiler.ir.tensors import reduce, reshape

_WINITZKI = 0.147  # The constant of his approximation to the inverse error function, which ONNX's reference uses.
_NEARLY_ZERO = 1e-7


def as_rows(x: Tensor, dtype: DType = DType.F32) -> Tensor:
    """A vector is one row."""
    require_rank(x, "the input", 1 if x.rank < 2 else 2)
    return (x if x.rank == 2 else reshape(x, (1, x.size))).cast(dtype)


def _probit(p: Tensor) -> Tensor:
    x = 2 * p - 1
    logarithm = ((1 - x) * (1 + x)).log()
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    magnitude = (2 * ((middle * middle - logarithm / _WINITZKI).sqrt() - middle)).sqrt()
    return (x < 0).where(-magnitude, magnitude)


def _softmax_of_nonzero(x: Tensor) -> Tensor:
    powers = (abs(x) > _NEARLY_ZERO).where((x - reduce("larger", x, [1])).exp(), 0)
    return powers / reduce("add", powers, [1])


_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "SOFTMAX": softmax,
    "LOGISTIC": Tensor.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
TRANSFORM_NAMES = tuple(_TRANSFORMS)  # In the order in which TreeEnsemble numbers them.


def transformed(scores: Tensor, post_transform: str) -> Tensor:
    """As in ONNX Runtime, a single score takes no transform but the probit."""
    require_choice(post_transform, "post_transform", _TRANSFORMS)
    return scores if scores.shape[1] == 1 and post_transform != "PROBIT" else _TRANSFORMS[post_transform](scores)


def of_two_classes(score: Tensor, post_transform: str, is_margin: bool) -> Tensor:
    """The scores of both, from a column with the second's: a margin, or else a probability."""
    other = -score if is_margin or post_transform == "LOGISTIC" else 1 - score
    both = compute((score.shape[0], 2), lambda i: as_expr(i[1]).eq(0).where(other[i[0], 0], score[i[0], 0]))
    return transformed(both, post_transform) if post_transform in ("LOGISTIC", "PROBIT") else both


def best_label(scores: Tensor, labels: Sequence[int]) -> Tensor:
    """Of equal scores, the first wins."""
    return _labelled(ArgMax(scores, axis=1, keepdims=0), labels)


def either_label(is_positive: Tensor, labels: Sequence[int]) -> Tensor:
    """`is_positive` is a column."""
    return _labelled(reshape(is_positive, is_positive.shape[:1]).cast(DType.I64), labels)


def _labelled(classes: Tensor, labels: Sequence[int]) -> Tensor:
    if not labels:
        raise OperandError("it has no class labels")
    if list(labels) == list(range(len(labels))):
        return classes
    table = constant(labels, DType.I64)
    return compute(classes.shape, lambda i: table[classes[i].as_index(len(labels))])
