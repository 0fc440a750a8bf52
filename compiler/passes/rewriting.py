"""The one mechanism that graph passes share: rebuild the graph from its inputs on, offering each tensor to rules."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.config import Config
from tilewright.compiler.ir.graph import Graph, Tensor, ancestors, computed, pinned
from tilewright.compiler.ir.term import cached
from tilewright.compiler.passes.choices import Choice, Choices, Site
from tilewright.compiler.passes.fidelity import Fidelity, is_allowed
from tilewright.compiler.passes.patterns import rebased
from tilewright.compiler.passes.provenance import Provenance
from tilewright.compiler.passes.thresholds import before_thresholds


class Context:
    """What a rule may ask about the graph around a tensor. `original` is that tensor as it was before this pass."""

    original: Tensor

    def __init__(self, graph: Graph, config: Config, choices: Choices) -> None:
        self.graph = graph
        self.config = config
        self.target = config.target
        self.choices = choices
        self.readers = Counter[Tensor]()  # Being an output counts as one.
        self.provenance = Provenance(graph)
        self.new: dict[Tensor, Tensor] = {}  # What each tensor so far has become.

    def now(self, root: Tensor) -> Tensor:
        """A tensor that was built on the old graph, built on the new one."""
        built = ChainMap({}, self.new)
        for tensor in ancestors([root], stop=self._is_settled):
            built[tensor] = rebased(tensor, built)
        return built.get(root, root)

    def _is_settled(self, tensor: Tensor) -> bool:
        return tensor.is_constant or tensor in self.new or tensor in self.provenance.origins

    @property
    def is_pinned(self) -> bool:
        return self.original in self._pinned

    def allows(self, fidelity: Fidelity) -> bool:
        return is_allowed(fidelity, self.config.numerics, lambda: self.original in self._before_thresholds)

    def choose(
        self, kind: str, sizes: str, options: Mapping[str, Fidelity], default: str, also: Iterable[Tensor] = ()
    ) -> str:
        """One of the options that are allowed here, of which the first always is. It may `also` change others."""
        allowed = {name: fidelity for name, fidelity in options.items() if self.allows(fidelity)}
        if default not in allowed:
            default = next(iter(allowed))
        if len(allowed) == 1:
            return default
        others = (name for each in also for name in self.provenance.origins.get(each) or self.graph.origins_of(each))
        origins = tuple(dict.fromkeys([*self.graph.origins_of(self.original), *others]))
        site = Site(kind, sizes, origins[0] if origins else "")
        return self.choices.pick(Choice(site, tuple(allowed), tuple(allowed.values()), default, origins))

    @cached
    def _pinned(self) -> set[Tensor]:
        return pinned(self.graph)

    @cached
    def _before_thresholds(self) -> set[Tensor]:
        return before_thresholds(self.graph)


Rewrite = Callable[[Tensor, Context], Tensor | None]
Transformation = Callable[[Graph, Config, Choices], Graph]


@dataclass(frozen=True)
class Rule:
    """`apply` returns a tensor with the same elements, or None if its pattern does not match."""

    apply: Rewrite
    fidelity: Fidelity


def rule(fidelity: Fidelity) -> Callable[[Rewrite], Rule]:
    """A rule that offers a choice counts as exact, and each of its options has a fidelity of its own."""
    return lambda apply: Rule(apply, fidelity)


def rules(*each: Rule) -> Transformation:
    return lambda graph, config, choices: rewrite(graph, each, config, choices)


def rewrite(graph: Graph, rules: Sequence[Rule], config: Config, choices: Choices) -> Graph:
    """Try each rule once, in order, on each tensor, after its operands have been rewritten."""
    tensors = computed(graph)
    readers = Counter([*graph.outputs, *(operand for tensor in tensors for operand in tensor.operands)])
    context = Context(graph, config, choices)
    new = context.new
    for old in tensors:
        context.original = old
        before = rebased(old, new)
        tensor = before
        for each in rules:
            replacement = each.apply(tensor, context)
            if replacement is not None and replacement is not tensor and context.allows(each.fidelity):
                tensor = replacement
        context.provenance.follow(old, before, tensor)
        context.readers[tensor] += readers[old]
        new[old] = tensor
    outputs = tuple(new.get(output, output) for output in graph.outputs)
    return Graph(graph.inputs, outputs, context.provenance.origins, graph.final)
