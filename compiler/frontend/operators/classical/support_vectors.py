"""Support vector machines, laid out as libsvm has them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend.operators.arguments import require_choice, require_count, require_shape
from tilewright.compiler.frontend.operators.classical.linear import matrix
from tilewright.compiler.frontend.operators.classical.scores import as_rows, best_label, of_two_classes, transformed
from tilewright.compiler.frontend.operators.products import matmul
from tilewright.compiler.frontend.registry import ML, operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, constant, reduction
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import reduce, routine

# libsvm's bounds, which decide the last digits of its probabilities.
_LEAST_PROBABILITY = 1e-7
_TOLERANCE = 0.005
_MOST_SWEEPS = 100


def _similarities(x: Tensor, vectors: Tensor, kernel_type: str, kernel_params: Sequence[float]) -> Tensor:
    """The kernel function of each row of `x` and each column of `vectors`."""
    require_choice(kernel_type, "kernel_type", ("LINEAR", "POLY", "RBF", "SIGMOID"))
    require_shape(x, "the input", (x.shape[0], vectors.shape[0]))
    gamma, offset, degree = kernel_params or (0.0, 0.0, 0.0)

    def squared_difference(i: Dims, r: Dims) -> Expr:
        difference = x[i[0], r[0]] - vectors[r[0], i[1]]
        return difference * difference

    if kernel_type == "RBF":
        return (reduction("add", (x.shape[0], vectors.shape[1]), x.shape[1:], squared_difference) * -gamma).exp()
    if kernel_type == "LINEAR":
        return matmul(x, vectors)
    scaled = matmul(x, vectors) * gamma + offset
    return scaled.tanh() if kernel_type == "SIGMOID" else scaled.pow(degree)


@operator(domain=ML)
def SVMRegressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    x = as_rows(x)
    if n_supports:
        x = _similarities(x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    scores = matmul(x, matrix(coefficients, 1, "coefficients")) + rho[0]
    return (scores > 0).where(1, -1).cast(DType.F32) if one_class else transformed(scores, post_transform)


@operator(domain=ML)
def SVMClassifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Each pair of classes has a score, and gives its vote to the first if that is positive."""
    x, classes = as_rows(x), len(classlabels_ints)
    if not sum(vectors_per_class):
        scores = matmul(x, matrix(coefficients, classes, "coefficients")) + rho[0]
        return best_label(scores, classlabels_ints), transformed(scores, post_transform)
    require_count(vectors_per_class, "vectors_per_class", classes)
    vectors = matrix(support_vectors, sum(vectors_per_class), "support_vectors")
    weights = constant(_weights_by_pair(coefficients, vectors_per_class))
    scores = matmul(_similarities(x, vectors, kernel_type, kernel_params), weights) + constant(rho, DType.F32)
    votes = reduce("add", _duels((scores > 0).cast(DType.F32), classes), [2], keep=False)
    if prob_a:
        wins = (-(scores * constant(prob_a, DType.F32) + constant(prob_b, DType.F32))).sigmoid()
        scores = _coupled(_duels(wins.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), classes))
    elif classes == 2:
        return best_label(votes, classlabels_ints), of_two_classes(scores, post_transform, post_transform == "NONE")
    return best_label(votes, classlabels_ints), transformed(scores, post_transform)


def _weights_by_pair(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """A support vector has one coefficient against each class but its own."""
    against = np.array(coefficients, np.float32).reshape(len(counts) - 1, sum(counts))
    owner = np.repeat(np.arange(len(counts)), counts)
    pairs = itertools.combinations(range(len(counts)), 2)
    return np.stack([against[b - 1] * (owner == a) + against[a] * (owner == b) for a, b in pairs], axis=1)


def _duels(wins: Tensor, classes: int) -> Tensor:
    """[row, a, b]: the share that class a wins against b, from that of the first class of each pair."""
    numbers = np.zeros((classes, classes), np.int64)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    pair = constant(numbers + numbers.T)

    def share(i: Dims) -> Expr:
        first = wins[i[0], pair[i[1:]].as_index(wins.shape[1])]
        a, b = as_expr(i[1]), as_expr(i[2])
        return (a < b).where(first, a.eq(b).where(0.0, 1 - first))

    return compute((wins.shape[0], classes, classes), share)


def _coupled(duels: Tensor) -> Tensor:
    """Class probabilities from those of pairs: the p of sum 1 that minimizes p'Qp, one coordinate at a time."""
    rows, classes = duels.shape[0], dim.value_of(duels.shape[1])
    diagonal = reduce("add", duels * duels, [1], keep=False)

    def entry(i: Dims) -> Expr:
        return as_expr(i[1]).eq(i[2]).where(diagonal[i[:2]], -duels[i] * duels[i[0], i[2], i[1]])

    q = compute(duels.shape, entry)

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        (row,), (p, qp) = task, outputs
        with code.loop(classes) as a:
            code.store(p[row, a], 1 / classes)
        sweeps = code.register(_MOST_SWEEPS, "sweeps")
        with code.repeat_while(sweeps > 0):
            objective, residual = code.register(0.0, "objective"), code.register(0.0, "residual")
            with code.loop(classes) as a:
                total = code.register(0.0, "total")
                with code.loop(classes) as b:
                    code.assign(total, total + q[row, a, b] * p[row, b])
                code.store(qp[row, a], total)
                code.assign(objective, objective + p[row, a] * total)
            with code.loop(classes) as a:
                code.assign(residual, abs(qp[row, a] - objective).larger(residual))
            is_open = residual >= _TOLERANCE / classes
            code.assign(sweeps, is_open.where(sweeps - 1, 0))
            with code.when(is_open), code.loop(classes) as a:
                step = code.register((objective - qp[row, a]) / q[row, a, a], "step")
                code.store(p[row, a], p[row, a] + step)
                grown = objective + step * (step * q[row, a, a] + 2 * qp[row, a])
                code.assign(objective, grown / (1 + step) / (1 + step))
                with code.loop(classes) as b:
                    code.store(qp[row, b], (qp[row, b] + step * q[row, a, b]) / (1 + step))
                    code.store(p[row, b], p[row, b] / (1 + step))

    return routine("couple", [(DType.F32, (rows, classes))] * 2, (rows,), write)[0]
