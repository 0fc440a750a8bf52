"""What commands say about a lower precision."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tilewright.api import Model
from tilewright.base.text import printable
from tilewright.cli.output import tell


def tell_precision_error(model: Model, inputs: Mapping[str, Any]) -> dict[str, object]:
    """Measure it and say it, unless the model is in float32. Returns the fields that it adds to a result in JSON."""
    if model.numerics.precision == "f32":
        return {}
    errors = model.precision_error(inputs)
    for name, error in errors.items():
        change = f"by up to {error:.1e} of its largest magnitude" if error < math.inf else "in shape, or without bound"
        tell(printable(f"Beside f32, {model.numerics.precision} changes {name} {change}."))
    return {"precision_error": errors}
