"""The packed weights of one model, which all its variants share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from tilewright.compiler.errors import ModelError
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.lower.packing import Packing
from tilewright.compiler.runtime.memory import address_of, aligned, allocate

Weight = tuple[Tensor, Packing | None]


class Packed:
    """Weights in one block of memory, in the order given, so that a run reads it front to back."""

    def __init__(self, weights: Iterable[Weight]) -> None:
        sizes = {weight: _bytes(weight) for weight in weights}
        self._memory = allocate(sum(map(aligned, sizes.values())), "the weights")
        self.addresses: dict[Weight, int] = {}
        starts = dict(zip(sizes, itertools.accumulate(map(aligned, sizes.values()), initial=0), strict=False))
        # Largest first: evaluating one takes memory of its size, and the block takes none until it is written.
        for weight in sorted(sizes, key=sizes.__getitem__, reverse=True):
            packed = self._memory[starts[weight] :][: sizes[weight]]
            _fill(packed.view(weight[0].dtype.numpy), *weight)
            self.addresses[weight] = address_of(packed)


class Weights:
    """Holds each packing of each constant once, for as long as some executable uses its block."""

    def __init__(self) -> None:
        self._blocks: WeakValueDictionary[Weight, Packed] = WeakValueDictionary()

    def pack(self, wanted: Iterable[Weight]) -> dict[Weight, Packed]:
        """The block that holds each."""
        found = {weight: self._blocks.get(weight) for weight in wanted}
        new = Packed(weight for weight, block in found.items() if block is None)
        self._blocks.update(dict.fromkeys(new.addresses, new))
        return {weight: block or new for weight, block in found.items()}


def _bytes(weight: Weight) -> int:
    tensor, packing = weight
    return (dim.value_of(tensor.size) if packing is None else packing.size) * tensor.dtype.size


def _fill(packed: Array, tensor: Tensor, packing: Packing | None) -> None:
    try:
        content = evaluate(tensor)
    except OperandError as error:
        raise ModelError(str(error)) from None
    if packing is None:
        np.copyto(packed.reshape(content.shape), content)
    else:
        packing.pack(content.reshape(-1), packed)
