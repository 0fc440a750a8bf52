"""Which inputs are caches: tensors that a model only appends to, so that one code serves an empty one too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tilewright.compiler.frontend.model import Body, Node

# The positions of past keys and values, which grow along their last axis but one.
_CACHES = {"GroupQueryAttention": (3, 4), "Attention": (4, 5), "MultiHeadAttention": (6, 7)}
_PAST_AXIS = -2


def growing_axes(body: Body) -> dict[str, int]:
    """For each input whose elements are read only to be joined to others, along which axis."""
    axes: defaultdict[str, set[int | None]] = defaultdict(set)
    for name, axis in _reads(body):
        axes[name].add(axis)
    return {name: axis for name in body.inputs if len(axes[name]) == 1 and (axis := axes[name].pop()) is not None}


def _reads(body: Body) -> Iterator[tuple[str, int | None]]:
    """Each read of a tensor's elements, with the axis along which it is joined, if it is."""
    yield from ((name, None) for name in body.outputs)
    for node in body.nodes:
        if node.op != "Shape" or isinstance(node.definition, Body):
            yield from ((name, _joined_along(node, position)) for position, name in enumerate(node.inputs))
        for inner in node.attributes.values():
            if isinstance(inner, Body):
                yield from ((name, axis) for name, axis in _reads(inner) if name in inner.captures)


def _joined_along(node: Node, position: int) -> int | None:
    if isinstance(node.definition, Body):
        return None
    if node.op == "Concat" and isinstance(axis := node.attributes.get("axis"), int):
        return axis
    return _PAST_AXIS if position in _CACHES.get(node.op, ()) else None
