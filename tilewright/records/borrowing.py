"""Lending a tuned kernel's schedule to one of a near size, which nobody has timed. In doubt, the default stays."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.default import default_point
from tilewright.compiler.schedule.estimate import estimate
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.target import Target
from tilewright.db.rows import KernelPattern, Record
from tilewright.records.nearness import distance, is_near
from tilewright.records.refit import nearest_point

LEAST_GAIN = 0.05  # What must be left of the lender's measured gain, after the loss that the estimate expects.


def lender(pattern: KernelPattern, records: Iterable[Record]) -> Record | None:
    """The nearest of these records, if it is near and a model has confirmed its gain.

    Only the nearest may lend: if the default won there, that says more than a gain farther away.
    """
    alike = [record for record in records if is_near(record.pattern, pattern)]
    nearest = min(alike, key=lambda record: distance(record.pattern.extents, pattern.extents), default=None)
    return nearest if nearest and nearest.verdict == "confirmed" and nearest.relative < 1 - LEAST_GAIN else None


def borrow(schedule: Schedule, relative: float, kernel: Kernel, target: Target, threads: int) -> Schedule | None:
    """A schedule that took `relative` times its own default's time, refitted to this kernel. None if it is a risk.

    The estimate sees what a change of size spoils: partial tiles, idle lanes, idle threads and outgrown caches.
    """
    space = Space(kernel, target, threads)
    start = default_point(space)
    point = nearest_point(space, tuple(start[knob] for knob in space.knobs), schedule)
    if point is None:
        return None
    refitted, default = space.schedule(dict(zip(space.knobs, point, strict=True))), space.schedule(start)
    ours, theirs = (estimate(kernel, each, target, threads).cycles for each in (refitted, default))
    return refitted if refitted != default and ours * relative < (1 - LEAST_GAIN) * theirs else None
