"""The variants for all that a model may read from its data, for an export, which cannot compile when it finds out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from tilewright.base.errors import ModelError, TilewrightError
from tilewright.compiler.runtime.variant import Sizes, Variant

_MOST_DECIDING_READS = 4
_MOST_OUTCOMES = 96
_TELLING_VALUES = (0, 1, 2, 3, 64, 4096)  # Code that serves one of these mostly serves all around it.
_INFERRED = -1  # In a shape.


def are_too_many(first: Variant) -> bool:
    """Whether so many reads each need code of their own, as when empty, that their combinations cannot all be built."""
    deciding = {len(known) for _, known in _neighbours(first) if not _admits(first, known)}
    return len(deciding) > _MOST_DECIDING_READS


def outcomes(first: Variant, replay: Callable[[Sizes], Variant]) -> list[Variant]:
    """`first`, and those that differ from it after a read. `replay` traces one, or refuses its hints."""
    found, tried = [first], set[Sizes]()
    for variant in found:
        for hints, known in _neighbours(variant):
            if known not in tried and not any(_admits(each, known) for each in found):
                tried.add(known)
                with suppress(TilewrightError):
                    found.append(replay(hints))
                _require_few(found)
    return found


def shared_legs(one: Variant, other: Variant) -> int:
    """How many of their first regions give the very same results."""
    pairs = zip(one.legs[:-1], other.legs[:-1], strict=False)
    alike = [a.region is b.region and (a.needs, a.wiring.read) == (b.needs, b.wiring.read) for a, b in pairs]
    return [*alike, False].index(False)


def _neighbours(variant: Variant) -> Iterator[tuple[Sizes, Sizes]]:
    """Its hints with one value of a read changed, and those of them that are known right after that read."""
    for start, end in pairwise(len(leg.wiring.names) for leg in variant.legs):
        for position in range(start, end):
            for value in (*_TELLING_VALUES, *[_INFERRED] * (end - start > 1)):
                hints = (*variant.hints[:position], value, *variant.hints[position + 1 :])
                yield hints, hints[:end]


def _admits(variant: Variant, known: Sizes) -> bool:
    reached = [leg.wiring for leg in variant.legs if len(leg.wiring.names) <= len(known)]
    passes = all(wiring.admits(known[: len(wiring.names)]) for wiring in reached)
    return passes and len(reached[-1].names) == len(known)


def _require_few(variants: Sequence[Variant]) -> None:
    pins = Counter(name for name, value in {pin for each in variants for pin in _pins(each)} if value >= 2)
    if len(variants) > _MOST_OUTCOMES or max(pins.values(), default=0) > 1:
        raise ModelError(
            "the model cannot be exported: it needs other code for each value that it reads from a tensor, such as the "
            "steps of an unrolled loop, or axes",
            "run it with tilewright.compile",
        )


def _pins(variant: Variant) -> Iterator[tuple[str, int]]:
    """The values of reads that it is made for alone."""
    hints = dict(zip(variant.legs[-1].wiring.names, variant.hints, strict=True))
    slacks = {guard.slack for guard in variant.guards if not guard.nonzero}
    for guard in variant.guards:
        if len(guard.names) == 1 and not guard.nonzero and -guard.slack in slacks:
            yield from ((name, hints[name]) for name in guard.names if name not in variant.entrance.names)
