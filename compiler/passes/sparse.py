"""Products and pointwise convolutions whose weights are pruned."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Tensor, compute, constant
from tilewright.compiler.ir.term import replaced, substitute
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.formats.layers import Projection
from tilewright.compiler.passes.formats.weights import matrix_of, remembered
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, points, with_body
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.passes.templates.operands import output, results, whole
from tilewright.compiler.passes.templates.sparse_product import MultiplySparse, SparseTiling
from tilewright.compiler.schedule.estimate import MEMORY_BYTES_PER_CYCLE
from tilewright.compiler.schedule.instructions import VECTOR_PORTS

FEWEST_WEIGHTS = 2**12
MOST_DENSITY = 0.5
PROBED_WEIGHTS = 1024
LOAD_CYCLES = 0.7  # Of a vector from the L1 cache, with what waits for it.
TRANSPOSING_CYCLES = 1.0  # For each element, on the way in or out.
CLEAR_GAIN = 0.75  # The default is sparse where the estimate is at most this share of the dense one.

_DENSITIES: WeakKeyDictionary[Tensor, float] = WeakKeyDictionary()


@rule(Fidelity.EXACT)
def skip_zeros(tensor: Tensor, context: Context) -> Tensor | None:
    """f(x @ W)  ->  f(sparse(W', x')'), where ' transposes."""
    projection = _pruned(tensor)
    if projection is None or tensor.body is None:
        return None
    product, target = projection.product, context.target
    sizes = points(projection.rows), points(product.reduce.axes), points(projection.outputs)
    tiling, density = SparseTiling.of(*sizes, target), _density(loaded(product.weight))
    rows, depth, columns = sizes
    dense = depth * columns * max(rows / tiling.width / VECTOR_PORTS, DType.F32.size / MEMORY_BYTES_PER_CYCLE)
    sparse = LOAD_CYCLES * tiling.loads(*sizes, int(density * depth * columns))
    default = "sparse" if sparse + TRANSPOSING_CYCLES * rows * (depth + columns) < CLEAR_GAIN * dense else "dense"
    options = dict.fromkeys(("dense", "sparse"), Fidelity.EXACT)
    if (
        context.choose("pruned", f"{rows} {depth}->{columns} with {round(1 - density, 1):.0%} zeros", options, default)
        == "dense"
    ):
        return None
    return with_body(tensor, replaced(tensor.body, product.reduce, _sparse_sum(projection, tiling)))


def _pruned(tensor: Tensor) -> Projection | None:
    product = Contraction.within(tensor.body)
    if product is None or not product.is_plain or product.reduce.dtype is not DType.F32:
        return None
    projection, summed = Projection(tensor, product, product.data), product.reduce.axes
    if len(summed) != 1 or not is_constant(product.weight) or not projection.outputs:
        return None
    own = {*projection.outputs, *summed}
    if not own <= product.weight.variables or not product.data.variables.isdisjoint(projection.outputs):
        return None
    if not all(isinstance(axis.extent, int) for axis in own) or points(own) < FEWEST_WEIGHTS:
        return None
    return projection if _density(loaded(product.weight)) <= MOST_DENSITY else None


def _density(weights: Tensor) -> float:
    """The share that is not zero. The first few tell a dense layer, whose others need then not be read."""
    if weights not in _DENSITIES:
        size = dim.value_of(weights.size)
        few = compute((min(size, PROBED_WEIGHTS),), lambda i: weights[dim.unflatten(i[0], weights.shape)])
        is_dense = np.count_nonzero(evaluate(few)) > (1 + MOST_DENSITY) / 2 * dim.value_of(few.size)
        _DENSITIES[weights] = 1.0 if is_dense else np.count_nonzero(evaluate(weights)) / size
    return _DENSITIES[weights]


def _sparse_sum(projection: Projection, tiling: SparseTiling) -> Expr:
    [summed], data = projection.product.reduce.axes, projection.product.data
    shape, columns = tuple(axis.extent for axis in projection.rows), tuple(axis.extent for axis in projection.outputs)

    def element(i: Dims) -> Load:
        return substitute(data, dict(zip([summed, *projection.rows], i, strict=True)))

    x = whole(compute((summed.extent, *shape), element), (summed.extent, dim.product(shape)))
    packed = remembered(projection, tiling, lambda: tiling.packed(matrix_of(projection).reshape(-1, points([summed]))))
    members, bounds, places, values = map(constant, packed)
    y = output(0, DType.F32, dim.product(columns), dim.product(shape))
    product = MultiplySparse(x, members, bounds, places, values, y, tiling.width, tiling.vectors, tiling.depth)
    return whole(results([y], product)[0], (*columns, *shape))[(*projection.outputs, *projection.rows)]
