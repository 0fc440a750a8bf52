"""The packed weights of one model, which all its variants share.

A packed weight is named by a hash of its bytes. So variants from the cache, which know no tensors, share their weights
with each other and with those that are compiled later.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.memory import ALIGNMENT, aligned, allocate

K = TypeVar("K", bound=Hashable)  # What the compiler knows a weight by.

LARGE_BYTES = 64 << 10  # Such a weight has a file to itself in the cache, and so pages to itself in its block.


class Block:
    """Weights that lie in one allocation, in the order of their launches, so that a run reads it front to back."""

    def __init__(self) -> None:
        self.contents: dict[str, Array] = {}
        self.names: dict[Hashable, str] = {}


Blocks = dict[str, Block]  # The block that holds each named weight. It lives while something holds this.


class PackedWeights:
    """Holds each packing of each constant once, for as long as some region uses its block."""

    def __init__(self) -> None:
        self._by_weight: WeakValueDictionary[Hashable, Block] = WeakValueDictionary()
        self._by_name: WeakValueDictionary[str, Block] = WeakValueDictionary()
        self._restored_sizes: set[int] = set()

    def add(self, sizes: Mapping[K, int], fill: Callable[[K, Array], str]) -> tuple[dict[K, str], Blocks]:
        """The name of each, and where they lie. `fill` writes one that is not here yet, and gives its name."""
        found = {
            weight: self._by_weight.get(weight) or self._recognize(weight, sizes[weight], fill) for weight in sizes
        }
        new, places = Block(), _places({weight: sizes[weight] for weight, block in found.items() if block is None})
        # Largest first: evaluating one takes memory of its size, and the block takes none until it is written.
        for weight, place in sorted(places.items(), key=lambda item: -item[1].size):
            self._enter(new, weight, name := fill(weight, place))
            new.contents[name], self._by_name[name] = place, new
        blocks = {weight: block or new for weight, block in found.items()}
        names = {weight: block.names[weight] for weight, block in blocks.items()}
        return names, {names[weight]: block for weight, block in blocks.items()}

    def restore(self, sizes: Mapping[str, int], read: Callable[[Mapping[str, Array]], bool]) -> Blocks | None:
        """`read` fills in those that are not here yet. None if it fails."""
        found, new = {name: self._by_name.get(name) for name in sizes}, Block()
        new.contents = _places({name: sizes[name] for name, block in found.items() if block is None})
        if not read(new.contents):
            return None
        self._by_name.update(dict.fromkeys(new.contents, new))
        self._restored_sizes.update(sizes.values())
        return {name: block or new for name, block in found.items()}

    def _recognize(self, weight: K, size: int, fill: Callable[[K, Array], str]) -> Block | None:
        """The block that holds it under its name alone."""
        if size not in self._restored_sizes:
            return None
        name = fill(weight, np.empty(size, np.uint8))
        if (block := self._by_name.get(name)) is not None:
            self._enter(block, weight, name)
        return block

    def _enter(self, block: Block, weight: Hashable, name: str) -> None:
        block.names[weight], self._by_weight[weight] = name, block


def _places(sizes: Mapping[K, int]) -> dict[K, Array]:
    starts, total = {}, 0
    for key, size in sizes.items():
        unit = mmap.PAGESIZE if size >= LARGE_BYTES else ALIGNMENT
        starts[key] = aligned(total, unit)
        total = starts[key] + aligned(size, unit)
    memory = allocate(total, "the weights")
    return {key: memory[start : start + sizes[key]] for key, start in starts.items()}
