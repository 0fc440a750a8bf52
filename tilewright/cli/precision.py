"""What commands say about a lower precision."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.api import Model
from tilewright.cli.output import tell
from tilewright.precision import precision_error
from tilewright.text import printable


def tell_precision_error(model: Model, inputs: Mapping[str, Any]) -> dict[str, object]:
    """Measure it and say it, unless the model is in float32. Returns the fields that it adds to a result in JSON."""
    if model.target.precision == "f32":
        return {}
    errors = precision_error(model, inputs)
    for name, error in errors.items():
        tell(printable(f"{model.target.precision} changes {name} by up to {error:.1e} of its largest magnitude in f32"))
    return {"precision_error": errors}
