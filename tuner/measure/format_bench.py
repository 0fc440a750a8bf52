"""Calibrates a model's layers, and measures the error that each format of each causes. It lives in a worker."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.build.executable import Executable, distinct_kernels
from tilewright.compiler.config import Config
from tilewright.compiler.difference import difference
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.graph import Graph, Tensor, ancestors, compute, placeholder
from tilewright.compiler.ir.term import cached
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.passes import pipeline
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.formats.gain import LARGEST_SIGNAL
from tilewright.compiler.passes.formats.layers import Dense, Layer, is_worthwhile, layers_of
from tilewright.compiler.passes.formats.narrowing import narrowed
from tilewright.compiler.passes.formats.offers import promising_formats
from tilewright.compiler.passes.formats.recipe import Format, Recipe
from tilewright.compiler.passes.formats.words import Dot
from tilewright.compiler.passes.sequence import sequence
from tilewright.compiler.runtime.draws import same_draws
from tilewright.compiler.runtime.outputs import Outputs
from tilewright.compiler.runtime.variant import Sample
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.tuner.measure.calibration import Calibration, Observed
from tilewright.tuner.samples import Inputs, Samples

MOST_PROBED_SAMPLES = 4


@dataclass(frozen=True)
class LayerOffer:
    """The model's nodes that name a layer's products, their results' `sizes`, and its recipe for each format."""

    nodes: frozenset[str]
    sizes: frozenset[int]
    recipes: dict[Format, str]
    is_attention: bool


class _Program:
    """A variation of the model's last region, in native code."""

    def __init__(self, graph: Graph, config: Config, weights: PackedWeights) -> None:
        with guards.recording() as self._guards:
            self._outputs = graph.outputs
            program = sequence(pipeline.optimize(graph, config, passes=pipeline.AFTER_FORMATS))
        picks = default_advisor(config.target, config.threads)({}).picker(distinct_kernels(program))
        self._code = Executable(program, picks, config.target, config.threads, weights)

    def serves(self, sample: Sample) -> bool:
        return all(guard.holds(sample.sizes) for guard in self._guards)

    def run(self, sample: Sample, *more: Array) -> list[Array]:
        results = zip(self._code.run([*sample.inputs, *more], sample.sizes), self._outputs, strict=True)
        return [
            result.view(tensor.dtype.numpy).reshape([dim.value_of(extent, sample.sizes) for extent in tensor.shape])
            for result, tensor in results
        ]


class FormatBench:
    def __init__(self, model: OnnxModel, config: Config, weights: PackedWeights, samples: Samples) -> None:
        self._model = model
        self._config = config
        self._weights = weights
        self._samples = samples
        every = (*samples.calibrating, *samples.choosing, *samples.judging)
        shapes = {tuple((name, np.shape(value)) for name, value in each.items()) for each in every}
        self._pinned = every[0] if len(shapes) == 1 else None
        self._float = self._compiled({})

    def survey(self) -> dict[str, LayerOffer]:
        """The layers that could take another format, in the model's order."""
        dense = [layer for layer in self._layers if isinstance(layer, Dense)]
        observed = {layer.name: Observed(layer) for layer in dense}
        taps = _Program(self._with_outputs([layer.data for layer in dense]), self._config, self._weights)
        samples = [sample for sample in self._in_last_region(self._samples.calibrating) if taps.serves(sample)]
        for sample in samples:
            for layer, data in zip(dense, taps.run(sample), strict=True):
                observed[layer.name].add(data)
        usable = [each for each in self._layers if each.name not in observed or observed[each.name].is_usable]
        reach = _reach(samples)
        return {layer.name: self._offer(layer, observed.get(layer.name), reach) for layer in usable}

    def probe(self, texts: Mapping[str, str], negligible: float, seconds: float) -> dict[str, float]:
        """For each layer, the squared error at the outputs if it alone takes its recipe.

        One program computes each of these layers both ways, and a switch picks the result. If all of them together
        err by less than `negligible`, or where time is short, neighbours share one figure.
        """
        program, names = self._switched(texts), list(texts)
        samples = [sample for sample in self._in_last_region(self._samples.choosing) if program.serves(sample)]
        samples = samples or self._in_last_region(self._samples.calibrating)[:1]
        start = time.monotonic()
        exact = [program.run(samples[0], np.zeros(len(names), bool))]
        runs = max(int(seconds / (time.monotonic() - start)), 1)
        samples = samples[: min(max(runs // len(names), 1), MOST_PROBED_SAMPLES)]
        exact += [program.run(sample, np.zeros(len(names), bool)) for sample in samples[1:]]

        def squared_error(group: Sequence[str]) -> float:
            switches = np.isin(names, group)
            pairs = zip(samples, exact, strict=True)
            errors = [list(map(difference, program.run(sample, switches), wanted)) for sample, wanted in pairs]
            return float(np.square([[each.relative for each in row] for row in errors]).mean(0).max())

        if (whole := squared_error(names)) < negligible**2:
            return dict.fromkeys(names, whole / len(names))
        size = math.ceil(len(names) / runs)
        groups = [names[first : first + size] for first in range(0, len(names), size)]
        return {name: error / len(group) for group in groups for error in [squared_error(group)] for name in group}

    def outputs(self, formats: Mapping[str, str]) -> tuple[list[Outputs], list[Outputs]]:
        """Of the model as `compile` would make it: on the samples to choose by, and on those to judge by."""
        model = self._compiled(formats) if formats else self._float
        with same_draws():
            return [*map(model.run, self._samples.choosing)], [*map(model.run, self._samples.judging)]

    def _compiled(self, formats: Mapping[str, str]) -> CompiledModel:
        target, threads = self._config.target, self._config.threads
        advice = Advice(default_advisor(target, threads)({}).picker, formats)
        return CompiledModel(
            self._model,
            target=target,
            threads=threads,
            numerics=self._config.numerics,
            inputs=self._pinned,
            advisor=lambda _: advice,
            lazy=True,
            general=False,
            weights=self._weights,
        )

    @cached
    def _first(self) -> Sample:
        return self._float.samples_for(self._samples.calibrating[0])[-1]

    def _in_last_region(self, samples: Sequence[Inputs]) -> list[Sample]:
        """Of those samples that take the same code as the first."""
        region = self._first.region
        found = (self._float.samples_for(inputs)[-1] for inputs in samples)
        return [sample for sample in found if sample.region is region]

    @cached
    def _graph(self) -> Graph:
        with guards.recording():
            return pipeline.optimize(self._first.region.graph, self._config, passes=pipeline.BEFORE_FORMATS)

    @cached
    def _layers(self) -> list[Layer]:
        return list(filter(is_worthwhile, layers_of(self._graph)))

    def _with_outputs(self, outputs: Sequence[Tensor]) -> Graph:
        return Graph(self._graph.inputs, tuple(outputs), self._graph.origins)

    def _offer(self, layer: Layer, observed: Observed | None, reach: float) -> LayerOffer:
        formats = promising_formats(layer, self._config.target)
        nodes = frozenset(name for tensor in layer.tensors for name in self._graph.origins_of(tensor)[:1])
        results = layer.tensors if isinstance(layer, Dense) else [layer.scores]
        sizes = frozenset(dim.value_of(tensor.size) for tensor in results)
        if observed is None or not isinstance(layer, Dense):
            return LayerOffer(nodes, sizes, {each: str(Recipe(each)) for each in formats}, is_attention=True)
        dot = Dot.of(self._config.target, 8)
        calibration = Calibration(layer, observed, reach, dot.weight_limit if dot else 1)
        return LayerOffer(nodes, sizes, {each: str(calibration.recipe(each)) for each in formats}, is_attention=False)

    def _switched(self, texts: Mapping[str, str]) -> _Program:
        switches = placeholder("switches", DType.BOOL, (len(texts),))
        numbers = {name: number for number, name in enumerate(texts)}

        def blend(layer: Layer, exact: Tensor, narrow: Tensor) -> Tensor:
            return compute((), lambda _: switches[numbers[layer.name]]).where(narrow, exact)

        recipes = {name: Recipe.parse(text) for name, text in texts.items()}
        floats = self._with_outputs(_nearest_floats(self._graph.outputs) or self._graph.outputs)
        with guards.recording():
            graph = narrowed(floats, recipes, self._config, Choices(), blend)
        return _Program(Graph((*graph.inputs, switches), graph.outputs, graph.origins), self._config, self._weights)


def _nearest_floats(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Labels change too seldom to show what one layer does. The scores that they come from show it."""
    before = ancestors(outputs, operands=lambda tensor: () if tensor.dtype.is_float else tensor.operands)
    return [tensor for tensor in before if tensor.dtype.is_float and not tensor.is_constant]


def _reach(samples: Sequence[Sample]) -> float:
    floats = (array for sample in samples for array in sample.inputs if DType.of(array.dtype).is_float)
    sizes = (float(np.abs(array).max(initial=0)) for array in floats)
    return max((size for size in sizes if 0 < size <= LARGEST_SIGNAL), default=1.0)
