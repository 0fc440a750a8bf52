"""Schedules: how a kernel's loops are tiled, ordered, vectorized and spread over threads.

A schedule is plain data that names axes and holds no extents. Tiles need not divide anything, so one schedule is legal
for every kernel of the same form.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from tilewright.base.errors import TilewrightError

if TYPE_CHECKING:  # Questions to the log print schedules, and should not wait for the IR to load.
    from tilewright.compiler.ir.dim import Dim

FORMAT = 1
WHOLE = 0  # As the size of a tile: all of the axis.

# Limits that bound the size of the code, whatever a stored schedule asks for.
MOST_TILE_POINTS = 64
MOST_UNROLLED_STEPS = 64
MOST_STEP_OPERATIONS = 512
LARGEST_NUMBER = 2**40

Tiles = tuple[tuple[str, int], ...]


class ScheduleError(TilewrightError):
    """A schedule is malformed, or does not fit its kernel."""


@dataclass(frozen=True)
class StageSchedule:
    tile: Tiles  # Each axis of the stage, in loop order, with the size of its register tile in elements.
    vector: str = ""  # The axis along the lanes: one of the above, or the innermost reduction axis.
    width: int = 1
    unroll: int = 1  # Reduction steps in one iteration. A vectorized reduction gives each an accumulator of its own.
    depth: int = WHOLE  # A cache tile of the outermost reduction axis. Partial results wait in the output.
    pack: tuple[str, ...] = ()  # Operands laid out in the order of use: constants when compiling, others by each task.
    prefetch: int = 0  # Fetch packed constants into L1 this many reduction steps ahead.
    stream: bool = False  # While one panel of packed constants is being reused, fetch the next into L2.
    fetch: int = 0  # 1: as a register tile starts, fetch what its epilogue touches. 2: the next tile's inputs too.

    def unrolled(self, steps: Mapping[str, Dim]) -> dict[str, int]:
        """Spend `unroll` on the reduction axes from the innermost: whole axes while they fit, then part of one."""
        taken, left = {}, self.unroll
        for name, count in reversed(list(steps.items())):
            taken[name] = min(count, left) if isinstance(count, int) else left
            left = left // taken[name] if taken[name] == count else 1
        return taken

    def __str__(self) -> str:
        words = [f"registers({_show(self.tile)})"]
        if self.vector:
            words.append(f"vector={self.vector}:{self.width}")
        changed = {name: getattr(self, name) for name, unset in KNOBS.items() if getattr(self, name) != unset}
        words += [f"{name}={value}" for name, value in changed.items() if value is not True]
        if self.pack:
            words.append(f"pack={','.join(self.pack)}")
        return " ".join(words + [name for name, value in changed.items() if value is True])


# The numbers and switches of a stage, each with the value that leaves it off. Text, JSON and checks follow from these.
KNOBS: dict[str, int] = {
    knob.name: knob.default for knob in fields(StageSchedule) if isinstance(knob.default, int) and knob.name != "width"
}


@dataclass(frozen=True)
class Schedule:
    tile: Tiles  # Each shared axis, in loop order, with the size of its outer tile.
    parallel: int  # How many of them, from the outermost, are spread over threads. A routine's tasks count as one.
    grain: int  # Outer tiles that a thread claims at once.
    stages: tuple[StageSchedule, ...]

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self)}, default=vars, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Schedule:
        try:
            stored = json.loads(text)
            require(stored.pop("format") == FORMAT, "it has an unknown format")
            stages = tuple(StageSchedule(**_frozen(stage)) for stage in stored.pop("stages"))
            schedule = Schedule(**_frozen(stored), stages=stages)
            check_types(schedule)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise ScheduleError(f"the schedule is malformed: {error!r}") from None
        return schedule

    def __str__(self) -> str:
        threads = f"parallel={self.parallel} grain={self.grain}" if self.parallel else "serial"
        return "; ".join([f"tiles({_show(self.tile)}) {threads}", *map(str, self.stages)])


def most_unroll(points: int) -> int:
    """The largest `unroll` for a register tile of so many registers."""
    return min(MOST_UNROLLED_STEPS, MOST_STEP_OPERATIONS // points)


def _show(tiles: Tiles) -> str:
    return " ".join(f"{name}={size or 'all'}" for name, size in tiles)


def _frozen(stored: dict[str, Any]) -> dict[str, Any]:
    def freeze(value: Any) -> Any:
        return tuple(map(freeze, value)) if isinstance(value, list) else value

    return {name: freeze(value) for name, value in stored.items()}


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ScheduleError(f"the schedule does not fit: {otherwise}")


def check_types(schedule: Schedule) -> None:
    tiles = [*schedule.tile, *(pair for stage in schedule.stages for pair in stage.tile)]
    numbers = [schedule.parallel, schedule.grain, *(size for _, size in tiles)]
    names = [name for name, _ in tiles]
    for stage in schedule.stages:
        numbers += [stage.width, *(getattr(stage, name) for name, unset in KNOBS.items() if unset is not False)]
        names += [stage.vector, *stage.pack]
        are_switches = all(type(getattr(stage, name)) is bool for name, unset in KNOBS.items() if unset is False)
        require(are_switches and type(stage.pack) is tuple, "a field has the wrong type")
    require(all(type(n) is int and 0 <= n <= LARGEST_NUMBER for n in numbers), "a number is out of range")
    require(all(type(name) is str for name in names), "a name is no text")
