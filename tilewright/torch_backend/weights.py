"""Notices when tensors whose values were compiled into a model have changed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from tilewright.torch_export.tensors import as_array, memory_order

_SAMPLED_BYTES = 64  # One cache line.

Stamp = tuple[list[int], list[int], list[bytes]]


class Watch:
    """Reading every weight would cost as much as a run, so it looks at three signs of a change.

    They are the address, PyTorch's count of changes in place, and a few elements from the middle. Those catch what the
    count misses, a write through `.data` or to an inference tensor, if it covers them.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._is_counted = [not tensor.is_inference() for tensor in tensors]
        self._samples = [_sample(tensor) for tensor in tensors]
        self._stamp = self._stamp_of(tensors)

    def changed(self, tensors: Sequence[Tensor]) -> list[int]:
        """The positions of those that are no longer as they were."""
        if (stamp := self._stamp_of(tensors)) == self._stamp:
            return []
        pairs = zip(zip(*stamp, strict=True), zip(*self._stamp, strict=True), strict=True)
        return [at for at, (now, before) in enumerate(pairs) if now != before]

    def _stamp_of(self, tensors: Sequence[Tensor]) -> Stamp:
        counts = [
            each._version if is_counted else 0 for each, is_counted in zip(tensors, self._is_counted, strict=True)
        ]
        return list(map(Tensor.data_ptr, tensors)), counts, list(map(memoryview.tobytes, self._samples))


def _sample(tensor: Tensor) -> memoryview:
    """It keeps the memory alive, so no other tensor can come to have its address."""
    content = as_array(tensor.detach()).transpose(memory_order(tensor) or range(tensor.ndim)).ravel().view(np.uint8)
    start = max(0, content.size - _SAMPLED_BYTES) // 2
    return content[start : start + _SAMPLED_BYTES].data
