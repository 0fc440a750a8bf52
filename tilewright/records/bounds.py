"""Which of a model's plans an error bound admits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.base.paired import ratio
from tilewright.base.text import show_seconds
from tilewright.db.front import show_error
from tilewright.db.rows import Accuracy, Plan


def within(plans: Sequence[Plan], weights: str, bound: float) -> list[Plan]:
    """The lossy ones of plans that come newest first. Two metrics do not compare, so the newest plan's counts alone."""
    own = [(plan, plan.accuracy) for plan in plans if plan.accuracy and plan.accuracy.weights == weights]
    return [plan for plan, accuracy in own if accuracy.metric == own[0][1].metric and accuracy.error <= bound]


def admitted(plans: Sequence[Plan], weights: str, bound: float) -> list[Plan]:
    """The fastest plan for each size. A size with only a float32 plan gives way to those tuned under a bound."""
    lossy = within(plans, weights, bound)
    fastest: list[Plan] = []
    for plan in lossy:
        if not any(_is_same_size(plan, other) for other in fastest):
            rivals = (other for other in (*exact(plans), *lossy) if _is_same_size(plan, other))
            fastest.append(min(rivals, key=relative_time))
    return [plan for plan in fastest if plan.accuracy is None or relative_time(plan) < 1] or exact(plans)


def exact(plans: Sequence[Plan]) -> list[Plan]:
    return [plan for plan in plans if plan.accuracy is None]


def relative_time(plan: Plan) -> float:
    """Over the untuned model's."""
    is_sound = len(plan.after) == len(plan.before) and min(plan.before, default=0) > 0
    return ratio(plan.after, plan.before) if is_sound else math.inf


def why_exact(plans: Sequence[Plan], weights: str, bound: float) -> str:
    """Why a bound admits no lossy plan."""
    found = [plan.accuracy for plan in plans if plan.accuracy]
    errors = [accuracy.error for accuracy in found if accuracy.weights == weights]
    if not errors:
        return "its lossy plans are for other weights" if found else "the log has no lossy plan for it"
    if min(errors) > bound:
        return f"its most exact lossy plan errs by {show_error(min(errors))}"
    return "no lossy plan within the bound is faster"


def show_accuracy(accuracy: Accuracy) -> tuple[str, ...]:
    measure = f" by the metric {accuracy.metric}" if accuracy.metric else ""
    lines = [f"The plan is lossy: its error{measure} measured {show_error(accuracy.error)}."]
    width = max((len(layer.format) for layer in accuracy.layers), default=0)
    lines.append(f"  {'format':{width}}  {'time':>9}  {'error':>5}  layer")
    lines += [
        f"  {layer.format:{width}}  {show_seconds(layer.seconds):>9}  {layer.share:5.0%}  {layer.name}"
        for layer in accuracy.layers
    ]
    return tuple(lines)


def _is_same_size(one: Plan, other: Plan) -> bool:
    return (one.shapes, one.symbolic) == (other.shapes, other.symbolic)
