"""Puts the nodes of a graph in an order in which they can run."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.model import Node


def in_order(nodes: Sequence[Node], given: Iterable[str]) -> tuple[Node, ...]:
    """Nodes that are in order already stay so. `given` are the names of inputs and constants."""
    producers = _producers(nodes, set(given))
    waiting = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for position, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(position)
    ready = [position for position, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        position = heapq.heappop(ready)
        order.append(nodes[position])
        for reader in readers[position]:
            waiting[reader].remove(position)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle through {nodes[_on_cycle(waiting)]}")
    return tuple(order)


def _producers(nodes: Sequence[Node], given: set[str]) -> dict[str, int]:
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise ModelError(f"{node} defines {name!r}, which is defined already")
            producers[name] = position
    return producers


def _on_cycle(waiting: Sequence[set[int]]) -> int:
    """Every node that waits does so for another that waits, so following them must come round."""
    position = next(n for n, sources in enumerate(waiting) if sources)
    seen = set()
    while position not in seen:
        seen.add(position)
        position = min(waiting[position])
    return position
