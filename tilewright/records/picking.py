"""Picking a kernel's schedule: its plan's, its own record's, a borrowed one, or else the default."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tilewright.base.text import show_count, show_shapes
from tilewright.compiler.advice import Pick
from tilewright.compiler.build.picks import cached_default_schedule
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.target import Target
from tilewright.db.rows import KernelPattern, Plan, PlannedKernel, Record
from tilewright.records.borrowing import borrow, lender
from tilewright.records.lookup import STALE, Lookup, RecordNeed, serves, why_missing
from tilewright.records.nearness import are_twins, distance
from tilewright.records.pattern import pattern_of

Entry = TypeVar("Entry", PlannedKernel, Record)
_Planned = tuple[PlannedKernel, Plan] | None  # A kernel's entry in the first plan that has one.

# A winner that no model has confirmed serves only if its time, over the default's, is this low. A kernel's neighbours
# in a model can undo a smaller gain.
SURE_GAIN = 0.85


class DamagedRecordWarning(UserWarning):
    """A schedule in the log was skipped."""


def stored_schedule(text: str, kernel: Kernel, target: Target) -> Schedule | None:
    """The only way from the log to code generation. None, and a warning, if the text is damaged or does not fit."""
    try:
        schedule = Schedule.from_json(text)
        validate(kernel, schedule, target)
    except ScheduleError:
        problem = f"a schedule of kernel {kernel.key[:12]} in the tuning log is damaged or does not fit, and is skipped"
        warnings.warn(f"{problem}. Tune the model again.", DamagedRecordWarning, stacklevel=1)
        return None
    return schedule


class RecordPicker:
    """`plans` are the nearest first."""

    def __init__(self, lookup: Lookup, plans: Sequence[Plan]) -> None:
        self._lookup, self._plans = lookup, plans
        self._target, self._setting = lookup.target, lookup.setting

    def pick(self, kernels: Sequence[Kernel]) -> list[Pick]:
        lookup = self._lookup
        if lookup.location is None:
            return [self._default(kernel, lookup.why_no_log) for kernel in kernels]
        patterns = {kernel.key: pattern_of(kernel) for kernel in kernels}
        planned = {kernel.key: _planned(kernel, patterns[kernel.key], self._plans) for kernel in kernels}
        needs = {
            key: RecordNeed(key, patterns[key], may_borrow=found is None)
            for key, found in planned.items()
            if lookup.has_stale_plans or not (found and found[0].schedule)
        }
        records = lookup.records_for(needs.values())
        picks = []
        for kernel in kernels:
            need = needs.get(kernel.key)
            pick = self._pick(kernel, patterns[kernel.key], planned[kernel.key], records[need] if need else ())
            picks.append(dataclasses.replace(pick, evidence=need.evidence(records[need])) if need else pick)
        if lookup.required and not any(kernel.sizes for kernel in kernels):
            self._check_coverage(kernels, picks)
        return picks

    def _check_coverage(self, kernels: Sequence[Kernel], picks: Sequence[Pick]) -> None:
        """A model counts as tuned if most of its work is. Its plan may have left small kernels at their defaults."""
        left_alone = {entry.key for plan in self._plans for entry in plan.kernels if entry.schedule is None}
        untuned = [(k, p) for k, p in zip(kernels, picks, strict=True) if p.status != "tuned"]
        untuned = [(kernel, pick) for kernel, pick in untuned if kernel.key not in left_alone]
        if 2 * sum(kernel.flops for kernel, _ in untuned) > sum(kernel.flops for kernel in kernels):
            reason = max(untuned, key=lambda pair: pair[0].flops)[1].reason
            raise self._lookup.refusal(f"{reason} (it has a plan for {show_shapes(self._plans[0].shapes)})")

    def _pick(self, kernel: Kernel, pattern: KernelPattern, planned: _Planned, records: Sequence[Record]) -> Pick:
        """What today's code generator has measured comes before what an older one has.

        Where a plan was timed with a kernel's default, no schedule of another size may take its place.
        """
        found = [r for r in _matching(kernel, pattern, records) if not planned or r.key in (kernel.key, planned[0].key)]
        usable = [record for record in found if serves(record.setting, self._setting)]
        record = max(usable, key=lambda record: record.setting.codegen, default=None)
        is_outdated = self._lookup.has_stale_plans and record is not None and record.setting == self._setting
        if planned and planned[0].schedule and not is_outdated:
            reason = f"confirmed in the model at {show_shapes(planned[1].shapes)}"
            return self._stored(kernel, planned[0].schedule, reason, self._lookup.has_stale_plans)
        if record is not None:
            return self._from_record(kernel, pattern, record)
        reason = why_missing([record.setting for record in found], self._setting)
        return (None if planned else self._borrowed(kernel, pattern, records, reason)) or self._default(kernel, reason)

    def _from_record(self, kernel: Kernel, pattern: KernelPattern, record: Record) -> Pick:
        if record.verdict == "rejected":
            return self._default(kernel, "its best schedule was no faster inside a model")
        if record.verdict != "confirmed" and record.relative > SURE_GAIN:
            return self._default(kernel, "its tuning was cut short before a model confirmed it")
        size = "" if record.pattern.extents == pattern.extents else " at the nearest size"
        reason = f"the kernel's best record{size}, {'confirmed' if record.verdict == 'confirmed' else 'unconfirmed'}"
        return self._stored(kernel, record.schedule, reason, record.setting != self._setting)

    def _borrowed(self, kernel: Kernel, pattern: KernelPattern, records: Sequence[Record], why: str) -> Pick | None:
        """From a near size, or else from the nearest thread count."""
        own = self._setting
        alike = [each for each in records if dataclasses.replace(each.setting, threads=own.threads) == own]
        nearest = min((each.setting.threads for each in alike), key=lambda n: distance([n], [own.threads]), default=0)
        record = lender(pattern, (each for each in alike if each.setting.threads == nearest))
        if record is None:
            return None
        lent = stored_schedule(record.schedule, kernel, self._target)
        refitted = lent and borrow(lent, record.relative, kernel, self._target, own.threads)
        schedule = refitted and stored_schedule(refitted.to_json(), kernel, self._target)
        source = "a kernel of a near size" if record.setting == own else show_count(record.setting.threads, "thread")
        return Pick(schedule, "borrowed", f"{why}; refitted from {source}") if schedule else None

    def _stored(self, kernel: Kernel, text: str, reason: str, is_stale: bool) -> Pick:
        schedule = stored_schedule(text, kernel, self._target)
        if schedule is None:
            self._lookup.is_sound = False
            return self._default(kernel, "tuned only with an older code generator" if is_stale else "damaged record")
        if schedule == cached_default_schedule(kernel, self._target, self._setting.threads):
            reason = "the default runs, since tuning found nothing faster in the model"
        return Pick(schedule, "tuned", f"{reason}, {STALE}" if is_stale else reason)

    def _default(self, kernel: Kernel, reason: str) -> Pick:
        return Pick(cached_default_schedule(kernel, self._target, self._setting.threads), "default", reason)


def _planned(kernel: Kernel, pattern: KernelPattern, plans: Sequence[Plan]) -> _Planned:
    entries = ((entry, plan) for plan in plans for entry in _matching(kernel, pattern, plan.kernels))
    return next(entries, None)


def _matching(kernel: Kernel, pattern: KernelPattern, entries: Iterable[Entry]) -> list[Entry]:
    """The kernel's own entries, then those of its twins, the nearest in size first."""
    found = [entry for entry in entries if entry.key == kernel.key or are_twins(entry.pattern, pattern)]
    return sorted(found, key=lambda entry: (entry.key != kernel.key, distance(entry.pattern.extents, pattern.extents)))
