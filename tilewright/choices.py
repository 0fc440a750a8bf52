"""The values that options take. It imports nothing of ours, so that a command can declare them without the compiler."""

from typing import Literal

Records = Literal["prefer", "require", "ignore"]
Precision = Literal["f32", "bf16"]
Strategy = Literal["model", "optuna", "random"]

LARGEST_SEED = 2**32 - 1  # What Optuna's samplers take.
