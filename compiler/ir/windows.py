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
from tilewright.compiler.ir.term import substitute, walk

PATCH_SIDES = {8: (8,), 16: (4, 4), 36: (6, 6)}  # Winograd's inputs along each window, by their number in a patch.
USUAL_TAPS = 3  # Assumed where a kernel is the same for windows of several lengths.


@dataclass(frozen=True)
class Window:
    """For each axis that it slides along, outermost first. `depth` is the rest of the reduction: its channels."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    depth: int


@dataclass(frozen=True)
class Transform:
    """Into or out of Winograd's domain, for patches of `side` inputs along each window. `image` is of whole patches."""

    is_input: bool
    side: int
    taps: tuple[int, ...]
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
    # Rows that lie in pieces, as attention's heads leave them, look like windows that abut.
    if not pairs or (has_channels and (abutting == [True] or (abutting == [True, True] and not rest))):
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
    """One axis for each window, a position within a patch or else within the image, chooses among sums of loads."""
    calls, loads = walk(stage.value, Call), walk(stage.value, Load)
    if stage.reduce is not None or not loads or all(call.op != "fma" for call in calls):
        return None
    tests = [call for call in calls if call.op == "eq" and not walk(call, Load)]
    options = {axis: 1 + count for axis in stage.axes if (count := sum(axis in test.variables for test in tests))}
    ((source, points),) = Counter(load.source for load in loads).most_common(1)
    sides = PATCH_SIDES.get(points, ())
    if not sides or len(sides) != len(options):
        return None
    side, is_input = sides[0], tuple(options.values()) == sides
    *others, channels = [axis for axis in stage.axes if axis not in options] or [Axis("channel", 1)]
    taps = [side - outputs + 1 for outputs in options.values()]
    if is_input:
        shared = _overlaps([load for load in loads if load.source is source], others)
        seen = [count * side // points + 1 for count in shared]
        taps = seen if len(seen) == len(sides) else [USUAL_TAPS] * len(sides)
    divided = {axis for quotient in walk(tuple(tests), Quotient) for axis in quotient.variables}
    outputs = [side - count + 1 for axis, count in zip(options, taps, strict=True) if axis not in divided]
    patches = dict(zip(reversed(others), reversed(outputs), strict=False))
    sizes = [_extent(axis) * patches.get(axis, 1) for axis in stage.axes if axis in others or axis in divided]
    return Transform(is_input, side, tuple(taps), (*sizes, *outputs[len(patches) :]), _extent(channels))


def _overlaps(loads: Sequence[Load], axes: Sequence[Axis]) -> list[int]:
    """How many elements neighbouring patches share, along each axis where they do. Taken far from the clamped edges."""
    middle = {axis: (_extent(axis) - 1) // 2 for axis in axes}

    def read(at: dict[Axis, int]) -> set[int]:
        return {dim.value_of(substitute(load.offset, at)) for load in loads}

    return [count for axis in axes if (count := len(read(middle) & read(middle | {axis: middle[axis] + 1})))]


def _step(load: Load, axis: Axis) -> int:
    """In elements, at the hinted sizes. 0 where the steps differ."""
    step = dim.coefficient(load.offset, axis)
    return abs(dim.value_of(step)) if step is not None and dim.is_size(step) else 0


def _extent(axis: Axis) -> int:
    return dim.value_of(axis.extent)
