"""The pass that gives each layer the format which a plan names for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from tilewright.compiler.config import Config
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr
from tilewright.compiler.ir.graph import Graph, Tensor
from tilewright.compiler.ir.term import Term, transform
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.formats.attention import in_integers
from tilewright.compiler.passes.formats.functions import rough_erf
from tilewright.compiler.passes.formats.gain import Gains
from tilewright.compiler.passes.formats.layers import Attention, Dense, Layer, Projection, layers_of
from tilewright.compiler.passes.formats.offers import formats_for
from tilewright.compiler.passes.formats.ranges import Levels
from tilewright.compiler.passes.formats.recipe import Format, Recipe, formats_in
from tilewright.compiler.passes.formats.rows import QuantizedRows, by_rows
from tilewright.compiler.passes.formats.stored import with_narrow_weights
from tilewright.compiler.passes.formats.words import Dot
from tilewright.compiler.passes.narrow_weights import in_bfloat16, keep_weights_packed
from tilewright.compiler.passes.patterns import reduce_in, with_body
from tilewright.compiler.passes.rewriting import Context, rewrite, rule

# From a layer, one of its tensors in float32 and the same in the layer's format, to what its readers get.
Blend = Callable[[Layer, Tensor, Tensor], Tensor]


def narrow_formats(graph: Graph, config: Config, choices: Choices) -> Graph:
    """Only the last region has formats: an error in an earlier one could change a shape."""
    texts = formats_in(choices.picked)
    if not texts or not graph.final or not config.numerics.max_error:
        return graph
    recipes = {}
    for name, text in texts.items():
        with suppress(ValueError):  # A layer whose recipe is damaged stays in float32.
            recipes[name] = Recipe.parse(text)
    return narrowed(graph, recipes, config, choices)


def narrowed(
    graph: Graph, recipes: Mapping[str, Recipe], config: Config, choices: Choices, blend: Blend | None = None
) -> Graph:
    """A recipe that does not suit its layer, at these sizes and on this target, leaves it in float32."""
    layers = [layer for layer in layers_of(graph) if _suits(layer, recipes.get(layer.name), config)]
    return rewrite(graph, [rule(Fidelity.LOSSY)(_Narrowing(graph, layers, recipes, blend))], config, choices)


def _suits(layer: Layer, recipe: Recipe | None, config: Config) -> bool:
    if recipe is None or recipe.format not in formats_for(layer, config.target):
        return False
    return isinstance(layer, Attention) or recipe.fits(layer.channels)


class _Narrowing:
    def __init__(self, graph: Graph, layers: list[Layer], recipes: Mapping[str, Recipe], blend: Blend | None) -> None:
        self._recipes = recipes
        self._blend: Blend = blend or (lambda _, __, narrow: narrow)
        self._gains = Gains(graph)
        self._layers = {layer.tensors[-1]: layer for layer in layers if isinstance(layer, Attention)}
        dense = [layer for layer in layers if isinstance(layer, Dense)]
        self._projections = {each.tensor: (layer, each) for layer in dense for each in layer.projections}
        self._stored = {layer.data: layer for layer in dense if recipes[layer.name].format is Format.INT8_STORED}
        self._levels: dict[str, Levels] = {}
        self._rows: dict[str, dict[Tensor, QuantizedRows]] = defaultdict(dict)
        self._exact: dict[Tensor, Tensor] = {}  # Each old tensor, over the new graph's operands.
        self._rough: set[Tensor] = set()  # Of the old graph: those that follow pointwise from a product of bytes.
        self._is_blending = blend is not None

    def __call__(self, tensor: Tensor, context: Context) -> Tensor | None:
        old = context.original
        self._exact[old] = tensor
        if old in self._projections:
            layer, projection = self._projections[old]
            tensor = self._blend(layer, tensor, self._projected(layer, projection, context))
        elif old in self._layers:
            tensor = self._blend(self._layers[old], tensor, self._attended(self._layers[old], context))
        elif self._follows_bytes(old) and tensor.body is not None:
            tensor = with_body(tensor, transform(tensor.body, _roughly))
        if old in self._stored and old.body is not None:
            layer = self._stored[old]
            tensor = self._blend(layer, tensor, self._levels_of(layer, tensor, context).restored())
        return tensor

    def _follows_bytes(self, old: Tensor) -> bool:
        operands = [operand for operand in old.operands if not operand.is_constant]
        if not operands or not self._rough.issuperset(operands) or old.body is None or reduce_in(old.body) is not None:
            return False
        self._rough.add(old)
        return True

    def _levels_of(self, layer: Dense, data: Tensor, context: Context) -> Levels:
        if layer.name not in self._levels:
            recipe = self._recipes[layer.name]
            gain = self._gains.of(layer.data, recipe.reach)
            self._levels[layer.name] = Levels(layer, data, recipe, _dot(context, 8), gain)
        return self._levels[layer.name]

    def _projected(self, layer: Dense, projection: Projection, context: Context) -> Tensor:
        recipe = self._recipes[layer.name]
        match recipe.format:
            case Format.INT8_RANGE | Format.INT8_STORED:
                self._mark_rough(projection.tensor)
                result = self._levels_of(layer, context.now(layer.data), context).projected(projection)
            case Format.INT8_ROWS | Format.INT8_ROTATED:
                self._mark_rough(projection.tensor)
                result = by_rows(layer, projection, recipe, _dot(context, 8), self._rows[layer.name])
            case Format.INT16:
                result = by_rows(layer, projection, recipe, _dot(context, 16), self._rows[layer.name])
            case Format.BFLOAT16:
                return in_bfloat16(self._exact[projection.tensor], context)
            case _:
                result = with_narrow_weights(projection, 4 if recipe.format is Format.WEIGHTS_4 else 8)
                packed = keep_weights_packed.apply(result, context)
                result = result if packed is None else packed
        return context.now(result)

    def _mark_rough(self, old: Tensor) -> None:
        if not self._is_blending:
            self._rough.add(old)

    def _attended(self, layer: Attention, context: Context) -> Tensor:
        chosen = self._recipes[layer.name].format
        for_scores = _dot(context, 16 if chosen is Format.INT16 else 8)
        for_values = _dot(context, 8 if chosen is Format.INT8_ROWS else 16)
        now = (self._exact[tensor] for tensor in (layer.scores, layer.powers, layer.result))
        return in_integers(Attention(layer.name, *now), for_scores, for_values)


def _dot(context: Context, bits: int) -> Dot:
    dot = Dot.of(context.target, bits)
    assert dot is not None, "no format is offered without its instruction"
    return dot


def _roughly(term: Term) -> Expr | None:
    match term:
        case Call(op="erf", dtype=DType.F32, operands=(x,)):
            return rough_erf(x)
    return None
