"""The target of an export, which need not be this CPU, and the records that serve it."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.options import Precision
from tilewright.base.system import HOSTS
from tilewright.base.text import show_count
from tilewright.compiler.advice import Advice, Advisor, Pick, Picker
from tilewright.compiler.arguments import target_named
from tilewright.compiler.build.picks import cached_default_schedule
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.passes.formats.words import Dot
from tilewright.compiler.presets import read_preset, typical_target
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.target import Target
from tilewright.db.errors import LogError
from tilewright.db.location import Location, Where
from tilewright.db.log import open_log
from tilewright.db.rows import Setting
from tilewright.records.lookup import NotTunedError, advisor, log_for, serves, why_missing
from tilewright.records.setting import read_target, setting_of, target_row

TargetSource = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Deployment:
    target: Target
    advisor: Advisor
    provenance: str  # Whose records the advisor gives, as a sentence for the user.


def deployment(
    model: OnnxModel, *, target: TargetSource, numerics: Numerics, threads: int, db: Where, records: str
) -> Deployment:
    """This CPU takes its own records, as in `compile`. A preset takes those of the log's CPU that is most like it."""
    preset = _preset(target)
    wanted = preset or target_named(target)
    location = log_for(model, db) if records in ("prefer", "require") else None
    cpus, planned = _survey(location, model, numerics.precision) if location else ([], [])

    def setting_on(cpu: Target) -> Setting:
        return setting_of(cpu, threads, numerics.precision)

    def has_plan(cpu: Target) -> bool:
        return any(serves(setting, setting_on(cpu)) for setting in planned)

    def rank(cpu: Target) -> tuple[bool, bool, tuple[float, ...]]:
        """A plan for other threads does not serve, but it explains more than none."""
        return (
            not has_plan(cpu),
            all(setting.target != setting_on(cpu).target for setting in planned),
            _unlikeness(cpu, wanted),
        )

    kin = [cpu for cpu in cpus if preset and cpu.name == wanted.name]
    lender = min(kin, key=rank, default=wanted)
    if has_plan(lender):
        # The passes size some kernels by the caches, and the plan has schedules for those very kernels.
        wanted = dataclasses.replace(wanted, l1_bytes=lender.l1_bytes, l2_bytes=lender.l2_bytes)
        provenance = f"Records from {lender}, tuned with {show_count(threads, 'thread')}."
    elif records == "ignore":
        provenance = "Default schedules: records are ignored."
    else:
        provenance = f"Default schedules: {why_missing(planned, setting_on(lender))}."
        if lender in cpus and all(setting.target != setting_on(lender).target for setting in planned):
            provenance += f" Kernels that other models share may take records from {lender}."
    if numerics.max_error and Dot.of(lender, 8) != Dot.of(wanted, 8):
        numerics = Numerics()
        provenance += " Its lossy plans do not serve: the target multiplies bytes otherwise, so the error would differ."
    try:
        advice = advisor(model, db=location, target=lender, threads=threads, numerics=numerics, records=records)
    except NotTunedError as error:
        remedy = f"tune the model on a CPU with {wanted.name}, with the same shapes and threads"
        if wanted.architecture not in HOSTS:
            remedy = f"default schedules, since Tilewright cannot tune on {wanted.architecture}: do not require records"
        raise NotTunedError(error.message, remedy) from None
    return Deployment(wanted, advice if lender == wanted else _with_own_defaults(advice, wanted, threads), provenance)


def _preset(target: TargetSource) -> Target | None:
    """None for this CPU under one of its instruction sets, and for what is no target at all."""
    if isinstance(target, os.PathLike) or (isinstance(target, str) and target.lower().endswith(".toml")):
        return read_preset(target)
    if not isinstance(target, str) or target in ("native", *(cpu.name for cpu in runnable_targets())):
        return None
    return typical_target(target)


def _survey(location: Location, model: OnnxModel, precision: Precision) -> tuple[list[Target], list[Setting]]:
    """The log's CPUs, and the settings in which the model has a plan."""
    try:
        with open_log(location) as log:
            rows, planned = log.targets(), log.planned_settings(model.structure)
    except LogError:
        if location.named:  # Of the default log, the advisor tells.
            raise
        return [], []
    described = [found[0] for row in rows if (found := read_target(row.description))]
    keys = {row.key for row in rows}
    return [cpu for cpu in dict.fromkeys(described) if target_row(cpu, precision).key in keys], planned


def _unlikeness(cpu: Target, preset: Target) -> tuple[float, ...]:
    """Features come first, since they decide what kernels a quantized model has."""
    sizes = (cpu.l2_bytes, preset.l2_bytes), (cpu.l1_bytes, preset.l1_bytes)
    return len(cpu.features ^ preset.features), *(max(pair) / min(pair) for pair in sizes)


def _with_own_defaults(lent: Advisor, target: Target, threads: int) -> Advisor:
    """Where the lender has no record, the default is the one for the target's caches."""

    def pick(picker: Picker, kernels: Sequence[Kernel]) -> list[Pick]:
        return [
            Pick(cached_default_schedule(kernel, target, threads), "default", theirs.reason)
            if theirs.status == "default"
            else theirs
            for kernel, theirs in zip(kernels, picker(kernels), strict=True)
        ]

    @functools.cache
    def adapted(advice: Advice) -> Advice:
        return dataclasses.replace(advice, picker=functools.partial(pick, advice.picker))

    return lambda shapes: adapted(lent(shapes))
