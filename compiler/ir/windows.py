"""Recognizing sliding windows and Winograd's transforms in a kernel, which holds nothing but flat offsets."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Quotient
from tilewright.compiler.ir.expr import Call, Load
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.term import walk

WINOGRAD_PATCHES = {(patch + 2) ** 2: patch for patch in (2, 4)}  # By the number of products that one takes.


@dataclass(frozen=True)
class Window:
    """For each axis that it slides along, outermost first. `depth` is the rest of the reduction: its channels."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    depth: int


@dataclass(frozen=True)
class Transform:
    """Into or out of Winograd's domain, for patches of `patch` by `patch` outputs. `image` counts whole patches."""

    is_input: bool
    patch: int
    image: tuple[int, ...]
    channels: int


def window_of(data: Load, rows: Sequence[Axis], reduced: Sequence[Axis], *, has_channels: bool) -> Window | None:
    """`x[14592*i + 256*j + 7296*r + s]`, with r < 3 and s < 384, is a 3x3 window of stride 2 over 128 channels."""
    steps = {axis: _step(data, axis) for axis in (*rows, *reduced)}
    spans = {axis: step * _extent(axis) for axis, step in steps.items()}
    pairs: list[tuple[Axis, Axis]] = []
    rest = sorted(reduced, key=steps.__getitem__, reverse=True)
    for row in reversed(rows):
        if sliding := [tap for tap in rest if 0 < steps[row] <= spans[tap] and steps[tap] < spans[row]]:
            pairs.insert(0, (row, sliding[-1]))
            rest.remove(sliding[-1])
    abutting = [steps[row] == spans[tap] for row, tap in pairs]
    if not pairs or (has_channels and abutting == [True]):
        return None
    if has_channels and not rest and abutting[0] and (len(pairs) > 2 or not abutting[-1]):
        rest.append(pairs.pop(0)[1])  # A step along the batch passes all channels, as if they were a window.
    pitches = [math.gcd(steps[row], steps[tap]) for row, tap in pairs]
    taps = [_extent(tap) for _, tap in pairs]
    strides = [steps[row] // pitch for (row, _), pitch in zip(pairs, pitches, strict=True)]
    dilations = [steps[tap] // pitch for (_, tap), pitch in zip(pairs, pitches, strict=True)]
    depth = math.prod(map(_extent, rest))
    if has_channels and not rest:  # Channels come last in memory, so they have merged with the innermost taps.
        like_the_others = strides[-1] // strides[0] if len(pairs) > 1 and strides[-1] % strides[0] == 0 else strides[-1]
        depth = math.gcd(like_the_others, taps[-1])
        taps[-1], strides[-1] = taps[-1] // depth, strides[-1] // depth
    return Window(tuple(taps), tuple(strides), tuple(dilations), depth)


def transform_of(stage: Stage) -> Transform | None:
    """Two axes, each a position within a patch or else within the image, choose among sums over a square of loads."""
    calls = walk(stage.value, Call)
    tests = [call.operands[0] for call in calls if call.op == "select" and not walk(call.operands[0], Load)]
    choosing = [axis for axis in stage.axes if any(axis in test.variables for test in tests)]
    square = max(Counter(load.source for load in walk(stage.value, Load)).values(), default=0)
    patch = WINOGRAD_PATCHES.get(square)
    if stage.reduce is not None or patch is None or len(choosing) != 2 or all(call.op != "fma" for call in calls):
        return None
    divided = {axis for quotient in walk(tuple(tests), Quotient) for axis in quotient.variables}
    within = [axis for axis in choosing if axis not in divided]
    *others, channels = [axis for axis in stage.axes if axis not in choosing] or [Axis("channel", 1)]
    patches = others[-len(within) :] if within else []
    sizes = [_extent(a) * (patch if a in patches else 1) for a in stage.axes if a in others or a in divided]
    image = (*sizes, *[patch] * (len(within) - len(patches)))
    return Transform(any(_extent(axis) > patch for axis in within), patch, image, _extent(channels))


def _step(load: Load, axis: Axis) -> int:
    """In elements, at the hinted sizes. 0 where the steps differ."""
    step = dim.coefficient(load.offset, axis)
    return abs(dim.value_of(step)) if step is not None and dim.is_size(step) else 0


def _extent(axis: Axis) -> int:
    return dim.value_of(axis.extent)
