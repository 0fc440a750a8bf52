"""Products of one input with several weights, such as attention's queries, keys and values, become one product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tilewright.compiler.config import Config
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, Reduce
from tilewright.compiler.ir.graph import Graph, Tensor, ancestors, compute, computed
from tilewright.compiler.ir.term import substitute
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, points, real_axes
from tilewright.compiler.passes.rewriting import Context, rewrite, rule
from tilewright.compiler.passes.simplify import constant_bias

# Merging saves launches, and costs the siblings their epilogues. Up to this many multiplications in each, that pays.
SMALL_PRODUCT = 2**22


@dataclass(frozen=True)
class _Projection:
    """sum(data * weight) + bias, where the last axis alone selects among the constants."""

    tensor: Tensor
    product: Contraction
    bias: Expr
    column: Axis

    @staticmethod
    def of(tensor: Tensor) -> _Projection | None:
        product, bias = Contraction.within(tensor.body), constant_bias(tensor.body)
        if product is None or bias is None or not product.is_plain or tensor.dtype is not DType.F32 or not tensor.rank:
            return None
        *rows, column = tensor.axes
        constants = product.weight.variables | bias.variables
        if not isinstance(column, Axis) or column in product.data.variables or not constants.isdisjoint(rows):
            return None
        if not is_constant(product.weight):  # A part of a constant is none, if a size or a loop's counter selects it.
            return None
        # Quantized weights are left for the passes that keep them narrow.
        is_float = all(part.dtype.is_float for part in ancestors([loaded(product.weight)]))
        static = all(isinstance(axis.extent, int) for axis in (column, *product.reduce.axes))
        return _Projection(tensor, product, bias, column) if is_float and static else None

    def by_column(self, element: Expr, inner: Sequence[Axis] = ()) -> Tensor:
        axes = (self.column, *inner)
        return compute([axis.extent for axis in axes], lambda i: substitute(element, dict(zip(axes, i, strict=True))))


def merge_siblings(graph: Graph, config: Config, choices: Choices) -> Graph:
    """x @ A, x @ B  ->  y[..., :n], y[..., n:], with y = x @ concat(A, B)."""
    families: dict[Hashable, list[_Projection]] = defaultdict(list)
    for found in filter(None, map(_Projection.of, computed(graph))):
        families[found.product.data, found.product.reduce.axes, found.tensor.shape[:-1]].append(found)
    merging = {each.tensor: family for family in families.values() if len(family) > 1 for each in family}

    @rule(Fidelity.EXACT)
    def merge(tensor: Tensor, context: Context) -> Tensor | None:
        family = merging.get(context.original, [])
        now = _Projection.of(tensor) if family else None
        if now is None or not _merges(family, context):
            return None
        before = family[: [each.tensor for each in family].index(context.original)]
        start = sum(each.column.extent for each in before)
        return tensors.narrow(_merged(family, now.product.data), -1, start, now.column.extent)

    return rewrite(graph, [merge], config, choices) if merging else graph


def _merges(family: Sequence[_Projection], context: Context) -> bool:
    rows = points(real_axes(family[0].tensor.axes[:-1]))
    depth = points(family[0].product.reduce.axes)
    columns = [dim.value_of(each.column.extent) for each in family]
    sizes = f"{rows} {depth}->{'+'.join(map(str, columns))}"
    options = dict.fromkeys(("apart", "merged"), Fidelity.EXACT)
    default = "merged" if rows * depth * max(columns) <= SMALL_PRODUCT else "apart"
    return context.choose("matmul", sizes, options, default, also=[each.tensor for each in family]) == "merged"


def _merged(family: Sequence[_Projection], data: Expr) -> Tensor:
    reduced = family[0].product.reduce.axes
    weights = tensors.concat([each.by_column(each.product.weight, reduced) for each in family], 0)
    biases = tensors.concat([each.by_column(each.bias) for each in family], 0)

    def element(i: Dims) -> Expr:
        return Reduce(data.dtype, "add", reduced, data * weights[(i[-1], *reduced)]) + biases[i[-1]]

    return compute((*family[0].tensor.shape[:-1], weights.shape[0]), element)
