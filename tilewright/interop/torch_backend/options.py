"""What `torch.compile(..., options={...})` may say, and the calls of `tune` and `compile` that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch._inductor import config as inductor_config

from tilewright import api
from tilewright.base.errors import InputError
from tilewright.base.options import Precision, Records
from tilewright.compiler.arguments import budget_seconds, thread_count
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.numerics import Numerics
from tilewright.db.location import Where
from tilewright.tuner.events import Progress


@dataclass(frozen=True)
class Options:
    db: Where = None
    budget: str | float | None = None
    threads: int | None = None
    target: str | None = None
    precision: Precision = "f32"
    max_error: float | None = None
    freeze: bool = False
    records: Records = "prefer"
    progress: Progress | None = None

    @staticmethod
    def of(options: Mapping[str, Any] | None, mode: str | None) -> Options:
        if mode is not None:
            raise InputError(f"the mode {mode!r} is Inductor's, and Tilewright has none", 'options={"budget": "2m"}')
        known = [field.name for field in fields(Options)]
        for name in (options or {}).keys() - known:
            raise InputError(f"the back end has no option named {name!r}", f"one of: {', '.join(known)}")
        defaults = {"threads": min(torch.get_num_threads(), thread_count(None)), "freeze": inductor_config.freezing}
        given = Options(**{**defaults, **(options or {})})
        if given.freeze not in (True, False):
            raise InputError(f"`freeze` must be True or False, not {given.freeze!r}")
        Numerics(given.precision, given.max_error)
        if given.budget is not None:
            budget_seconds(given.budget)
            if given.max_error and not given.freeze:
                raise InputError("a lossy plan holds for one set of weights, and these are live", '"freeze": True')
            if given.records == "ignore":
                raise InputError("records='ignore' would leave unused what the budget is spent on", "leave one out")
        return given

    @property
    def needs_samples(self) -> bool:
        return self.budget is not None and bool(self.max_error)

    def tune(self, model: ModelSource, **data: Any) -> None:
        """`data` are the `inputs` or the `samples`."""
        if self.budget is not None:
            api.tune(model, budget=self.budget, progress=self.progress, **data, **self._setting())

    def compile(self, model: ModelSource) -> api.Model:
        return api.compile(model, records=self.records, **self._setting())

    def _setting(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("db", "threads", "target", "precision", "max_error")}
