"""Finding a model's schedules in the log: its plan, then a kernel's own record, then the default."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from tilewright.compiler.backend.emit import CODEGEN_VERSION
from tilewright.compiler.errors import InputError
from tilewright.compiler.frontend.model import Model
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.runtime.picks import Advice, Advisor, Pick, cached_default_schedule
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError, validate
from tilewright.compiler.target import Target
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location, Where
from tilewright.db.rows import Outline, Plan, PlannedKernel, Record, Setting
from tilewright.errors import TilewrightError
from tilewright.tuner.outline import are_twins, distance, outline_of
from tilewright.tuner.sizes import show_shapes

if TYPE_CHECKING:
    from tilewright.db.log import Log

Entry = TypeVar("Entry", PlannedKernel, Record)

# A winner that no model has confirmed serves only if its time, over the default's, is this low. A kernel's neighbours
# in a model can undo a smaller gain.
SURE_GAIN = 0.85


class NotTunedError(TilewrightError):
    """Records are required, and the log has none."""


def setting_of(target: Target, threads: int) -> Setting:
    return Setting(target.key, threads, CODEGEN_VERSION)


def stored_schedule(text: str, kernel: Kernel, target: Target) -> Schedule | None:
    """The only way from the log to code generation. None if the text is damaged, or does not fit the kernel."""
    try:
        schedule = Schedule.from_json(text)
        validate(kernel, schedule, target)
    except ScheduleError:
        return None
    return schedule


def advisor(model: Model, *, db: Where, target: Target, threads: int, records: str = "prefer") -> Advisor:
    """For any input shapes, the choices and schedules that were tuned nearest to them."""
    if records not in ("prefer", "require", "ignore"):
        raise InputError(f"records must be 'prefer', 'require' or 'ignore', not {records!r}")
    location = None if records == "ignore" else Location.of(db)
    plans, settings = _read_plans(location, model, setting_of(target, threads)) if location else ([], [])
    lookup = _Lookup(location, target, threads, required=records == "require")
    if lookup.required and not plans:
        raise lookup.refusal(_why_missing(settings, lookup.setting))
    unplanned = Advice(functools.partial(lookup.pick, []), {})
    advice = [Advice(functools.partial(lookup.pick, _by_distance(plans, p.shapes)), p.choices, p.shapes) for p in plans]

    def nearest(shapes: Mapping[str, tuple[int, ...]]) -> Advice:
        return advice[plans.index(_by_distance(plans, shapes)[0])] if plans else unplanned

    return nearest


def _open(location: Location) -> AbstractContextManager[Log]:
    location.check_exists()
    from tilewright.db.log import open_log  # noqa: PLC0415 - without a log, a compile need not wait for SQLAlchemy

    return open_log(location)


def _read_plans(location: Location, model: Model, setting: Setting) -> tuple[list[Plan], list[Setting]]:
    try:
        with _open(location) as log:
            return log.plans(model.structure, setting), log.planned_settings(model.structure)
    except MissingLogError:
        if location.named:
            raise
        return [], []


def _by_distance(plans: Iterable[Plan], shapes: Mapping[str, tuple[int, ...]]) -> list[Plan]:
    return sorted(plans, key=lambda plan: sum(distance(s, shapes.get(name, s)) for name, s in plan.shapes.items()))


@dataclass(frozen=True)
class _Lookup:
    location: Location | None
    target: Target
    threads: int
    required: bool

    @property
    def setting(self) -> Setting:
        return setting_of(self.target, self.threads)

    def pick(self, plans: Sequence[Plan], kernels: Sequence[Kernel]) -> list[Pick]:
        """`plans` are the nearest first."""
        if self.location is None:
            return [self._default(kernel, "records are ignored") for kernel in kernels]
        outlines = {kernel.key: outline_of(kernel) for kernel in kernels}
        planned = [self._from_plans(kernel, outlines[kernel.key], plans) for kernel in kernels]
        missing = [kernel for kernel, pick in zip(kernels, planned, strict=True) if pick is None]
        records = _read_records(self.location, {outlines[kernel.key].digest for kernel in missing})
        picks = [p or self._from_records(k, outlines[k.key], records) for k, p in zip(kernels, planned, strict=True)]
        if self.required and not any(kernel.sizes for kernel in kernels):
            self._check_coverage(plans, kernels, picks)
        return picks

    def refusal(self, reason: str) -> NotTunedError:
        where = f"{self.target.name} with {_threads(self.threads)}"
        message = f"records are required, but {self.location} has none for this model on {where}: {reason}"
        return NotTunedError(message, "tune the model on this CPU, with the same shapes and threads")

    def _check_coverage(self, plans: Sequence[Plan], kernels: Sequence[Kernel], picks: Sequence[Pick]) -> None:
        """A model counts as tuned if most of its work is. Its plan may have left small kernels at their defaults."""
        left_alone = {entry.key for plan in plans for entry in plan.kernels if entry.schedule is None}
        untuned = [(k, p) for k, p in zip(kernels, picks, strict=True) if p.status == "default"]
        untuned = [(kernel, pick) for kernel, pick in untuned if kernel.key not in left_alone]
        if 2 * sum(kernel.flops for kernel, _ in untuned) > sum(kernel.flops for kernel in kernels):
            reason = max(untuned, key=lambda pair: pair[0].flops)[1].reason
            raise self.refusal(f"{reason} (it has a plan for {show_shapes(plans[0].shapes)})")

    def _from_plans(self, kernel: Kernel, outline: Outline, plans: Sequence[Plan]) -> Pick | None:
        for plan in plans:
            entry = next(iter(_matching(kernel, outline, plan.kernels)), None)
            if entry is not None and entry.schedule is not None:
                return self._stored(kernel, entry.schedule, f"confirmed in the model at {show_shapes(plan.shapes)}")
            if entry is not None:
                break
        return None

    def _from_records(self, kernel: Kernel, outline: Outline, records: Sequence[Record]) -> Pick:
        found = _matching(kernel, outline, records)
        record = next((record for record in found if record.setting == self.setting), None)
        if record is None:
            return self._default(kernel, _why_missing([record.setting for record in found], self.setting))
        if record.verdict == "rejected":
            return self._default(kernel, "its best schedule was no faster inside a model")
        if record.verdict != "confirmed" and record.relative > SURE_GAIN:
            return self._default(kernel, "its tuning was cut short before a model confirmed it")
        size = "" if record.outline.extents == outline.extents else " at the nearest size"
        return self._stored(kernel, record.schedule, f"the kernel's best record{size}, {record.verdict}")

    def _stored(self, kernel: Kernel, text: str, reason: str) -> Pick:
        schedule = stored_schedule(text, kernel, self.target)
        return self._default(kernel, "damaged record") if schedule is None else Pick(schedule, "tuned", reason)

    def _default(self, kernel: Kernel, reason: str) -> Pick:
        return Pick(cached_default_schedule(kernel, self.target, self.threads), "default", reason)


def _read_records(location: Location, outlines: set[str]) -> list[Record]:
    """A variant may be compiled long after the model, and must not fail because the log has gone since."""
    if not outlines:
        return []
    try:
        with _open(location) as log:
            return log.records(outlines)
    except LogError:
        return []


def _matching(kernel: Kernel, outline: Outline, entries: Iterable[Entry]) -> list[Entry]:
    """The kernel's own entries, then those of its twins, the nearest in size first."""
    found = [entry for entry in entries if entry.key == kernel.key or are_twins(entry.outline, outline)]
    return sorted(found, key=lambda entry: (entry.key != kernel.key, distance(entry.outline.extents, outline.extents)))


def _why_missing(found: Sequence[Setting], wanted: Setting) -> str:
    same_cpu = [setting for setting in found if setting.target == wanted.target]
    versions = [setting.codegen for setting in same_cpu if setting.threads == wanted.threads]
    if wanted.codegen in versions:
        return "damaged record"
    if versions:
        return f"tuned only with {'an older' if min(versions) < wanted.codegen else 'a newer'} code generator"
    if same_cpu:
        return f"tuned only for another thread count ({', '.join(sorted({str(s.threads) for s in same_cpu}))})"
    return "tuned only for another CPU" if found else "never tuned"


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"
