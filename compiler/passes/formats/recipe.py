"""A layer's format with all that calibration found for it, and the text that a plan keeps of that."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from tilewright.compiler.ir.dtype import Array

SITE_PREFIX = "format of "


class Format(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    INT16 = "int16 by rows"
    INT8_ROTATED = "int8 by rotated rows"
    INT8_ROWS = "int8 by rows"
    INT8_RANGE = "int8 by range"
    INT8_STORED = "int8 by range, for all readers"
    INT8_SCORES = "int8 scores, int16 values"
    WEIGHTS_8 = "8-bit weights"
    WEIGHTS_4 = "4-bit weights"


@dataclass(frozen=True, eq=False)
class Recipe:
    """Channel `c` of the data is quantized as `x * scales[c] + offsets[c]`, and the weights take the inverse.

    `means` correct the bias for the weights' rounding. `reach` is the largest magnitude in the model's inputs that the
    ranges hold for.
    """

    format: Format
    scales: Array = field(default_factory=lambda: np.ones(1, np.float32))
    offsets: Array = field(default_factory=lambda: np.zeros(1, np.float32))
    means: Array = field(default_factory=lambda: np.zeros(1, np.float32))
    reach: float = 1.0

    def __str__(self) -> str:
        vectors = (base64.b64encode(_upper_halves(each)).decode() for each in (self.scales, self.offsets, self.means))
        return ":".join([self.format, repr(self.reach), *vectors])

    @staticmethod
    def parse(text: str) -> Recipe:
        """Raises `ValueError` if it is damaged."""
        name, reach, scales, offsets, means = text.split(":")
        recipe = Recipe(Format(name), _vector(scales), _vector(offsets), _vector(means), float(reach))
        if not (recipe.scales > 0).all() or not 0 < recipe.reach < np.inf:
            raise ValueError("a scale is not positive")
        return recipe

    def fits(self, channels: int) -> bool:
        return all(len(vector) in (1, channels) for vector in (self.scales, self.offsets, self.means))


def formats_in(choices: Mapping[str, str]) -> dict[str, str]:
    """The recipes' texts among a plan's choices, by layer."""
    return {name: text for name, text in choices.items() if name.startswith(SITE_PREFIX)}


def format_in(text: str) -> str:
    """The name alone."""
    return text.partition(":")[0]


def coarse(values: Array) -> Array:
    """As a recipe's text keeps them: with 8 significant bits, rounded towards zero."""
    return _vector(base64.b64encode(_upper_halves(values)).decode())


def _upper_halves(values: Array) -> bytes:
    return np.asarray(np.asarray(values, "<f4").view("<u4") >> 16, "<u2").tobytes()


def _vector(text: str) -> Array:
    halves = np.frombuffer(base64.b64decode(text, validate=True), "<u2")
    values = (halves.astype(np.uint32) << 16).view(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("a number is not finite")
    return values
