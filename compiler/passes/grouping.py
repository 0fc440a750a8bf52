"""Stages that share an outer tile, so that what passes between them stays in cache and is never stored whole.

This makes one kernel of a norm or a softmax (by rows), of attention (by blocks of queries), of a depthwise
convolution and its pointwise neighbours (by bands), and of the three steps of Winograd's algorithm (by patches).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Quotient
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Load
from tilewright.compiler.ir.graph import Graph, Tensor, computed, pinned
from tilewright.compiler.ir.ops import LANE_PRODUCTS
from tilewright.compiler.ir.term import walk
from tilewright.compiler.passes.choices import Choices, exact_choice
from tilewright.compiler.passes.patterns import Contraction, is_constant, points, real_axes, reduce_in
from tilewright.compiler.passes.scopes import scopes

LONGEST_ROW = 2**15  # Elements of a stage for one point of the shared axes. Longer rows would not stay in cache.
LONGEST_BAND = 2**17  # The same around a depthwise convolution, whose bands must be long against their overlap.
MOST_STAGES = 8
MOST_PRODUCTS = 2  # Depthwise convolutions aside, whose weights are next to nothing.
MOST_WEIGHTS = 160_000  # Elements that stay in the L2 cache beside a tile.


@dataclass(eq=False)
class Group:
    """For each member, last one first, its own axis for each shared one. The last member is stored.

    So are those in `stored`: statistics of its rows, which its readers need beside it.
    The last member may move by several steps for each step of the others: `scales`.
    """

    members: dict[Tensor, list[Axis]]
    scales: list[int] = field(default_factory=list)
    stored: set[Tensor] = field(default_factory=set)

    @property
    def last(self) -> Tensor:
        return next(iter(self.members))

    @staticmethod
    def alone(tensor: Tensor) -> Group:
        rows = real_axes(tensor.axes)[:-1]  # The innermost axis is for the lanes.
        return Group({tensor: rows}, [1] * len(rows))


def groups(graph: Graph, choices: Choices) -> dict[Tensor, Group]:
    """The group of each tensor that is an index expression. A plan may take a group's products out of it."""
    found, apart = _grouped(graph, ()), set()
    for group in dict.fromkeys(found.values()):
        products = [member for member in group.members if Contraction.within(member.body)]
        if products and len(group.members) > 1:
            sizes = " and ".join("x".join(str(points([axis])) for axis in real_axes(each.axes)) for each in products)
            if (
                choices.pick(exact_choice("stages", sizes, ("grouped", "apart"), graph.origins_of(*group.members)))
                == "apart"
            ):
                apart.update(products)
    return _grouped(graph, apart) if apart else found


def _grouped(graph: Graph, apart: Collection[Tensor]) -> dict[Tensor, Group]:
    tensors, scope, stored = computed(graph), scopes(graph), pinned(graph)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    found: dict[Tensor, Group] = {}
    for tensor in reversed(tensors):
        for operand in tensor.operands:
            readers[operand].append(tensor)
        if tensor.body is not None:
            group = None if tensor in stored or tensor in apart else _group_to_join(tensor, readers[tensor], found)
            if group and group.last not in apart and scope[tensor] == scope[group.last] and _join(group, tensor):
                found[tensor] = group
                if any(reader not in group.members for reader in readers[tensor]):
                    group.stored.add(tensor)
            else:
                found[tensor] = Group.alone(tensor)
    return found


def _group_to_join(tensor: Tensor, readers: list[Tensor], found: dict[Tensor, Group]) -> Group | None:
    """The one that holds all its readers. For quantized rows' scales, the one whose result the others read too."""
    candidates = list(dict.fromkeys(found.get(reader) for reader in readers))
    if len(candidates) == 1:
        return candidates[0]
    for group in filter(None, candidates):
        are_scales = group.last.dtype is DType.I32 and group.last.shape[:-1] == tensor.shape
        if are_scales and all(reader in group.members or group.last in reader.operands for reader in readers):
            return group
    return None


def _join(group: Group, tensor: Tensor) -> bool:
    """Add a tensor that only the group reads, if it can move with enough of the shared axes, and that pays."""
    matches = _shared_prefix(group, tensor)
    scales = [scale for _, scale in matches.values()]
    members = {member: [axes[slot] for slot in matches] for member, axes in group.members.items()}
    members[tensor] = [axis for axis, _ in matches.values()]
    if any(_multiplies_words_of(tensor, member) for member in group.members):
        return False  # The product would take their quantizing along, and cut it off from the norm before it.
    product = Contraction.within(tensor.body)
    if product is not None and not is_constant(product.weight) and group.last.dtype is DType.I32:
        return False  # Attention keeps its own tiles, and its result is quantized afterwards.
    narrows = len(group.members) > 1 and scales != group.scales
    longest = LONGEST_BAND if any(map(_is_depthwise, members)) else LONGEST_ROW
    if len(members) > MOST_STAGES or any(dim.value_of(t.size) > longest * points(a) for t, a in members.items()):
        return False
    if any(Contraction.within(member.body) for member in members):
        if narrows or not matches or not _pays_with_products(group.last, tensor, members):
            return False
    elif len(group.members) > 1 and any(scale > 1 for scale in [*scales, *group.scales]):
        return False
    group.members, group.scales = members, scales
    return True


def _shared_prefix(group: Group, tensor: Tensor) -> dict[int, tuple[Axis, int]]:
    """The leading axes of the tensor that every load of it indexes by a shared axis: by its slot, with the scale."""
    loads = [(m, load) for m in group.members for load in walk(m.body, Load) if load.source is tensor]
    matches: dict[int, tuple[Axis, int]] = {}
    for position, axis in enumerate(tensor.axes):
        if isinstance(axis, Axis):
            match, *others = {_slot(group, member, load.indices[position], axis) for member, load in loads}
            if match is None or others or match[0] in matches:
                break
            if len(group.members) > 1 and match[0] != len(matches):
                break  # The shared axes must stay the leading ones of the members that have joined already.
            matches[match[0]] = axis, match[1]
    return matches


def _slot(group: Group, member: Tensor, index: Dim, axis: Axis) -> tuple[int, int] | None:
    """The shared axis that this index of `axis` is, and the scale that the group's last member then has."""
    own, scale = (index.dividend, index.divisor) if isinstance(index, Quotient) else (index, 1)
    if not isinstance(own, Axis) or own not in group.members[member] or not isinstance(scale, int):
        return None
    slot = group.members[member].index(own)
    if dim.ceil_div(own.extent, scale) != axis.extent:
        return None
    if member is not group.last:
        return (slot, group.scales[slot]) if scale == 1 else None
    return (slot, scale) if len(group.members) == 1 or scale == group.scales[slot] else None


def _elements(tensor: Tensor) -> Dim:
    """Its size. For a statistic of rows, the size of those rows, which can join the group only after it has."""
    reduce = None if Contraction.within(tensor.body) else reduce_in(tensor.body)
    if reduce is None:
        return tensor.size
    form = LANE_PRODUCTS.get(reduce.value.op) if isinstance(reduce.value, Call) else None
    return tensor.size * dim.product(axis.extent for axis in reduce.axes) * (1 if form is None else form.count)


def _outgrows(size: Dim, other: Dim) -> bool:
    """Whether it is larger, if need be once the run-time sizes are: the first ones seen may be tiny."""
    large = defaultdict[str, int](lambda: 2**16)
    return dim.value_of(size, large) > dim.value_of(other, large)


def _multiplies_words_of(words: Tensor, tensor: Tensor) -> bool:
    product = Contraction.within(tensor.body)
    return (
        product is not None
        and product.data.source is words
        and words.dtype is DType.I32
        and is_constant(product.weight)
    )


def _is_depthwise(tensor: Tensor) -> bool:
    product = Contraction.within(tensor.body)
    return product is not None and is_constant(product.weight) and product.data.indices[-1:] == tensor.axes[-1:]


def _pays_with_products(last: Tensor, tensor: Tensor, members: dict[Tensor, list[Axis]]) -> bool:
    """A product in a group reads its weights again for each tile, and splits over threads by rows only.

    That is worth it if the weights are few, and the intermediate is larger than they and than the group's result.
    """
    products = {member: found for member in members if (found := Contraction.within(member.body)) is not None}
    largest = max(dim.value_of(_elements(member)) for member in members if member is not last)
    is_end = tensor in products or len(members) == 2
    dense = [member for member in products if not _is_depthwise(member)]
    if len(dense) > MOST_PRODUCTS or (is_end and not _outgrows(_elements(tensor), last.size)):
        return False
    weights = (product.weight for product in products.values() if is_constant(product.weight))
    return sum(points(walk(weight, Axis)) for weight in weights) <= min(largest, MOST_WEIGHTS)
