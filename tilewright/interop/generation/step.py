"""A decoder's graph as the generator calls it: on caches with room to spare, for the logits of the last position.

The caches and the mask have that room's length, so the shapes of a call stay the same from token to token.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.caches import growing_axes
from tilewright.compiler.frontend.model import Body, Node
from tilewright.compiler.frontend.operators.caches import overwritten
from tilewright.compiler.ir import guards, tensors
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Assemble, Compute, Piece, Tensor, axes_of
from tilewright.interop.generation.folder import CachePort, Folder

_GROUPED = "GroupQueryAttention"
_MASK_TOTALS = ("ReduceSum", "Shape")


def stepping(folder: Folder, body: Body) -> Body:
    names = folder.names
    growing = [cache for cache in folder.caches if not _is_shared(cache, body)]
    first: list[Node] = []
    last = [_node("last position", _last_position, [names.logits], [names.logits])]
    if growing or not _takes_padded_mask(folder, body):
        first.append(_node("mask in use", _in_use, [names.mask, names.tokens], [names.mask, "cached rows"]))
    may_be_empty = growing_axes(body)
    for past, present in ((cache.past.name, cache.present) for cache in growing):
        rows = _rows_or_none if past in may_be_empty else _rows
        first.append(_node(f"rows of {past}", rows, [past, "cached rows"], [past, f"room of {past}"]))
        last.append(_node(f"room of {present}", _in_room, [f"room of {past}", past, present], [present]))
    inputs = tuple(dict.fromkeys([*body.inputs, names.mask]))
    return replace(body, inputs=inputs, nodes=(*first, *map(_without_eviction, body.nodes), *last))


def _node(name: str, definition: Callable[..., object], inputs: Sequence[str], outputs: Sequence[str]) -> Node:
    return Node(name, "Generator", tuple(inputs), tuple(outputs), {}, definition, lambda _: None)


def _is_shared(cache: CachePort, body: Body) -> bool:
    """Whether the model itself writes into a cache that has room."""
    readers = [node for node in body.nodes if cache.past.name in node.reads]
    return all(node.op == _GROUPED and cache.present in node.outputs for node in readers)


def _takes_padded_mask(folder: Folder, body: Body) -> bool:
    """A branch may ask for its length, as Phi's does to choose among its rotary tables."""
    only_totals = all(node.op in _MASK_TOTALS for node in body.nodes if folder.names.mask in node.reads)
    return folder.may_be_padded and only_totals and body.size == len(body.nodes)


def _without_eviction(node: Node) -> Node:
    """Rows that have left a window stay, so that a later turn can go back to them."""
    evicts = node.op == _GROUPED and node.attributes.get("sliding_window_cache")
    return replace(node, attributes={**node.attributes, "sliding_window_cache": 0}) if evicts else node


def _last_position(logits: Tensor) -> Tensor:
    return tensors.narrow(logits, 1, logits.shape[1] - 1, 1) if logits.rank == 3 else logits


def _in_use(mask: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The mask up to the last token, and how many rows the caches hold."""
    length = tokens.shape[1]
    (following,) = values.sizes(tensors.reduce("add", mask, [1]) - (length - 1))  # A size of 0 would get its own code.
    held = following - 1
    if not (guards.at_most(0, held) and guards.at_most(held + length, mask.shape[1])):
        raise OperandError("the mask does not fit the tokens")
    return tensors.narrow(mask, 1, 0, held + length), values.from_sizes([held])


def _rows(room: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    return tensors.narrow(room, 2, 0, values.sizes(count)[0]), room


def _rows_or_none(room: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """For a cache that is only joined to new rows. It need not be decided whether it is empty."""
    shape = tensors.spliced(room.shape, 2, *values.sizes(count))
    return Tensor(room.dtype, shape, Compute(room[axes_of(shape)])), room


def _in_room(room: Tensor, past: Tensor, present: Tensor) -> Tensor:
    held: Dim = past.shape[2]
    match present.primitive:
        case Assemble((Piece(old), Piece(new))) if old is past and present is tensors.concat([past, new], 2):
            return overwritten(room, new, held, present)
    if not guards.at_most(held + 1, present.shape[2]):
        raise OperandError("the cache does not grow with each token, which is not supported")
    return overwritten(room, present, 0)
