"""Products with two or four narrow numbers in each 32-bit lane, which one instruction multiplies and sums."""

from __future__ import annotations

from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Expr, Load, Reduce
from tilewright.compiler.ir.graph import Alias, Assemble, Compute, Tensor
from tilewright.compiler.ir.ops import LANE_PRODUCTS, LaneProduct
from tilewright.compiler.ir.term import replaced, substitute, variables
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, over, real_axes, with_body
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.target import Target


def lane_products(target: Target) -> dict[str, LaneProduct]:
    """Those that the target has, fastest first."""
    return {op: form for op, form in LANE_PRODUCTS.items() if form.features & target.features}


def lane_axis(product: Contraction, count: int) -> tuple[int, Axis] | None:
    """The reduction axis to take `count` steps at a time, and which of the data's indices it is in."""
    indices, found = product.data.indices, []
    for position, (index, length) in enumerate(zip(indices, product.data.source.shape, strict=True)):
        for axis in product.reduce.axes:
            alone = dim.coefficient(index, axis) == 1 and axis not in variables(tensors.spliced(indices, position))
            if not alone or axis not in product.weight.variables or not isinstance(axis.extent, int):
                continue
            aligned = all(part % count == 0 for part in (index - axis, axis.extent, length))
            if aligned or (index is axis and axis.extent == length):
                found.append((-axis.extent % count <= axis.extent // 4, position, axis))
    return max(found, key=lambda each: each[:2])[1:] if found else None


@rule(Fidelity.EXACT)
def pack_lanes(tensor: Tensor, context: Context) -> Tensor | None:
    """sum(widen(x[k]) * widen(W[k]))  ->  sum(dot(x[4k:4k+4], W[4k:4k+4])), or the same with pairs."""
    product = Contraction.within(tensor.body)
    if tensor.body is None or product is None or not is_constant(product.weight):
        return None
    wide = product.reduce.dtype
    if product.reduce.value is not product.data.cast(wide) * product.weight.cast(wide):
        return None
    for op, form in lane_products(context.target).items():
        suits = (form.data, form.weight, form.total) == (product.data.dtype, product.weight.dtype, wide)
        if suits and (found := lane_axis(product, form.count)) is not None and _is_exact(form, product.weight):
            packed = _by_lanes(op, product, real_axes(tensor.axes), *found)
            return with_body(tensor, replaced(tensor.body, product.reduce, packed))
    return None


def _is_exact(form: LaneProduct, weight: Load) -> bool:
    if form.largest_weight is None:
        return True
    values = evaluate(loaded(weight))
    return bool(-form.largest_weight <= values.min() and values.max() <= form.largest_weight)


def _by_lanes(op: str, product: Contraction, axes: list[Axis], position: int, axis: Axis) -> Expr:
    count, wide = LANE_PRODUCTS[op].count, product.reduce.dtype
    lane, others = Axis(axis.name, dim.ceil_div(axis.extent, count)), [r for r in product.reduce.axes if r is not axis]
    weight, data = over([*axes, *others, axis], product.weight), product.data
    start = substitute(data.indices[position], {axis: 0}) // count
    x = _words(_moved_last(loaded(data), position), wide)[(*tensors.spliced(data.indices, position), start + lane)]
    w = _words(loaded(weight), wide)[(*weight.indices[:-1], lane)]
    if lane.extent == 1:
        x, w = substitute((x, w), {lane: 0})
    reduced = (*others, lane) if lane.extent != 1 or not others else tuple(others)
    return Reduce(wide, "add", reduced, Expr.call(op, x, w))


def _moved_last(source: Tensor, position: int) -> Tensor:
    """In memory of its own, which the source's already is if it is computed in this order."""
    if position == source.rank - 1 and isinstance(source.primitive, Compute | Assemble):
        return source
    return tensors.transpose(source, [*(n for n in range(source.rank) if n != position), position])


def _words(narrow: Tensor, dtype: DType) -> Tensor:
    """The same memory as whole lanes. Zeros fill up the last one of each row."""
    count, none = dtype.size // narrow.dtype.size, (0,) * narrow.rank
    spare: Dims = (*none[1:], -narrow.shape[-1] % count)
    whole = narrow if spare == none else tensors.pad(narrow, none, spare)
    return Tensor(dtype, (*whole.shape[:-1], whole.shape[-1] // count), Alias(whole))
