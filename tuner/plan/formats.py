"""The search for number formats: each layer's options are timed and probed, and mixtures are judged as a whole."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.base.paired import interval
from tilewright.compiler.passes.formats.recipe import SITE_PREFIX, Format, format_in
from tilewright.db.rows import Accuracy, LayerFormat, Shapes
from tilewright.tuner.budget import Budget
from tilewright.tuner.measure.format_bench import FormatBench, LayerOffer
from tilewright.tuner.plan.contests import Contests
from tilewright.tuner.plan.errors import MeasuredError, Metric, Outputs, is_continuous, measured_error, name_of
from tilewright.tuner.plan.knapsack import Option, expected_error, fastest_within
from tilewright.tuner.plan.lineup import Entrant, Lineup, Timing

# One build for each row, the most promising first. A layer takes the first format of the row that it has not had yet.
_ROUNDS = (
    ((Format.INT8_ROTATED, Format.INT8_STORED, Format.INT8_RANGE), Format.INT8_SCORES),
    ((Format.INT8_STORED, Format.INT8_RANGE), Format.INT8_ROWS),
    ((Format.INT16, Format.BFLOAT16), Format.INT16),
    ((Format.WEIGHTS_4, Format.INT8_ROWS, Format.INT8_RANGE), None),
    ((Format.WEIGHTS_8, Format.BFLOAT16, Format.INT8_RANGE), None),
)
OPTIONS_SHARE = 0.6  # Of this search's time. The rest is for whole mixtures.
PROBING_SHARE = 0.12  # Of it, for each round.
CONTEST_SECONDS = 0.5
LEAST_SAVING = 0.03  # Of a layer's time.
NEGLIGIBLE_SHARE = 0.1  # Of the bound.
MOST_ATTEMPTS = 4
MOST_POINTS = 8
NEXT_POINT = 0.55  # Of the error of the one before.
LEAST_ERROR = 1e-6  # Float32 itself is no more exact.
AIM = 0.93  # Of the bound. Samples differ, and the prediction is rough.


Mixture = dict[str, Option]


@dataclass(frozen=True)
class Goal:
    """The user's bound and metric, and the digests of the weights and the samples that an error is measured for."""

    bound: float
    metric: Metric | None
    weights: str
    samples: str

    def is_met_by(self, accuracy: Accuracy) -> bool:
        """Whether the search that found this has left nothing to do."""
        sought = accuracy.bound, accuracy.metric, accuracy.weights, accuracy.samples
        return accuracy.settled and sought == (self.bound, name_of(self.metric), self.weights, self.samples)


@dataclass(frozen=True)
class Point:
    """A mixture of formats at one size, timed in turns with the untuned float32 model."""

    accuracy: Accuracy
    untuned: Entrant
    entrant: Entrant

    @property
    def is_gain(self) -> bool:
        return interval(self.entrant.timing.runs, self.untuned.timing.runs)[1] < 1


class FormatSearch:
    """Layers are timed at the first of `sizes`, and whole mixtures at each.

    The search ends when `end` seconds have elapsed, but not before it has judged one mixture.
    """

    def __init__(
        self,
        contests: Contests,
        budget: Budget,
        sizes: Sequence[Shapes],
        goal: Goal,
        end: float,
        tell: Callable[[str], None],
    ) -> None:
        self._contests = contests
        self._budget = budget
        self._sizes = sizes
        self._goal = goal
        self._end = end
        self._tell = tell
        self._layers: dict[str, LayerOffer] = {}
        self._options: dict[str, list[Option]] = defaultdict(list)
        self._is_settled = True

    def points(self) -> Iterator[Point]:
        """Mixtures within the bound that are faster than float32, as they are found."""
        self._tell("calibrating")
        self._layers = self._contests.on_formats(FormatBench.survey)
        self._measure_options(self._end - self._budget.elapsed)
        if not self._options:
            return
        for chosen, error in self._mixtures():
            found = [self._point(chosen, error, shapes) for shapes in self._sizes]
            if not any(point.is_gain for point in found):
                return
            yield from found

    def _measure_options(self, seconds: float) -> None:
        end = self._budget.elapsed + OPTIONS_SHARE * seconds
        tried: set[tuple[str, Format]] = set()
        longest = 0.0
        for dense, attention in _ROUNDS:
            formats = {}
            for name, layer in self._layers.items():
                wanted = [attention] if layer.is_attention else dense
                if left := [each for each in wanted if each in layer.recipes and (name, each) not in tried]:
                    tried.add((name, left[0]))
                    formats[name] = layer.recipes[left[0]]
            start = self._budget.elapsed
            if formats and self._options and start + longest > end:
                self._is_settled = False
            elif formats:
                self._measure(formats, PROBING_SHARE * seconds)
                longest = max(longest, self._budget.elapsed - start)

    def _measure(self, formats: dict[str, str], seconds: float) -> None:
        """All layers are timed in one build, so neighbours share their conversions as they would in a plan."""
        self._tell(f"trying {', '.join(dict.fromkeys(map(format_in, formats.values())))}")
        before, after = (self._by_layer(each.timing) for each in self._timed(formats, self._sizes[0]))
        faster = {name: text for name, text in formats.items() if after[name] < (1 - LEAST_SAVING) * before[name]}
        if faster:
            errors = self._contests.on_formats(FormatBench.probe, faster, NEGLIGIBLE_SHARE * self._goal.bound, seconds)
            for name, text in faster.items():
                if math.isfinite(errors[name]):
                    self._options[name].append(Option(text, before[name] - after[name], errors[name]))

    def _timed(self, formats: Mapping[str, str], shapes: Shapes) -> list[Entrant]:
        untuned = Lineup.of(shapes, {}, {})
        entrants = self._contests.run([untuned, Lineup.of(shapes, formats, {})], CONTEST_SECONDS)
        self._contests.keep([untuned], shapes)
        return entrants

    def _by_layer(self, timing: Timing) -> dict[str, float]:
        """A launch counts for the first layer that it has a part in, or else for that of the next such launch."""
        seconds = dict.fromkeys(self._layers, 0.0)
        owners = list(self._layers)[-1:]
        for call, laps in reversed(list(zip(timing.calls, timing.laps, strict=True))):
            first = next((layer for layer in self._layers.values() if layer.nodes & call.nodes), None)
            if first is not None:
                owners = [name for name, layer in self._layers.items() if layer.nodes == first.nodes]
            for name in owners:
                seconds[name] += min(laps) / len(owners)
        return seconds

    def _mixtures(self) -> Iterator[tuple[Mixture, float]]:
        """With their errors. First those that aim at the bound, each corrected by the miss of the one before. Then
        ever more exact ones, for whoever asks for a smaller error later."""
        exact, bound = self._contests.on_formats(FormatBench.outputs, {}), self._goal.bound
        is_predictable = self._goal.metric is None and is_continuous(exact[0][0])
        aim, longest, kept = AIM * bound if is_predictable else math.inf, 0.0, 0
        seen: list[Mixture] = []
        is_aiming = True
        while kept < MOST_POINTS and (chosen := fastest_within(self._options, aim)):
            start, expected = self._budget.elapsed, expected_error(chosen)
            if kept and start + longest > self._end:
                return
            correction = 0.0
            if chosen not in seen:
                seen.append(chosen)
                choosing, judging = self._errors(chosen, exact)
                correction = min(max(AIM * bound / max(choosing.at_most, 1e-12), 0.5), 1.5)
                if choosing.at_most > bound or judging.mean > bound:
                    aim, is_aiming = expected * min(correction, 0.9), is_aiming and len(seen) < MOST_ATTEMPTS
                    if expected == 0:
                        return
                    continue
                kept += 1
                yield chosen, judging.mean
                longest = max(longest, self._budget.elapsed - start)
            is_aiming = is_aiming and is_predictable and correction > 1.05 and len(seen) < MOST_ATTEMPTS
            aim = expected * correction if is_aiming else NEXT_POINT * min(aim, expected)
            if aim < LEAST_ERROR:
                return

    def _errors(self, chosen: Mixture, exact: Sequence[Sequence[Outputs]]) -> list[MeasuredError]:
        """On the samples to choose by, and on those to judge by."""
        self._tell(f"judging {len(chosen)} of {len(self._layers)} layers in narrow formats")
        outputs = self._contests.on_formats(FormatBench.outputs, _recipes(chosen))
        return [measured_error(*pair, self._goal.metric) for pair in zip(outputs, exact, strict=True)]

    def _point(self, chosen: Mixture, error: float, shapes: Shapes) -> Point:
        untuned, entrant = self._timed(_recipes(chosen), shapes)
        seconds, total = self._by_layer(entrant.timing), expected_error(chosen) ** 2 or 1
        options = dict.fromkeys(self._layers, Option(Format.FLOAT32.value, 0, 0)) | chosen
        layers = tuple(
            LayerFormat(
                name.removeprefix(SITE_PREFIX), format_in(each.recipe), seconds[name], each.squared_error / total
            )
            for name, each in options.items()
        )
        goal = self._goal
        sought = goal.bound, goal.samples, name_of(goal.metric), self._is_settled
        return Point(Accuracy(error, goal.weights, *sought, layers), untuned, entrant)


def _recipes(chosen: Mixture) -> dict[str, str]:
    return {name: option.recipe for name, option in chosen.items()}
