"""Non-maximum suppression of overlapping boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.arguments import require_rank, require_shape
from tilewright.compiler.frontend.operators.heap import Heap
from tilewright.compiler.frontend.operators.selection import true_offsets
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr, choose
from tilewright.compiler.ir.graph import Tensor, compute, full
from tilewright.compiler.ir.loops import Buffer, Builder, Register
from tilewright.compiler.ir.tensors import narrow, routine

Overlap = Callable[[Dim, Expr, Expr], Expr]


@operator(since=10)
def NonMaxSuppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Rows of batch, class and box, best first within each class."""
    require_rank(scores, "scores", 3)
    require_shape(boxes, "boxes", (scores.shape[0], scores.shape[2], 4))
    most, iou, floor = (None if x is None or x.size == 0 else x for x in (max_boxes, iou_threshold, score_threshold))
    limit = 0 if most is None else arguments.size(most, "max_output_boxes_per_class")
    if scores.size == 0 or limit <= 0:
        return full((0, 3), 0)
    eligible = scores.eq(scores) if floor is None else scores > arguments.scalar(floor, "score_threshold")
    overlap = _overlap(boxes, bool(center_point_box), 0.0 if iou is None else arguments.value(iou, "iou_threshold"))
    kept, counts = _survivors(scores, eligible, overlap, limit if limit < scores.shape[2] else scores.shape[2])
    offsets = true_offsets(compute(kept.shape, lambda i: counts[i[:2]] > i[2]))

    def element(i: Dims) -> Expr:
        batch, label, slot = dim.unflatten(offsets[i[0]].as_index(kept.size), kept.shape)
        return choose(i[1], [as_expr(batch), as_expr(label), kept[batch, label, slot]])

    return compute((offsets.size, 3), element)


def _overlap(boxes: Tensor, centered: bool, threshold: Expr | float) -> Overlap:
    """Whether the intersection over union of two boxes of one batch exceeds the threshold."""
    first, second = narrow(boxes, 2, 0, 2), narrow(boxes, 2, 2, 2)
    low, high = (first - second / 2, first + second / 2) if centered else (first.minimum(second), first.maximum(second))

    def overlap(batch: Dim, one: Expr, other: Expr) -> Expr:
        def shared_area(a: Expr, b: Expr) -> Expr:
            p, q = ((batch, box.as_index(boxes.shape[1])) for box in (a, b))
            x, y = (high[*p, n].smaller(high[*q, n]) - low[*p, n].larger(low[*q, n]) for n in range(2))
            return x.larger(0) * y.larger(0)

        shared = shared_area(one, other)
        return (shared > 0) & (shared / (shared_area(one, one) + shared_area(other, other) - shared) > threshold)

    return overlap


def _survivors(scores: Tensor, eligible: Tensor, overlap: Overlap, limit: Dim) -> tuple[Tensor, ...]:
    """For each batch and class, room for `limit` boxes, and how many were kept."""
    classes = scores.shape[:2]

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        kept, counts, queue = outputs
        candidates, waiting = _candidates(code, task, queue, scores, eligible)
        count = code.register(0, "count")
        with code.repeat_while((waiting > 0) & (count < limit)):
            code.assign(waiting, waiting - 1)
            box, cleared = candidates.pop(waiting), code.register(0, "cleared")
            code.store(kept[*task, count.as_index(limit)], box)
            with code.repeat_while(
                (as_expr(count) > cleared) & ~overlap(task[0], box, kept[*task, cleared.as_index(limit)])
            ):
                code.assign(cleared, cleared + 1)
            code.assign(count, count + cleared.eq(count).cast(DType.I64))
        code.store(counts[task], count)

    results = [(DType.I64, shape) for shape in ((*classes, limit), classes, scores.shape)]
    return routine("suppress", results, classes, write)[:2]


def _candidates(code: Builder, task: Dims, queue: Buffer, scores: Tensor, eligible: Tensor) -> tuple[Heap, Register]:
    """The eligible boxes of one class with the best on top, and their number."""

    def better(a: Expr, b: Expr) -> Expr:
        left, right = (scores[*task, box.as_index(scores.shape[2])] for box in (a, b))
        return (left > right) | (left.eq(right) & (a < b))

    heap, size = Heap(code, queue, task, better), code.register(0, "size")
    with code.loop(scores.shape[2]) as box, code.when(eligible[*task, box]):
        code.store(heap[size], box)
        code.assign(size, size + 1)
    parent = code.register(size >> 1, "parent")
    with code.repeat_while(parent > 0):
        code.assign(parent, parent - 1)
        heap.sink(heap[parent], parent, size)
    return heap, size
