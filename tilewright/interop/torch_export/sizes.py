"""The dimensions of a module's inputs that `shapes` leaves free."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import torch

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.arguments import check_by_input_name
from tilewright.compiler.runtime.inputs import require_known
from tilewright.interop.torch_export.assumptions import Assumptions

_CHECKED_SIZES = 32  # From each end of a range.
_LARGE_STEPS = tuple(2**power for power in range(5, 15))

Free = dict[str, dict[int, list[int]]]  # For each input and each of its free axes, sizes that it must serve.


def free_sizes(tensors: Mapping[str, torch.Tensor], shapes: Any) -> Free:
    """An entry of `shapes` is a shape, whose sizes may be ranges or lists, or else a list of shapes."""
    check_by_input_name(shapes=shapes)
    require_known(shapes or {}, tensors, "input")
    return {name: _free_axes(name, each, (shapes or {}).get(name, each.shape)) for name, each in tensors.items()}


def require_served(assumptions: Assumptions, free: Free) -> None:
    """Tracing also assumes sizes from 2 up, but what it concludes from that is meant to hold below too."""
    for at, (name, axes) in enumerate(free.items()):
        for axis, size in ((axis, size) for axis, sizes in axes.items() for size in sizes):
            if size >= 2 and not assumptions.admit({(at, axis): size}):
                raise ModelError(
                    f"the module, as traced for the samples, does not hold where axis {axis} of {name!r} is {size}",
                    "in `shapes`, a range that leaves this size out, and an entry for every input that has it",
                )


def _free_axes(name: str, sample: torch.Tensor, entry: Any) -> dict[int, list[int]]:
    is_several = isinstance(entry, list) and all(isinstance(item, tuple | list) for item in entry)
    shapes = entry if is_several else [entry]
    if not all(isinstance(shape, tuple | list) and len(shape) == sample.ndim for shape in shapes):
        raise InputError(f"{entry!r} is no shape for the input {name!r}, whose sample is {list(sample.shape)}")
    return {
        axis: list(itertools.chain.from_iterable(_sizes(shape[axis], size) for shape in shapes))
        for axis, size in enumerate(sample.shape)
        if any(shape[axis] != size for shape in shapes)
    }


def _sizes(entry: Any, sample: int) -> Iterable[int]:
    """What is no size is passed over: `compile` and `tune` explain what they take."""
    if entry is None:  # Not below the sample, where every convolution assumes some least size.
        return [sample + step for step in (*range(_CHECKED_SIZES), *_LARGE_STEPS)]
    if isinstance(entry, range):
        return (*entry[:_CHECKED_SIZES], *entry[-_CHECKED_SIZES:])
    return [int(size) for size in (entry if isinstance(entry, list | tuple) else [entry]) if isinstance(size, Integral)]
