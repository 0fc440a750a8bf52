"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend.operators.arguments import require_count
from tilewright.compiler.frontend.operators.classical.scores import (
    as_rows,
    best_label,
    either_label,
    of_two_classes,
    transformed,
)
from tilewright.compiler.frontend.operators.products import matmul
from tilewright.compiler.frontend.registry import ML, operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant


def matrix(values: Sequence[float], rows: int, name: str) -> Tensor:
    """The transpose of the matrix that `values` lists by rows."""
    if rows < 1 or not values or len(values) % rows:
        raise OperandError(f"{name} must hold {rows} rows of equal length, but has {len(values)} elements")
    return constant(np.array(values, np.float32).reshape(rows, -1).T.copy())


def _affine(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    product = matmul(as_rows(x), matrix(coefficients, count, "coefficients"))
    if not intercepts:
        return product
    require_count(intercepts, "intercepts", count)
    return product + constant(intercepts, DType.F32)


@operator(domain=ML)
def LinearRegressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@operator(domain=ML)
def LinearClassifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Two classes may share one row of coefficients, which is the second's."""
    count = len(intercepts) or len(classlabels_ints)
    scores = _affine(x, coefficients, intercepts, count)
    if count > 1:
        require_count(classlabels_ints, "the class labels", count)
        return best_label(scores, classlabels_ints), transformed(scores, post_transform)
    if len(classlabels_ints) != 2:
        return either_label(scores > 0, (0, 1)), transformed(scores, post_transform)
    return either_label(scores > 0, classlabels_ints), of_two_classes(scores, post_transform, is_margin=False)
