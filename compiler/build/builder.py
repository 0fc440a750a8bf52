"""The compiler, as a model sees it. It is imported only when the cache has no variant to offer."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress

from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.advice import Advice, Pick
from tilewright.compiler.build.regions import CompiledRegion, RegionCompiler
from tilewright.compiler.build.specialize import Specializer
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.signature import Form, Free
from tilewright.compiler.runtime.store import Resources, VariantCache
from tilewright.compiler.runtime.variant import Leg, Sizes, Variant
from tilewright.compiler.schedule.schedule import Schedule


class VariantBuilder:
    """Use it while compiling is locked."""

    def __init__(self, model: OnnxModel, resources: Resources) -> None:
        self._model, self._regions = model, RegionCompiler(resources)

    def specializer(self, form: Form, sizes: Sizes, advice: Advice, general: bool = False) -> Specializer:
        return Specializer(self._model, self._regions, form, sizes, advice, general)

    def tuned_sizes(self, form: Form, sizes: Sizes, advice: Advice) -> Sizes:
        """Those that the advice was tuned at, but where either is 0 or 1."""
        tuned: list[int] = []
        for port, patterns in zip(self._model.inputs, form.patterns, strict=True):
            for pattern in patterns or ():
                shape = (advice.shapes or {}).get(port.name, ())
                shape = shape if len(shape) == len(pattern) else (0,) * len(pattern)
                tuned += [extent for extent, part in zip(shape, pattern, strict=True) if isinstance(part, Free)]
        return tuple(hint if min(hint, size) >= 2 else size for hint, size in zip(tuned, sizes, strict=True))

    def without_data(self, form: Form, sizes: Sizes, advice: Advice) -> Variant | None:
        """None if the model refuses these sizes, or its shapes depend on data."""
        with suppress(TilewrightError):
            return self.specializer(form, sizes, advice).specialize(_no_data, {})
        return None

    def store(self, variant: Variant, cache: VariantCache) -> None:
        picks = {key: pick for region in variant.regions for key, pick in region.executable.picks.items()}
        plain = {key: (pick.schedule.to_json(), pick.status, pick.reason) for key, pick in picks.items()}
        evidence = [pick.evidence for pick in picks.values() if pick.evidence]
        with suppress(RecursionError):  # Its sizes nest too deeply to be written down.
            cache.keep(variant, evidence, json.dumps(plain).encode())

    def retrace(self, form: Form, advice: Advice, hints: Sizes, picks: bytes, general: bool) -> list[CompiledRegion]:
        """The graphs and programs behind a stored variant, under the picks that it was built with."""
        known = {key: Pick(Schedule.from_json(text), *rest) for key, (text, *rest) in json.loads(picks).items()}
        regions = self.specializer(form, hints[: len(form.free)], advice, general).replay(hints).regions
        for region in regions:
            region.built_with.update(known)
        return regions


def _no_data(_: Leg) -> Sequence[Array]:
    raise InputError("there is no data of these sizes")
