"""The packed weights of one model, which all its variants share.

A packed weight is named by a hash of its bytes. So variants from the cache, which know no tensors, share their weights
with each other and with those that are compiled later.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from tilewright.base.errors import ModelError
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.lower.packing import Packing
from tilewright.compiler.runtime.memory import ALIGNMENT, aligned, allocate

K = TypeVar("K")
Weight = tuple[Tensor, Packing | None]

LARGE_BYTES = 64 << 10  # Such a weight has a file to itself in the cache, and so pages to itself in its block.


class Block:
    """Weights that lie in one allocation, in the order of their launches, so that a run reads it front to back."""

    def __init__(self) -> None:
        self.contents: dict[str, Array] = {}
        self.names: dict[Weight, str] = {}


Blocks = dict[str, Block]  # The block that holds each named weight. It lives while something holds this.


class PackedWeights:
    """Holds each packing of each constant once, for as long as some region uses its block."""

    def __init__(self) -> None:
        self._by_weight: WeakValueDictionary[Weight, Block] = WeakValueDictionary()
        self._by_name: WeakValueDictionary[str, Block] = WeakValueDictionary()
        self._restored_sizes: set[int] = set()

    def pack(self, wanted: Iterable[Weight]) -> tuple[dict[Weight, str], Blocks]:
        """The name of each, and where they lie."""
        found = {weight: self._by_weight.get(weight) or self._recognize(weight) for weight in dict.fromkeys(wanted)}
        new, places = Block(), _places({weight: _bytes(weight) for weight, block in found.items() if block is None})
        # Largest first: evaluating one takes memory of its size, and the block takes none until it is written.
        for weight, place in sorted(places.items(), key=lambda item: -item[1].size):
            self._enter(new, weight, name := _fill(place, *weight))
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

    def _recognize(self, weight: Weight) -> Block | None:
        """The block that holds it under its name alone."""
        if _bytes(weight) not in self._restored_sizes:
            return None
        name = _fill(np.empty(_bytes(weight), np.uint8), *weight)
        if (block := self._by_name.get(name)) is not None:
            self._enter(block, weight, name)
        return block

    def _enter(self, block: Block, weight: Weight, name: str) -> None:
        block.names[weight], self._by_weight[weight] = name, block


def _places(sizes: Mapping[K, int]) -> dict[K, Array]:
    starts, total = {}, 0
    for key, size in sizes.items():
        unit = mmap.PAGESIZE if size >= LARGE_BYTES else ALIGNMENT
        starts[key] = aligned(total, unit)
        total = starts[key] + aligned(size, unit)
    memory = allocate(total, "the weights")
    return {key: memory[start : start + sizes[key]] for key, start in starts.items()}


def _bytes(weight: Weight) -> int:
    tensor, packing = weight
    return (dim.value_of(tensor.size) if packing is None else packing.size) * tensor.dtype.size


def _fill(place: Array, tensor: Tensor, packing: Packing | None) -> str:
    """Gives the weight's name."""
    try:
        content = evaluate(tensor)
    except OperandError as error:
        raise ModelError(str(error)) from None
    packed = place.view(tensor.dtype.numpy)
    if packing is None:
        np.copyto(packed.reshape(content.shape), content)
    else:
        packing.pack(content.reshape(-1), packed)
    return xxhash.xxh3_128_hexdigest(place.data)
