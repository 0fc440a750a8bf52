"""Which of the model's nodes each tensor came from. It follows from what a rewrite did, so no rule has to say."""

from __future__ import annotations

from tilewright.compiler.ir.graph import Graph, Tensor, ancestors
from tilewright.compiler.passes.patterns import Contraction, is_view, reduce_in

Origins = tuple[str, ...]


class Provenance:
    """Of the graph that a pass is building from `source`."""

    def __init__(self, source: Graph) -> None:
        self._source = source
        self.origins: dict[Tensor, Origins] = {}
        self._reads: dict[Tensor, set[Tensor]] = {}  # For a step of a rewrite, which a later one may share.

    def follow(self, old: Tensor, before: Tensor, after: Tensor) -> None:
        """`before` is `old` over the new graph's operands, and the rules have made `after` of it.

        New tensors come from `old`, and from those that it no longer reads because it has taken in their work.
        """
        own = self._source.origins.get(old, ())
        if after is before or after in self.origins:
            self.origins[after] = _joined(self.origins.get(after, ()), own)
            return
        made = ancestors([after], stop=lambda tensor: tensor.is_constant or tensor in self.origins)
        read = {operand for tensor in made for operand in tensor.operands}
        read = read.union(*(self._reads.get(tensor, ()) for tensor in read))
        self._reads |= {tensor: read for tensor in made if tensor is not after}
        passed = ancestors(before.operands, stop=lambda tensor: tensor.is_constant or tensor in read)
        absorbed = [tensor for tensor in passed if not is_view(tensor)]
        copied = {reduce_in(tensor.body): tensor for tensor in absorbed if Contraction.within(tensor.body)}
        # A product's node names the layer.
        layers = [own] if Contraction.within(before.body) else [self.origins[tensor] for tensor in copied.values()]
        every = _joined(*layers[-1:], own, *(self.origins[tensor] for tensor in absorbed))
        for tensor in read.intersection(self.origins) if is_view(after) and not is_view(before) else ():
            self.origins[tensor] = _joined(self.origins[tensor], own)  # It has come to do this one's work too.
        for tensor in made:
            original = None if tensor is after else copied.get(reduce_in(tensor.body))
            self.origins[tensor] = every if original is None else self.origins[original]


def _joined(*parts: Origins) -> Origins:
    return tuple(dict.fromkeys(name for part in parts for name in part))
