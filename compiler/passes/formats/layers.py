"""The parts of a graph that take one format: the products of one tensor with weights, and an attention."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Load
from tilewright.compiler.ir.graph import Assemble, Graph, Tensor, ancestors, computed
from tilewright.compiler.ir.term import variables
from tilewright.compiler.passes.formats.recipe import SITE_PREFIX
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, over, points, real_axes, reduce_in
from tilewright.compiler.passes.scopes import scopes
from tilewright.compiler.passes.simplify import is_shifted_exponential

FEWEST_PRODUCTS = 2**14  # Multiplications. A smaller layer's conversions take longer than it does.


@dataclass(frozen=True)
class Projection:
    """A product with weights. `read` is its load of the layer's data, or of that within a border of zeros."""

    tensor: Tensor
    product: Contraction
    read: Load

    @property
    def outputs(self) -> list[Axis]:
        """The axes that select weights."""
        return [axis for axis in real_axes(self.tensor.axes) if axis in self.product.weight.variables]

    @property
    def rows(self) -> list[Axis]:
        return [axis for axis in real_axes(self.tensor.axes) if axis not in self.outputs]


@dataclass(frozen=True)
class Dense:
    """All products of `data` with weights, which share its conversion. `channel` is the axis that they sum along."""

    name: str
    data: Tensor
    channel: int
    projections: tuple[Projection, ...]
    is_shared: bool  # Whether anything else reads the data.

    @property
    def channels(self) -> int:
        return dim.value_of(self.data.shape[self.channel])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(projection.tensor for projection in self.projections)

    @property
    def is_padded(self) -> bool:
        return any(projection.read.source is not self.data for projection in self.projections)

    @property
    def is_by_rows(self) -> bool:
        """Whether each result depends on one row of channels, and on no window."""
        return not self.is_padded and all(
            each.product.reduce.axes == (each.read.indices[self.channel],)
            and each.read.variables.isdisjoint(each.outputs)
            for each in self.projections
        )


@dataclass(frozen=True)
class Attention:
    """`result` sums values, weighted by `powers`: the exponentials of `scores`, or of what masks make of those."""

    name: str
    scores: Tensor
    powers: Tensor
    result: Tensor

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.scores, self.result


Layer = Dense | Attention


def layers_of(graph: Graph) -> list[Layer]:
    """Those outside loops, in the graph's order. A layer has the same name at every size."""
    tensors, scope = computed(graph), scopes(graph)
    readers = Counter([*graph.outputs, *(operand for tensor in tensors for operand in tensor.operands)])
    groups: dict[tuple[Tensor, int] | Tensor, list[Projection]] = defaultdict(list)
    for tensor in tensors:
        product = _float_product(tensor)
        if product is None or scope[tensor]:
            continue
        if not is_constant(product.weight):
            groups[tensor] = []
        elif (found := _data_of(tensor, product)) is not None:
            read, data, channel = found
            groups[data, channel].append(Projection(tensor, product, read))
    layers: list[Layer] = []
    seen = Counter[str]()
    for key, projections in groups.items():
        origins = graph.origins_of(key if isinstance(key, Tensor) else projections[0].tensor)
        node = origins[0] if origins else ""
        seen[node] += 1
        name = SITE_PREFIX + (node if seen[node] == 1 else f"{node} ({seen[node]})")
        if not isinstance(key, Tensor):
            sources = {each.tensor if each.read.source is key[0] else each.read.source for each in projections}
            layers.append(Dense(name, *key, tuple(projections), readers[key[0]] > len(sources)))
        elif (attention := _attention(name, key)) is not None:
            layers.append(attention)
    return layers


def is_worthwhile(layer: Layer) -> bool:
    products = ((tensor, Contraction.within(tensor.body)) for tensor in layer.tensors)
    return (
        sum(dim.value_of(tensor.size) * points(each.reduce.axes) for tensor, each in products if each)
        >= FEWEST_PRODUCTS
    )


def _float_product(tensor: Tensor) -> Contraction | None:
    product = Contraction.within(tensor.body)
    return product if product is not None and product.is_plain and product.reduce.dtype is DType.F32 else None


def _data_of(tensor: Tensor, product: Contraction) -> tuple[Load, Tensor, int] | None:
    """How the product reads its data, that data without any border, and its axis of channels."""
    read, reduced = product.data, product.reduce.axes
    if not all(isinstance(axis.extent, int) and axis in product.weight.variables for axis in reduced):
        return None
    if len(reduced) == 1 and sum(reduced[0] in variables(index) for index in read.indices) > 1:
        read = over([*real_axes(tensor.axes), *reduced], read)  # Its rows lie in pieces, as attention leaves them.
    channel = _channel(read.indices, read.source.shape, product.weight)
    if channel is None:
        return None
    data = _inside(loaded(read))
    is_whole = data.rank == read.source.rank and data.shape[channel] == read.source.shape[channel]
    return read, data if is_whole else loaded(read), channel


def _channel(indices: Dims, shape: Dims, weight: Load) -> int | None:
    """The longest axis along which the data moves only with the weights."""
    moving = [n for n, index in enumerate(indices) if variables(index) and variables(index) <= weight.variables]
    static = [n for n in moving if isinstance(shape[n], int)]
    return max(static, key=lambda n: dim.value_of(shape[n]), default=None)


def _inside(tensor: Tensor) -> Tensor:
    """What a border of zeros surrounds, or else the tensor."""
    pieces = tensor.primitive.pieces if isinstance(tensor.primitive, Assemble) else ()
    parts = [each for each in pieces if not (isinstance(each.tensor.body, Const) and each.tensor.body.value == 0)]
    if len(parts) != 1 or parts[0].tensor.rank != tensor.rank:
        return tensor
    shifts = [index - axis for index, axis in zip(parts[0].place, parts[0].tensor.axes, strict=True)]
    return parts[0].tensor if all(map(dim.is_size, shifts)) else tensor


def _attention(name: str, result: Tensor) -> Attention | None:
    product = Contraction.within(result.body)
    assert product is not None
    powers = loaded(product.data)
    if not is_shifted_exponential(powers) or product.reduce.axes != product.data.indices[-1:]:
        return None
    assert isinstance(powers.body, Call)
    before = ancestors(
        [powers], stop=lambda tensor: dim.value_of(tensor.size) != dim.value_of(powers.size), operands=_before_product
    )
    scores = [tensor for tensor in before if (found := _float_product(tensor)) and len(found.reduce.axes) == 1]
    return Attention(name, scores[0], powers, result) if len(scores) == 1 else None


def _before_product(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.operands if reduce_in(tensor.body) is None else ()
