"""Classification losses. ONNX's function bodies take the logarithm of a softmax, which underflows."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.arguments import require_choice, require_rank, require_shape
from tilewright.compiler.frontend.operators.softmax import LogSoftmax
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.graph import Tensor, compute, full
from tilewright.compiler.ir.tensors import reduce, spliced


@operator(since=12)
def NegativeLogLikelihoodLoss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_choice(reduction, "reduction", ("none", "sum", "mean"))
    require_rank(x, "the input", 2, or_more=True)
    require_shape(labels, "the target", spliced(x.shape, 1))
    classes, wide = x.shape[1], x.dtype.widened
    class_weights = full((classes,), 1, wide) if weights is None else weights.cast(wide)
    require_shape(class_weights, "weights", (classes,))
    labels = labels.cast(DType.I64)
    ignored = full(labels.shape, False) if ignore_index is None else labels.eq(ignore_index)

    def weight(i: Dims) -> Expr:
        known = ignored[i] | ((labels[i] >= 0) & (labels[i] < classes))
        return ignored[i].where(0, class_weights[labels[i].as_index(classes)]).checked(known, "a label is out of range")

    def surprise(i: Dims) -> Expr:
        return ignored[i].where(0, -x[i[0], labels[i].as_index(classes), *i[1:]].cast(wide))

    shares = compute(labels.shape, weight)
    losses = compute(labels.shape, surprise) * shares
    if reduction == "none":
        return losses.cast(x.dtype)
    total, count = (reduce("add", terms, range(labels.rank), keep=False) for terms in (losses, shares))
    return (total if reduction == "sum" else total / count).cast(x.dtype)


@operator(since=12)
def SoftmaxCrossEntropyLoss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    logs = LogSoftmax(x.cast(x.dtype.widened), axis=1, opset=13)
    loss = NegativeLogLikelihoodLoss(logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss.cast(x.dtype), logs.cast(x.dtype)
