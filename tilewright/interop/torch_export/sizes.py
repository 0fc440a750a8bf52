"""The dimensions of a module's inputs that `shapes` leaves free, and the sizes at which to look for its branches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch

from tilewright.base.errors import InputError
from tilewright.compiler.arguments import check_by_input_name
from tilewright.compiler.frontend.operators.assertions import value_at
from tilewright.compiler.runtime.inputs import require_known
from tilewright.interop.torch_export.assumptions import Place, Shapes

_MOST_PROBES = 2**13
_LARGE_STEPS = tuple(2**power for power in range(15))

Free = dict[Place, list[int]]  # For each free axis, sizes that it must serve.


def free_sizes(tensors: Mapping[str, torch.Tensor], shapes: Any) -> Free:
    """An entry of `shapes` is a shape, whose sizes may be ranges or lists, or else a list of shapes."""
    check_by_input_name(shapes=shapes)
    require_known(shapes or {}, tensors, "input")
    return {
        (at, axis): sizes
        for at, (name, sample) in enumerate(tensors.items())
        for axis, sizes in _free_axes(name, sample, (shapes or {}).get(name, sample.shape)).items()
    }


def probes(samples: Shapes, free: Free, followers: Mapping[Place, Any]) -> Iterator[Shapes]:
    """Combinations of the free sizes, the largest first. The `followers` are worked out from the others."""
    wanted = {place: sorted(set(sizes), reverse=True) for place, sizes in free.items() if place not in followers}
    count = max(int(_MOST_PROBES ** (1 / max(len(wanted), 1))), 2)
    for point in itertools.product(*(_spread(sizes, count) for sizes in wanted.values())):
        shapes = _with_sizes(samples, dict(zip(wanted, point, strict=True)))
        yield _with_sizes(shapes, {place: value_at(formula, shapes) for place, formula in followers.items()})


def _with_sizes(shapes: Shapes, sizes: Mapping[Place, int]) -> Shapes:
    return [tuple(sizes.get((at, axis), size) for axis, size in enumerate(shape)) for at, shape in enumerate(shapes)]


def _spread(sizes: Sequence[int], count: int) -> Sequence[int]:
    """At most so many, with the first and the last."""
    if len(sizes) <= count:
        return sizes
    return [sizes[step * (len(sizes) - 1) // (count - 1)] for step in range(count)]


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
    if entry is None:
        return [1, sample, *(sample + step for step in _LARGE_STEPS)]
    if isinstance(entry, range):
        return (*entry[:_MOST_PROBES], *entry[-1:])
    return [int(size) for size in (entry if isinstance(entry, list | tuple) else [entry]) if isinstance(size, Integral)]
