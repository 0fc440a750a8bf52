"""The error that a lower precision introduces, measured against the same model in float32."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.compiler.model import CompiledModel
from tilewright.inspect.agreement import Criterion


def precision_error(model: CompiledModel, inputs: Mapping[str, Any]) -> dict[str, float]:
    """For each output, the largest difference over the largest magnitude in float32. The second compile is not kept."""
    actual = CompiledModel.run(model, inputs)  # Labels as numbers, as the other gives them.
    exact = CompiledModel(model.model, target=model.target, threads=model.threads)
    return {each.output: each.error for each in Criterion().judge(actual, exact.run(inputs))}
