"""Carries a schedule over to a kernel of the same form, but of another size or for another CPU."""

from __future__ import annotations

import functools
import math

from tilewright.compiler.ir import dim
from tilewright.compiler.schedule.schedule import Schedule, StageSchedule, Tiles
from tilewright.compiler.schedule.space import Space

OTHER_VECTOR_AXIS = 8.0  # As far off as a tile that is e^8 times too large.


def nearest_point(space: Space, start: tuple[int, ...], wanted: Schedule) -> tuple[int, ...] | None:
    """The point whose schedule is most like the wanted one, knob by knob. None if that one names other axes."""
    point = dict(zip(space.knobs, start, strict=True))
    if _form(space.schedule(point)) != _form(wanted):
        return None
    extents = {axis.name: max(dim.value_of(axis.extent), 1) for axis in space.roomy.shared}
    stage_distance = functools.cache(_stage_distance)

    def distance(knob: str, option: int) -> tuple[float, bool]:
        """Among equals, a knob stays where it is."""
        own = space.schedule(point | {knob: option})
        stages = sum(map(stage_distance, own.stages, wanted.stages))
        return stages + _outer_distance(own, wanted, extents), option != point[knob]

    # Register tiles come first among the knobs, and what follows is cut to fit them.
    for knob, options in space.knobs.items():
        point[knob] = min(range(len(options)), key=functools.partial(distance, knob))
    return tuple(point.values())


def _form(schedule: Schedule) -> list[set[str]]:
    return [set(dict(tile)) for tile in (schedule.tile, *(stage.tile for stage in schedule.stages))]


def _outer_distance(own: Schedule, wanted: Schedule, extents: dict[str, int]) -> float:
    ours, theirs = ({a: min(size or extents[a], extents[a]) for a, size in each.tile} for each in (own, wanted))
    tiles = sum(_apart(ours[axis], theirs[axis]) for axis in ours)
    # A schedule for one thread says nothing of how to use several.
    threads = abs(own.parallel - wanted.parallel) + _apart(own.grain, wanted.grain) if wanted.parallel else 0
    return tiles / 16 + threads + _reordered(own.tile, wanted.tile)  # Outer tiles must not outvote register tiles.


def _stage_distance(own: StageSchedule, wanted: StageSchedule) -> float:
    """Register tiles are compared in vectors, whose width is the CPU's."""
    ours, theirs = ({a: n / (each.width if a == each.vector else 1) for a, n in each.tile} for each in (own, wanted))
    tiles = sum(_apart(ours[axis], theirs[axis]) for axis in ours) + OTHER_VECTOR_AXIS * (own.vector != wanted.vector)
    steps = _apart(own.unroll, wanted.unroll) + _apart(own.depth or 2**16, wanted.depth or 2**16)
    fetching = _apart(own.prefetch, wanted.prefetch) + abs(own.fetch - wanted.fetch)
    fetching += (own.stream != wanted.stream) + (own.pack != wanted.pack)
    return tiles + (steps + fetching + _reordered(own.tile, wanted.tile)) / 16


def _apart(a: float, b: float) -> float:
    return abs(math.log(max(a, 0.5) / max(b, 0.5)))


def _reordered(own: Tiles, wanted: Tiles) -> int:
    return sum(a != b for (a, _), (b, _) in zip(own, wanted, strict=True))
