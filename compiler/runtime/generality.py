"""General variants serve every size from 1 up. Specialized ones fix the sizes that are 0 or 1, and can be tuned."""

from __future__ import annotations

from tilewright.compiler.advice import Advice
from tilewright.compiler.runtime.variant import Sizes, Variant


class GeneralVariant(Variant):
    """Every free size arrives at run time, even one that was 1 when it was traced."""


def is_made_for(variant: Variant, sizes: Sizes, advice: Advice) -> bool:
    """Whether no faster one is to be had for a call that it accepts."""
    if variant.advice is not advice:
        return False
    if not isinstance(variant, GeneralVariant):
        return True
    was_planned_small = any(hint < 2 for hint in variant.hints[: len(sizes)])
    return not (advice.is_tuned or was_planned_small or 1 in sizes)


def is_worth_replacing(variant: Variant, sizes: Sizes, advice: Advice) -> bool:
    """Whether a compile in the background would pay, for calls that it stands in for."""
    gains_little = not advice.is_tuned and variant.legs[-1].linked.image.suits_all_sizes
    return not (gains_little or is_made_for(variant, sizes, advice))
