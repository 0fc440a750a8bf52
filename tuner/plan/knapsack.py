"""The fastest formats within an error, given each layer's options. Squared errors add, roughly, and so do times."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    """What a layer's recipe saves of its time in float32, and what it adds to the squared error."""

    recipe: str
    saving: float
    squared_error: float


Mixture = dict[str, Option]  # By layer. The others are in float32.

_FLOAT = Option("", 0, 0)


def fastest_within(options: Mapping[str, Sequence[Option]], error: float) -> Mixture:
    """Takes, again and again, the step that saves most for its error and still fits."""
    chosen = dict.fromkeys(options, _FLOAT)
    room = error**2

    def worth(step: tuple[str, Option]) -> float:
        layer, option = step
        cost = option.squared_error - chosen[layer].squared_error
        return (option.saving - chosen[layer].saving) / cost if cost > 0 else math.inf

    while steps := [
        (layer, option)
        for layer, own in options.items()
        for option in own
        if option.saving > chosen[layer].saving and option.squared_error - chosen[layer].squared_error <= room
    ]:
        layer, option = max(steps, key=worth)
        room -= option.squared_error - chosen[layer].squared_error
        chosen[layer] = option
    return {layer: option for layer, option in chosen.items() if option is not _FLOAT}


def expected_error(chosen: Mapping[str, Option]) -> float:
    return math.sqrt(sum(option.squared_error for option in chosen.values()))
