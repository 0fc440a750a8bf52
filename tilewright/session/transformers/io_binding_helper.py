"""From the type of a `NodeArg` to that of a buffer."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return np.dtype(_element(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        """Whoever asks has imported PyTorch."""
        return getattr(sys.modules["torch"], _element(ort_type))


def _element(ort_type: str) -> str:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(name, name)
