"""Which weights are compiled into a model, and whether they have changed since."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from tilewright.interop.torch_export.tensors import as_array, memory_order

_SAMPLED_BYTES = 64  # One cache line.
# A weight becomes an input once it has outdated this many models in a row, each of them within a few calls.
_MOST_STRIKES = 3
_FEW_CALLS = 4

# Reading every weight would cost as much as a run, so three signs of a change stand for it: the address, PyTorch's
# count of changes in place, and a few elements. Those catch what the count misses, a write through `.data` or to an
# inference tensor, if it covers them.
Stamp = tuple[int, int, bytes]


class Watch:
    """Over the weights of one model. It calls `on_death` when one of them is freed."""

    def __init__(self, tensors: Sequence[Tensor], on_death: Callable[[], None]) -> None:
        self.calls = 0
        self._references = [weakref.ref(tensor, lambda _: on_death()) for tensor in tensors]
        self._samples = list(map(_sample, tensors))
        self.stamps = _stamps(tensors, self._samples)

    def holds(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the same tensors are as they were."""
        self.calls += 1
        return _stamps(tensors, self._samples) == self.stamps


class Constants:
    """The `positions` of the weights that are worth compiling in. State that changes from call to call is not."""

    def __init__(self, count: int) -> None:
        self.positions = list(range(count))
        self._outdated: list[Stamp] = []  # Of the model that was dropped last.
        self._strikes: Counter[int] = Counter()

    def note_outdated(self, watch: Watch) -> None:
        self._outdated = watch.stamps
        if watch.calls > _FEW_CALLS:
            self._strikes.clear()

    def give_up_on_restless(self, weights: Sequence[Tensor]) -> bool:
        """Before a compile. Says whether `positions` has changed."""
        before, outdated, self._outdated = self.positions, self._outdated, []
        if len(outdated) == len(before):
            tensors = [weights[at] for at in before]
            pairs = zip(before, outdated, _stamps(tensors, list(map(_sample, tensors))), strict=True)
            self._strikes = Counter({at: self._strikes[at] + 1 for at, old, new in pairs if old != new})
            self.positions = [at for at in before if self._strikes[at] < _MOST_STRIKES]
        return self.positions != before


def _stamps(tensors: Sequence[Tensor], samples: Sequence[memoryview]) -> list[Stamp]:
    return [
        (tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version, sample.tobytes())
        for tensor, sample in zip(tensors, samples, strict=True)
    ]


def _sample(tensor: Tensor) -> memoryview:
    """Elements from its middle. They keep its memory alive, so no other tensor can come to have its address."""
    content = as_array(tensor).transpose(memory_order(tensor) or range(tensor.ndim)).ravel().view(np.uint8)
    start = max(0, content.size - _SAMPLED_BYTES) // 2
    return content[start : start + _SAMPLED_BYTES].data
