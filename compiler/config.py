"""What a model is compiled for."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.target import Target


@dataclass(frozen=True)
class Config:
    target: Target
    threads: int = 1
    numerics: Numerics = FLOAT_ROUNDING
