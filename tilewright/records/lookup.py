"""Finding a model's schedules in the log: its plan, a kernel's own record, a near size's, or else the default."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.base.errors import InputError, TilewrightError
from tilewright.base.text import show_count, show_shapes
from tilewright.compiler.advice import Advice, Advisor, Pick
from tilewright.compiler.build.picks import cached_default_schedule
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.runtime.cache import Shelf
from tilewright.compiler.target import Target
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location, Where, service_url
from tilewright.db.log import open_log
from tilewright.db.rows import KernelPattern, Plan, PlannedKernel, Record, Setting
from tilewright.records.borrowing import borrow, lender
from tilewright.records.identity import NO_LOG, advice_identity
from tilewright.records.nearness import are_twins, distance
from tilewright.records.pattern import pattern_of
from tilewright.records.picking import stored_schedule
from tilewright.records.setting import setting_of

Entry = TypeVar("Entry", PlannedKernel, Record)
_Planned = tuple[PlannedKernel, Plan] | None  # A kernel's entry in the first plan that has one.

# A winner that no model has confirmed serves only if its time, over the default's, is this low. A kernel's neighbours
# in a model can undo a smaller gain.
SURE_GAIN = 0.85
STALE = "not re-measured since an older code generator"

_COPIES = Shelf("records", share=0, sharded=False)  # Never trimmed: an outage may need any of them.


class NotTunedError(TilewrightError):
    """Records are required, and the log has none."""


def log_for(model: OnnxModel, db: Where | Location) -> Location:
    """Where to read a model's records. Those of a service are fetched first."""
    url = service_url(db)
    if url is None:
        return Location.of(db)
    from tilewright.records.client.records import fetch_records  # noqa: PLC0415 - only a service needs HTTP and TLS

    return fetch_records(url, model.structure, _COPIES.folder)


def advisor(
    model: OnnxModel,
    *,
    db: Where | Location,
    target: Target,
    threads: int,
    numerics: Numerics = FLOAT_ROUNDING,
    records: str = "prefer",
) -> Advisor:
    """For any input shapes, the choices and schedules that were tuned nearest to them."""
    if records not in ("prefer", "require", "ignore"):
        raise InputError(f"records must be 'prefer', 'require' or 'ignore', not {records!r}")
    location = None if records == "ignore" else log_for(model, db)
    identity = advice_identity(location, records)
    setting = setting_of(target, threads, numerics.precision)
    plans, settings = _read_plans(location, model, setting) if location else ([], [])
    stale = bool(plans) and setting not in settings
    lookup = _Lookup(location, target, setting, records, identity, has_stale_plans=stale)
    if lookup.required and not plans:
        raise lookup.refusal(why_missing(settings, lookup.setting))

    def advise(ranked: Sequence[Plan]) -> Advice:
        choices, shapes = (ranked[0].choices, ranked[0].shapes) if ranked else ({}, None)
        return Advice(functools.partial(lookup.pick, ranked), choices, shapes, lookup.identify)

    advice = [advise(_by_distance(plans, plan.shapes)) for plan in plans] or [advise([])]

    def nearest(shapes: Mapping[str, tuple[int, ...]]) -> Advice:
        return advice[plans.index(_by_distance(plans, shapes)[0]) if plans else 0]

    return nearest


def _read_plans(location: Location, model: OnnxModel, setting: Setting) -> tuple[list[Plan], list[Setting]]:
    """The plans of the newest code generator that serves, and every setting in which the model has one."""
    try:
        with open_log(location) as log:
            settings = log.planned_settings(model.structure)
            newest = max((own for own in settings if serves(own, setting)), key=lambda own: own.codegen, default=None)
            return log.plans(model.structure, newest) if newest else [], settings
    except MissingLogError:
        if location.named:
            raise
        return [], []


def serves(found: Setting, wanted: Setting) -> bool:
    return (found.target, found.threads) == (wanted.target, wanted.threads) and found.codegen <= wanted.codegen


def _by_distance(plans: Iterable[Plan], shapes: Mapping[str, tuple[int, ...]]) -> list[Plan]:
    return sorted(plans, key=lambda plan: sum(distance(s, shapes.get(name, s)) for name, s in plan.shapes.items()))


@dataclass
class _Lookup:
    """It loses its `identity` when it meets a fault, so that what it has advised is not cached."""

    location: Location | None
    target: Target
    setting: Setting
    records: str
    identity: str | None
    has_stale_plans: bool

    @property
    def threads(self) -> int:
        return self.setting.threads

    @property
    def required(self) -> bool:
        return self.records == "require"

    def identify(self) -> str | None:
        return self.identity if advice_identity(self.location, self.records) == self.identity else None

    def pick(self, plans: Sequence[Plan], kernels: Sequence[Kernel]) -> list[Pick]:
        """`plans` are the nearest first."""
        if self.location is None:
            return [self._default(kernel, "records are ignored") for kernel in kernels]
        patterns = {kernel.key: pattern_of(kernel) for kernel in kernels}
        planned = {kernel.key: _planned(kernel, patterns[kernel.key], plans) for kernel in kernels}
        unsure = [key for key, found in planned.items() if self.has_stale_plans or not (found and found[0].schedule)]
        records = self._read_records({patterns[key].digest for key in unsure})
        picks = [self._pick(kernel, patterns[kernel.key], planned[kernel.key], records) for kernel in kernels]
        if self.required and not any(kernel.sizes for kernel in kernels):
            self._check_coverage(plans, kernels, picks)
        return picks

    def refusal(self, reason: str) -> NotTunedError:
        where = f"{self.target.name} with {show_count(self.threads, 'thread')}"
        message = f"records are required, but {self.location} has none for this model on {where}: {reason}"
        return NotTunedError(message, "tune the model on this CPU, with the same shapes and threads")

    def _read_records(self, patterns: set[str]) -> list[Record]:
        """A variant may be compiled long after the model, and must not fail because the log has gone since."""
        if not patterns or self.identity == NO_LOG:
            return []
        try:
            with open_log(self.location) as log:
                return log.records(patterns)
        except LogError:
            self.identity = None
            return []

    def _check_coverage(self, plans: Sequence[Plan], kernels: Sequence[Kernel], picks: Sequence[Pick]) -> None:
        """A model counts as tuned if most of its work is. Its plan may have left small kernels at their defaults."""
        left_alone = {entry.key for plan in plans for entry in plan.kernels if entry.schedule is None}
        untuned = [(k, p) for k, p in zip(kernels, picks, strict=True) if p.status != "tuned"]
        untuned = [(kernel, pick) for kernel, pick in untuned if kernel.key not in left_alone]
        if 2 * sum(kernel.flops for kernel, _ in untuned) > sum(kernel.flops for kernel in kernels):
            reason = max(untuned, key=lambda pair: pair[0].flops)[1].reason
            raise self.refusal(f"{reason} (it has a plan for {show_shapes(plans[0].shapes)})")

    def _pick(self, kernel: Kernel, pattern: KernelPattern, planned: _Planned, records: Sequence[Record]) -> Pick:
        """What today's code generator has measured comes before what an older one has.

        Where a plan was timed with a kernel's default, no schedule of another size may take its place.
        """
        found = [r for r in _matching(kernel, pattern, records) if not planned or r.key in (kernel.key, planned[0].key)]
        usable = [record for record in found if serves(record.setting, self.setting)]
        record = max(usable, key=lambda record: record.setting.codegen, default=None)
        is_outdated = self.has_stale_plans and record is not None and record.setting == self.setting
        if planned and planned[0].schedule and not is_outdated:
            reason = f"confirmed in the model at {show_shapes(planned[1].shapes)}"
            return self._stored(kernel, planned[0].schedule, reason, self.has_stale_plans)
        if record is not None:
            return self._from_record(kernel, pattern, record)
        reason = why_missing([record.setting for record in found], self.setting)
        return (None if planned else self._borrowed(kernel, pattern, records, reason)) or self._default(kernel, reason)

    def _from_record(self, kernel: Kernel, pattern: KernelPattern, record: Record) -> Pick:
        if record.verdict == "rejected":
            return self._default(kernel, "its best schedule was no faster inside a model")
        if record.verdict != "confirmed" and record.relative > SURE_GAIN:
            return self._default(kernel, "its tuning was cut short before a model confirmed it")
        size = "" if record.pattern.extents == pattern.extents else " at the nearest size"
        reason = f"the kernel's best record{size}, {'confirmed' if record.verdict == 'confirmed' else 'unconfirmed'}"
        return self._stored(kernel, record.schedule, reason, record.setting != self.setting)

    def _borrowed(self, kernel: Kernel, pattern: KernelPattern, records: Sequence[Record], why: str) -> Pick | None:
        record = lender(pattern, (record for record in records if record.setting == self.setting))
        lent = record and stored_schedule(record.schedule, kernel, self.target)
        refitted = record and lent and borrow(lent, record.relative, kernel, self.target, self.threads)
        schedule = refitted and stored_schedule(refitted.to_json(), kernel, self.target)
        return Pick(schedule, "borrowed", f"{why}; refitted from a kernel of a near size") if schedule else None

    def _stored(self, kernel: Kernel, text: str, reason: str, is_stale: bool) -> Pick:
        schedule = stored_schedule(text, kernel, self.target)
        if schedule is None:
            self.identity = None
            return self._default(kernel, "tuned only with an older code generator" if is_stale else "damaged record")
        return Pick(schedule, "tuned", f"{reason}, {STALE}" if is_stale else reason)

    def _default(self, kernel: Kernel, reason: str) -> Pick:
        return Pick(cached_default_schedule(kernel, self.target, self.threads), "default", reason)


def _planned(kernel: Kernel, pattern: KernelPattern, plans: Sequence[Plan]) -> _Planned:
    entries = ((entry, plan) for plan in plans for entry in _matching(kernel, pattern, plan.kernels))
    return next(entries, None)


def _matching(kernel: Kernel, pattern: KernelPattern, entries: Iterable[Entry]) -> list[Entry]:
    """The kernel's own entries, then those of its twins, the nearest in size first."""
    found = [entry for entry in entries if entry.key == kernel.key or are_twins(entry.pattern, pattern)]
    return sorted(found, key=lambda entry: (entry.key != kernel.key, distance(entry.pattern.extents, pattern.extents)))


def why_missing(found: Sequence[Setting], wanted: Setting) -> str:
    """Why none of the settings in which something was tuned serves the wanted one."""
    same_cpu = [setting for setting in found if setting.target == wanted.target]
    versions = [setting.codegen for setting in same_cpu if setting.threads == wanted.threads]
    if wanted.codegen in versions:
        return "damaged record"
    if versions:
        return f"tuned only with {'an older' if min(versions) < wanted.codegen else 'a newer'} code generator"
    if same_cpu:
        return f"tuned only for another thread count ({', '.join(sorted({str(s.threads) for s in same_cpu}))})"
    return "tuned only for another CPU" if found else "never tuned"
