"""The one rule for when a rewrite may give other bits than the model's own arithmetic.

A rewrite may round differently only where nothing can make more of that than a rounding error. So it must leave exact
what the model computes exactly, or else its value must reach no threshold. With `max_error=0` none may at all. Every
rule and every option of a choice states its `Fidelity`, and `rewriting.Context` holds it to this.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from tilewright.compiler.numerics import Numerics


class Fidelity(IntEnum):
    EXACT = 0  # The same operations on the same numbers, but for the order within a sum.
    KEEPS_EXACT = 1  # It changes only what the model rounds anyway: elementary functions, and sums of scaled levels.
    ROUNDED = 2  # Equal in real numbers, and not in floats.
    LOSSY = 3  # In a narrower format. Only the user's `precision`, or a plan with a measured error, asks for one.


def is_allowed(fidelity: Fidelity, numerics: Numerics, reaches_threshold: Callable[[], bool]) -> bool:
    if fidelity is Fidelity.EXACT:
        return True
    if numerics.is_plain:
        return False
    return fidelity is not Fidelity.ROUNDED or not reaches_threshold()
