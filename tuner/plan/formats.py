"""The search for number formats: each layer's options are timed and probed, and mixtures are judged as a whole."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.base.paired import interval
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.passes.formats.recipe import SITE_PREFIX, Format, format_in
from tilewright.compiler.passes.patterns import points
from tilewright.db.rows import Accuracy, LayerFormat, Shapes
from tilewright.tuner.budget import Budget
from tilewright.tuner.measure.format_bench import FormatBench, LayerOffer
from tilewright.tuner.plan.aim import Aim
from tilewright.tuner.plan.contests import Contests
from tilewright.tuner.plan.errors import MeasuredError, Metric, Outputs, is_continuous, measured_error, name_of
from tilewright.tuner.plan.knapsack import Mixture, Option, expected_error
from tilewright.tuner.plan.lineup import Entrant, Lineup

# One build for each row, the most promising first: the formats for products, and that for attention. A layer takes
# the first that it can.
_ROUNDS = (
    ((Format.INT8_ROTATED, Format.INT8_STORED, Format.INT8_RANGE), Format.INT8_SCORES),
    ((Format.INT8_STORED, Format.INT8_RANGE), Format.INT8_ROWS),
    ((Format.INT16, Format.BFLOAT16), Format.INT16),
    ((Format.INT8_ROWS, Format.INT8_RANGE), Format.INT8_ROWS),
    ((Format.INT8_RANGE,), Format.INT8_SCORES),
    ((Format.WEIGHTS_4,), None),
    ((Format.WEIGHTS_8, Format.BFLOAT16), None),
)
OPTIONS_SHARE = 0.6  # Of this search's time. The rest is for whole mixtures.
PROBING_SHARE = 0.12  # Of it, for each round.
CONTEST_SHARE = 0.004  # Of the budget.
LEAST_CONTEST_SECONDS, MOST_CONTEST_SECONDS = 0.4, 2.0
LEAST_SAVING = 0.03  # Of a layer's time, or the model's.
NEGLIGIBLE_SHARE = 0.1  # Of the bound.
MOST_LOSSES = 2  # Mixtures that are no faster than float32.
MOST_POINTS = 8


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
        self._savings: dict[tuple[str, str], list[float]] = defaultdict(list)  # By layer and recipe.
        self._squared_errors: dict[tuple[str, str], float] = {}
        self._rounds: list[tuple[float, dict[str, str]]] = []  # Those that gained, each with its relative time.
        self._is_settled = True
        self.notes: list[str] = []

    def points(self) -> Iterator[Point]:
        """Mixtures within the bound that are faster than float32, as they are found."""
        self._tell("calibrating")
        self._layers = self._contests.on_formats(FormatBench.survey)
        self._measure_options(self._end - self._budget.elapsed)
        if not self._squared_errors:
            return
        losses = 0
        for chosen, error in self._mixtures():
            found = [self._point(chosen, error, shapes) for shapes in self._sizes]
            if any(point.is_gain for point in found):
                yield from found
            elif (losses := losses + 1) == MOST_LOSSES:
                return

    def _measure_options(self, seconds: float) -> None:
        end, longest = self._budget.elapsed + OPTIONS_SHARE * seconds, 0.0
        for dense, attention in _ROUNDS:
            formats = {}
            for name, layer in self._layers.items():
                if possible := [
                    each for each in ([attention] if layer.is_attention else dense) if each in layer.recipes
                ]:
                    formats[name] = layer.recipes[possible[0]]
            start = self._budget.elapsed
            if formats.items() <= self._savings.keys() and len(formats) < len(self._layers):
                continue
            if self._squared_errors and start + longest > end:
                self._is_settled = False
            elif formats and all(formats != earlier for _, earlier in self._rounds):
                with self._contests.surviving(f"The format {_names(formats)}", self.notes):
                    self._measure(formats, PROBING_SHARE * seconds)
                longest = self._budget.elapsed - start

    def _measure(self, formats: dict[str, str], seconds: float) -> None:
        """All layers are timed in one build, so neighbours share their conversions as they would in a plan."""
        self._tell(f"trying {_names(formats)}")
        untuned, entrant = self._timed(formats, self._sizes[0])
        before, after = self._by_layer(untuned), self._by_layer(entrant)
        relative = min(entrant.timing.runs) / min(untuned.timing.runs)
        is_gain = relative < 1 - LEAST_SAVING
        unknown = {}
        for name, text in formats.items():
            self._savings[name, text].append(before[name] - after[name])
            is_wanted = is_gain or after[name] < (1 - LEAST_SAVING) * before[name]
            if is_wanted and (name, text) not in self._squared_errors:
                unknown[name] = text
        if unknown:
            errors = self._contests.on_formats(FormatBench.probe, unknown, NEGLIGIBLE_SHARE * self._goal.bound, seconds)
            self._squared_errors |= {(name, text): errors[name] for name, text in unknown.items()}
        if is_gain:
            self._rounds.append((relative, formats))

    def _option(self, layer: str, text: str) -> Option:
        return Option(text, statistics.mean(self._savings[layer, text]), self._squared_errors[layer, text])

    def _timed(self, formats: Mapping[str, str], shapes: Shapes) -> list[Entrant]:
        untuned = Lineup.of(shapes, {}, {})
        seconds = min(max(CONTEST_SHARE * self._budget.seconds, LEAST_CONTEST_SECONDS), MOST_CONTEST_SECONDS)
        entrants = self._contests.run([untuned, Lineup.of(shapes, formats, {})], seconds)
        self._contests.keep([untuned], shapes)
        return entrants

    def _by_layer(self, entrant: Entrant) -> dict[str, float]:
        """A launch that belongs to no layer counts like the next."""
        seconds = dict.fromkeys(self._layers, 0.0)
        owners = list(self._layers)[-1:]
        for call, laps in reversed(list(zip(entrant.timing.calls, entrant.timing.laps, strict=True))):
            owners = self._owners(entrant.build.kernels[call.kernel], call.nodes) or owners
            for name in owners:
                seconds[name] += min(laps) / len(owners)
        return seconds

    def _owners(self, kernel: Kernel, nodes: frozenset[str]) -> list[str]:
        """A product that converts its result has a part in the next layer too. Its size tells which is its own."""
        parts = [name for name, layer in self._layers.items() if layer.nodes & nodes]
        sizes = [points(stage.axes) for stage in kernel.stages if stage.reduce_axes]
        fitting = [name for name in parts if self._layers[name].sizes.intersection(sizes)]
        attentions = [name for name in fitting if self._layers[name].is_attention]
        return attentions or (fitting if fitting and len(sizes) == 1 else parts)

    def _mixtures(self) -> Iterator[tuple[Mixture, float]]:
        """Those within the bound, with their errors."""
        exact, bound = self._contests.on_formats(FormatBench.outputs, {}), self._goal.bound
        is_predictable = self._goal.metric is None and is_continuous(exact[0][0])
        options = defaultdict(list)
        for layer, text in self._squared_errors:
            options[layer].append(self._option(layer, text))
        rounds = [
            {name: self._option(name, text) for name, text in each.items()}
            for _, each in sorted(self._rounds, key=lambda pair: pair[0])
        ]
        aim = Aim(options, rounds, bound, is_predictable)
        longest, kept = 0.0, 0
        while kept < MOST_POINTS and (chosen := aim.next()):
            start = self._budget.elapsed
            if start + longest > self._end and kept:
                return
            choosing, judging = self._errors(chosen, exact)
            is_kept = choosing.at_most <= bound and judging.mean <= bound
            aim.correct(max(choosing.at_most, 0 if is_kept else judging.mean))
            if is_kept:
                kept += 1
                yield chosen, judging.mean
                longest = max(longest, self._budget.elapsed - start)

    def _errors(self, chosen: Mixture, exact: Sequence[Sequence[Outputs]]) -> list[MeasuredError]:
        """On the samples to choose by, and on those to judge by."""
        self._tell(f"judging {len(chosen)} of {len(self._layers)} layers in narrow formats")
        outputs = None
        with self._contests.surviving("A mixture of formats", self.notes):
            outputs = self._contests.on_formats(FormatBench.outputs, _recipes(chosen))
        if outputs is None:
            return [MeasuredError(math.inf, 0)] * len(exact)
        return [measured_error(*pair, self._goal.metric) for pair in zip(outputs, exact, strict=True)]

    def _point(self, chosen: Mixture, error: float, shapes: Shapes) -> Point:
        untuned, entrant = self._timed(_recipes(chosen), shapes)
        seconds, total = self._by_layer(entrant), expected_error(chosen) ** 2 or 1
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


def _names(formats: Mapping[str, str]) -> str:
    return "; ".join(dict.fromkeys(map(format_in, formats.values())))


def _recipes(chosen: Mixture) -> dict[str, str]:
    return {name: option.recipe for name, option in chosen.items()}
