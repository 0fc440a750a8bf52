"""How much of a model's time the log covers. It is what `compile` really picks, weighed by a profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright import api
from tilewright.base.errors import InputError
from tilewright.base.options import Precision
from tilewright.compiler.arguments import check_by_input_name
from tilewright.compiler.frontend.load import load
from tilewright.db.location import Location
from tilewright.inspect import profiling
from tilewright.interop.sources import Source, resolve
from tilewright.records.lookup import STALE
from tilewright.records.setting import target_row
from tilewright.tuner.sizes import sample_inputs, sizes_to_tune


@dataclass(frozen=True)
class KernelCoverage:
    """`status` is "tuned", "borrowed" or "default". `seconds` is per run of the model, over all launches."""

    kernel: str
    description: str
    launches: int
    seconds: float
    share: float
    status: str
    reason: str


@dataclass(frozen=True)
class Coverage:
    """Shares of the model's time: `tuned`, `borrowed`, and all the rest, `missing`, by its reason.

    `stale` is the part of `tuned` whose records are from an older code generator, and have not been measured since.
    """

    model: str
    target: str
    threads: int
    seconds: float
    tuned: float
    stale: float
    borrowed: float
    missing: dict[str, float]
    kernels: tuple[KernelCoverage, ...]


def coverage(
    given: Source,
    location: Location,
    shapes: Mapping[str, Any],
    inputs: Any,
    threads: int | None,
    target: str | None,
    precision: Precision,
) -> Coverage:
    source, inputs = resolve(given, inputs, shapes)
    check_by_input_name(shapes=shapes, inputs=inputs)
    loaded, inputs = load(source), inputs or {}
    size, *others = sizes_to_tune(loaded, shapes, inputs, purpose="coverage")
    if others:
        raise InputError("coverage takes one shape for each input. Only tune takes several.")
    values = sample_inputs(loaded, size, inputs, integer=1)
    db = location.address if location.named else None  # A default log that does not exist yet covers nothing.
    model = api.compile(source, db=db, inputs=values, threads=threads, target=target, precision=precision)
    kernels = tuple(map(_kernel, profiling.profile(model, values)))
    missing: defaultdict[str, float] = defaultdict(float)
    for kernel in kernels:
        if kernel.status == "default":
            missing[kernel.reason] += kernel.share
    tuned, borrowed = (sum(k.share for k in kernels if k.status == status) for status in ("tuned", "borrowed"))
    stale = sum(k.share for k in kernels if k.status == "tuned" and k.reason.endswith(STALE))
    setting, seconds = (
        (target_row(model.target, precision).key, model.threads),
        sum(kernel.seconds for kernel in kernels),
    )
    return Coverage(loaded.name, *setting, seconds, tuned, stale, borrowed, dict(missing), kernels)


def _kernel(cost: profiling.Cost) -> KernelCoverage:
    entry = cost.entry
    identity = entry.kernel.key, entry.description, len(entry.launches)
    return KernelCoverage(*identity, cost.seconds, cost.share, entry.pick.status, entry.pick.reason)
