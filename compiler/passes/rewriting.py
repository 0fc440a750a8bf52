"""The one mechanism that graph passes share: rebuild the graph from its inputs on, offering each tensor to rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tilewright.compiler.config import Config
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Alias, Compute, Graph, Tensor, ancestors
from tilewright.compiler.ir.term import substitute
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.target import Target


@dataclass
class Context:
    """What a rule may ask about the graph around a tensor."""

    config: Config
    choices: Choices
    readers: Counter[Tensor] = field(default_factory=Counter)  # Being an output counts as one.
    pinned: set[Tensor] = field(default_factory=set)
    original: Tensor | None = None  # The current tensor as it was before this pass, which is how `pinned` knows it.

    @property
    def target(self) -> Target:
        return self.config.target


# A rule returns a tensor with the same elements, or None if its pattern does not match.
Rule = Callable[[Tensor, Context], Tensor | None]
Pass = Callable[[Graph, Config, Choices], Graph]


def rules(*each: Rule) -> Pass:
    return lambda graph, config, choices: rewrite(graph, each, config, choices)


def computed(graph: Graph) -> list[Tensor]:
    """The tensors that exist at run time, operands first. Constants are left for `ir.evaluate`."""
    return ancestors(graph.outputs, stop=lambda tensor: tensor.is_constant)


def pinned(graph: Graph) -> set[Tensor]:
    """The tensors that someone outside a kernel reads whole, in row-major order: outputs, loops and aliases do."""
    readers = [t for t in computed(graph) if isinstance(t.primitive, Alias) or t.loop is not None]
    return {*graph.outputs, *(operand for reader in readers for operand in reader.operands)}


def rewrite(graph: Graph, rules: Sequence[Rule], config: Config, choices: Choices) -> Graph:
    """Try each rule once, in order, on each tensor, after its operands have been rewritten."""
    tensors = computed(graph)
    readers = Counter([*graph.outputs, *(operand for tensor in tensors for operand in tensor.operands)])
    context, new = Context(config, choices, pinned=pinned(graph)), dict[Tensor, Tensor]()
    for old in tensors:
        moved = {operand: new[operand] for operand in old.operands if new.get(operand, operand) is not operand}
        tensor = Tensor(old.dtype, old.shape, substitute(old.primitive, moved)) if moved else old
        context.original = old
        for rule in rules:
            tensor.origins.update(old.origins)
            replacement = rule(tensor, context)
            tensor = tensor if replacement is None else replacement
        tensor.origins.update(old.origins)
        context.readers[tensor] += readers[old]
        new[old] = tensor
    return Graph(graph.inputs, tuple(new.get(output, output) for output in graph.outputs))


def with_body(tensor: Tensor, body: Expr) -> Tensor:
    return Tensor(body.dtype, tensor.shape, Compute(body))


def binding(tensor: Tensor, indices: Dims) -> dict[Axis, object]:
    return {axis: index for axis, index in zip(tensor.axes, indices, strict=True) if isinstance(axis, Axis)}


def loaded(load: Load) -> Tensor:
    """The source of a load in a graph."""
    assert isinstance(load.source, Tensor)
    return load.source


def inlined(load: Load, body: Expr) -> Expr:
    """What a load gives, if its source has this body."""
    return substitute(body, binding(loaded(load), load.indices))
