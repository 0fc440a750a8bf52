"""Which weights are compiled into a model, and whether they have changed since.

A matrix product is about as fast on a weight as PyTorch stores it, and so reads it in place. A convolution is two to
three times as fast on a constant filter, which pays for reading the filter once more in each call to see any write.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
import xxhash
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tilewright.compiler.ir.dtype import Array
from tilewright.interop.torch_backend.split import NativePart, reached, value_of
from tilewright.interop.torch_export.tensors import as_array

_LEAST_POSITIONS = 16  # With fewer, reading a filter takes as long as the arithmetic on it.
# A weight becomes an input once it has outdated this many models in a row, each of them within a few calls.
_MOST_STRIKES = 3
_FEW_CALLS = 4

# The address, and a digest of the content. Frozen weights are not read: PyTorch's count of changes stands for that.
Stamp = tuple[int, int]


def worth_checking(arithmetic: NativePart) -> list[int]:
    """The positions of the weights of convolutions, and of the batch norms that fold into them."""
    convolutions = set(filter(_is_costly_convolution, arithmetic.nodes))
    norms = [node for node in arithmetic.nodes if "batch_norm" in str(node.target) and node.args[0] in convolutions]
    found: set[fx.Node] = set()
    for node in (*convolutions, *norms):
        sources = reached(node.all_input_nodes[1:], lambda _: True)
        if sources.isdisjoint(arithmetic.operands):
            found |= sources
    return [at for at, node in enumerate(arithmetic.weights) if node in found]


def _is_costly_convolution(node: fx.Node) -> bool:
    if node.target is not torch.ops.aten.convolution.default:
        return False
    result = value_of(node)
    return optimization_hint(result.numel()) >= _LEAST_POSITIONS * optimization_hint(result.shape[1])


class Watch:
    """Over the weights of one model. It calls `on_death` when one of them is freed."""

    def __init__(self, tensors: Sequence[Tensor], is_frozen: bool, on_death: Callable[[], None]) -> None:
        self.calls = 0
        self._is_frozen = is_frozen
        self._references = [weakref.ref(tensor, lambda _: on_death()) for tensor in tensors]
        # These also keep the memory alive, so no other tensor can come to have its address.
        self._contents = [as_array(tensor).transpose(tensor.dim_order()) for tensor in tensors]
        self.stamps = self._stamps(tensors)

    def holds(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the same tensors are as they were."""
        self.calls += 1
        return self._stamps(tensors) == self.stamps

    def _stamps(self, tensors: Sequence[Tensor]) -> list[Stamp]:
        marks = map(_version, tensors) if self._is_frozen else map(_digest, self._contents)
        return list(zip(map(Tensor.data_ptr, tensors), marks, strict=True))


class Constants:
    """The `positions` of the weights that are worth compiling in. State that changes from call to call is not."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = list(positions)
        self._outdated: list[Stamp] = []  # Of the model that was dropped last.
        self._strikes: Counter[int] = Counter()

    def note_outdated(self, watch: Watch) -> None:
        self._outdated = watch.stamps
        if watch.calls > _FEW_CALLS:
            self._strikes.clear()

    def give_up_on_restless(self, weights: Sequence[Tensor], is_frozen: bool) -> bool:
        """Before a compile. Says whether `positions` has changed."""
        before, outdated, self._outdated = self.positions, self._outdated, []
        if len(outdated) == len(before):
            now = Watch([weights[at] for at in before], is_frozen, on_death=lambda: None).stamps
            pairs = zip(before, outdated, now, strict=True)
            self._strikes = Counter({at: self._strikes[at] + 1 for at, old, new in pairs if old != new})
            self.positions = [at for at in before if self._strikes[at] < _MOST_STRIKES]
        return self.positions != before


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _digest(content: Array) -> int:
    return xxhash.xxh3_128_intdigest(content.ravel().view(np.uint8).data)
