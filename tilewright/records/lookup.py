"""Finding a model's plans and records in the log. A warm start only checks that those it was built on still hold."""

from __future__ import annotations

import functools
import json
import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import xxhash

from tilewright.base.errors import InputError, TilewrightError
from tilewright.base.text import show_count
from tilewright.compiler.advice import Advice, Advisor, Pick
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.runtime.cache import Shelf
from tilewright.compiler.target import Target
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location, Where, service_url
from tilewright.db.rows import Accuracy, KernelPattern, Plan, Record, Setting
from tilewright.records.nearness import are_twins, distance, is_near
from tilewright.records.setting import setting_of

if TYPE_CHECKING:
    from tilewright.compiler.ir.kernel import Kernel
    from tilewright.db.log import Log

T = TypeVar("T")

STALE = "not re-measured since an older code generator"

_COPIES = Shelf("records", share=0, sharded=False)  # Never trimmed: an outage may need any of them.


class NotTunedError(TilewrightError):
    """Records are required, and the log has none."""


class UnreadableLogWarning(UserWarning):
    """The default log cannot be read, so the model runs without records."""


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
    lookup = Lookup(location, target, setting_of(target, threads, numerics.precision), required=records == "require")
    plans, why_exact = lookup.read_plans(model, numerics.max_error)

    def advise(ranked: Sequence[Plan]) -> Advice:
        choices, shapes = (ranked[0].choices, ranked[0].shapes) if ranked else ({}, None)
        identity = functools.partial(lookup.identity, ranked)
        remarks = _remarks(ranked[0].accuracy if ranked else None, why_exact)
        return Advice(functools.partial(lookup.pick, ranked), choices, shapes, identity, lookup.still_holds, remarks)

    advice = [advise(_by_distance(plans, plan.shapes)) for plan in plans] or [advise([])]

    def nearest(shapes: Mapping[str, tuple[int, ...]]) -> Advice:
        return advice[plans.index(_by_distance(plans, shapes)[0]) if plans else 0]

    return nearest


def _remarks(accuracy: Accuracy | None, why_exact: str) -> tuple[str, ...]:
    if accuracy is None:
        return (f"The model runs in float32: {why_exact}.",) if why_exact else ()
    from tilewright.records.bounds import show_accuracy  # noqa: PLC0415 - a start without a bound does without

    return show_accuracy(accuracy)


class RecordNeed(NamedTuple):
    """A kernel for which no plan settles the schedule. One that a plan has timed with its default may not borrow."""

    key: str
    pattern: KernelPattern
    may_borrow: bool

    def concerns(self, record: Record) -> bool:
        is_own = record.key == self.key or are_twins(record.pattern, self.pattern)
        return is_own or (self.may_borrow and is_near(record.pattern, self.pattern))

    def evidence(self, records: Sequence[Record]) -> str:
        """Enough to ask the log again, and to tell whether it still has these very records."""
        pattern, found = self.pattern, xxhash.xxh3_128_hexdigest(ascii(records).encode())
        return json.dumps([self.key, pattern.digest, pattern.extents, pattern.free, self.may_borrow, found])

    @staticmethod
    def of(evidence: str) -> RecordNeed:
        key, digest, extents, free, may_borrow, _ = json.loads(evidence)
        return RecordNeed(key, KernelPattern(digest, tuple(extents), tuple(free)), may_borrow)


class Lookup:
    """One model's view of a log. After a fault it is not `sound`, and what it has advised is not cached."""

    def __init__(self, location: Location | None, target: Target, setting: Setting, required: bool) -> None:
        self.location, self.target, self.setting, self.required = location, target, setting, required
        self.why_no_log = "records are ignored"
        self.has_stale_plans = False
        self.is_sound = True

    def read_plans(self, model: OnnxModel, bound: float | None) -> tuple[list[Plan], str]:
        """Those that the bound admits. If it admits no lossy one, also the reason."""
        every, settings = self._plans_and_settings(model)
        plans, why_exact = [plan for plan in every if plan.accuracy is None], ""
        if bound and self.location is not None:
            from tilewright.records import bounds  # noqa: PLC0415 - a start without a bound does without

            plans = bounds.admitted(every, model.weights_digest, bound)
            if not any(plan.accuracy for plan in plans):
                why_exact = bounds.why_exact(every, model.weights_digest, bound)
                _log_once(f"{model.name!r} runs in float32 in spite of max_error={bound}: {why_exact}")
        self.has_stale_plans = bool(plans) and self.setting not in settings
        if self.required and not plans:
            raise self.refusal(
                (why_exact or "tuned only under an error bound") if every else why_missing(settings, self.setting)
            )
        if settings and not every:
            _log_once(f"{model.name!r} runs without its tuned plan: it is {why_missing(settings, self.setting)}")
        return plans, why_exact

    def _plans_and_settings(self, model: OnnxModel) -> tuple[list[Plan], list[Setting]]:
        """The plans are those of the newest code generator that serves."""

        def ask(log: Log) -> tuple[list[Plan], list[Setting]]:
            settings = log.planned_settings(model.structure)
            serving = (own for own in settings if serves(own, self.setting))
            newest = max(serving, key=lambda own: own.codegen, default=None)
            return log.plans(model.structure, newest) if newest else [], settings

        try:
            return self._read(ask) or ([], [])
        except LogError as error:
            if self.required or self.location is None or self.location.named:
                raise
            warnings.warn(f"{error.message.rstrip('.')}. The model runs untuned.", UnreadableLogWarning, stacklevel=1)
            self.location, self.why_no_log = None, "the log cannot be read"
            return [], []

    def records_for(self, needs: Collection[RecordNeed]) -> dict[RecordNeed, list[Record]]:
        by_digest: dict[str, list[Record]] = {need.pattern.digest: [] for need in needs}
        try:
            found = self._read(lambda log: log.records(by_digest)) if needs else None
            for record in found or ():
                by_digest[record.pattern.digest].append(record)
        except LogError:  # A variant may be compiled long after the model, and must not fail if the log has gone.
            self.is_sound = False
        return {need: list(filter(need.concerns, by_digest[need.pattern.digest])) for need in needs}

    def pick(self, plans: Sequence[Plan], kernels: Sequence[Kernel]) -> list[Pick]:
        from tilewright.records.picking import RecordPicker  # noqa: PLC0415 - only a cold compile picks

        return RecordPicker(self, plans).pick(kernels)

    def identity(self, plans: Sequence[Plan]) -> str | None:
        source = self.why_no_log if self.location is None else (self.required, self.has_stale_plans, plans)
        return repr(source) if self.is_sound else None

    def still_holds(self, evidence: Sequence[str]) -> bool:
        needs = [RecordNeed.of(each) for each in evidence]
        return {need.evidence(records) for need, records in self.records_for(needs).items()} == set(evidence)

    def refusal(self, reason: str) -> NotTunedError:
        where = f"{self.target.name} with {show_count(self.setting.threads, 'thread')}"
        message = f"records are required, but {self.location} has none for this model on {where}: {reason}"
        return NotTunedError(message, "tune the model on this CPU, with the same shapes and threads")

    def _read(self, question: Callable[[Log], T]) -> T | None:
        """None if records are ignored, or the default log does not exist yet."""
        if self.location is None:
            return None
        try:
            self.location.check_exists()
            from tilewright.db.log import open_log  # noqa: PLC0415 - a start without a log does without SQLite

            with open_log(self.location) as log:
                return question(log)
        except MissingLogError:
            if self.location.named:
                raise
            return None


@functools.cache
def _log_once(message: str) -> None:
    logging.getLogger("tilewright").warning(message)


def serves(found: Setting, wanted: Setting) -> bool:
    return (found.target, found.threads) == (wanted.target, wanted.threads) and found.codegen <= wanted.codegen


def _by_distance(plans: Iterable[Plan], shapes: Mapping[str, tuple[int, ...]]) -> list[Plan]:
    return sorted(plans, key=lambda plan: sum(distance(s, shapes.get(name, s)) for name, s in plan.shapes.items()))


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
