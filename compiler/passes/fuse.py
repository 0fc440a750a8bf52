"""Operator fusion: a tensor is computed inside its reader when that computes no element twice.

Afterwards each remaining tensor is one stage of a kernel: at most one reduction, with a prologue and an epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tilewright.compiler.config import Config
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dims, Loaded
from tilewright.compiler.ir.expr import Call, Expr, Load
from tilewright.compiler.ir.graph import Graph, Tensor, computed, pinned
from tilewright.compiler.ir.ops import ELEMENTARY
from tilewright.compiler.ir.term import Term, substitute, transform, variables, walk
from tilewright.compiler.passes.choices import Choices, exact_choice
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import (
    Contraction,
    binding,
    inlined,
    is_affine,
    is_constant,
    loaded,
    points,
    real_axes,
    reduce_in,
    with_body,
)
from tilewright.compiler.passes.rewriting import Context, rewrite, rule
from tilewright.compiler.passes.scopes import scopes

# A stage is copied for each point of a register tile, and is traversed by recursion. Both need a bound.
DEEPEST_STAGE = 48
LARGEST_STAGE = 1000


@dataclass(eq=False)
class _Stage:
    root: Tensor
    has_reduce: bool = False
    terms: int = 0
    functions: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Use:
    """One way in which a stage reads a tensor: at `indices`, for each point of `domain`."""

    stage: _Stage
    indices: Dims
    domain: tuple[Axis, ...]


@dataclass
class _Fusion:
    uses: dict[Tensor, dict[_Use, int]] = field(default_factory=lambda: defaultdict(dict))  # Each with its depth.
    inline: set[Tensor] = field(default_factory=set)

    def only_use(self, tensor: Tensor) -> _Use | None:
        uses = list(self.uses[tensor])
        return uses[0] if len(uses) == 1 else None

    def place(self, tensor: Tensor, body: Expr, use: _Use, depth: int) -> None:
        """Compute `tensor` at this use, which makes its loads uses in the same stage."""
        reduce = reduce_in(body)
        use.stage.has_reduce |= reduce is not None
        use.stage.functions.update(call.op for call in walk(body, Call) if call.op in ELEMENTARY)
        use.stage.terms += len(walk(body, Expr))
        at, depth = binding(tensor, use.indices), depth + _depth(body)
        inner = walk(reduce, Load)
        for load in walk(body, Load):
            domain = (*use.domain, *reduce.axes) if reduce is not None and load in inner else use.domain
            known, new = self.uses[loaded(load)], _Use(use.stage, substitute(load.indices, at), domain)
            known[new] = max(known.get(new, 0), depth)


def fuse(graph: Graph, config: Config, choices: Choices) -> Graph:
    plan, scope, whole = _Fusion(), scopes(graph), pinned(graph)
    for tensor in reversed(computed(graph)):
        body = tensor.body
        if body is None:
            whole.update(tensor.operands)
            continue
        whole.update(map(loaded, walk(tuple(walk(body, Loaded)), Load)))  # An index is no vector of accumulators.
        use = None if tensor in whole else plan.only_use(tensor)
        depth = 0 if use is None else plan.uses[tensor][use]
        may_inline = use is not None and scope[tensor] == scope[use.stage.root] and _fits(tensor, body, use, depth)
        if use is not None and may_inline and _is_chosen(tensor, use.stage, graph, choices):
            plan.inline.add(tensor)
            plan.place(tensor, body, use, depth)
        else:
            plan.place(tensor, body, _Use(_Stage(tensor), tensor.axes, tuple(real_axes(tensor.axes))), 0)
    return _inline(graph, plan.inline, config, choices)


def _fits(tensor: Tensor, body: Expr, use: _Use, depth: int) -> bool:
    once = variables(use.indices).issuperset(use.domain) and points(use.domain) <= dim.value_of(tensor.size)
    if not once or depth + _depth(body) > DEEPEST_STAGE or use.stage.terms > LARGEST_STAGE:
        return False
    if reduce_in(body) is None:
        return True
    product = Contraction.within(substitute(body, binding(tensor, use.indices)))
    return not use.stage.has_reduce and (product is None or (is_affine(product.data) and is_affine(product.weight)))


def _is_chosen(tensor: Tensor, stage: _Stage, graph: Graph, choices: Choices) -> bool:
    """A function's constants compete for registers with a product's sums, so it may be faster on its own."""
    product = Contraction.within(tensor.body)
    if product is None or not stage.functions or not is_constant(product.weight):
        return True
    sizes = (
        f"{'+'.join(sorted(stage.functions))} after {dim.value_of(tensor.size)} sums of {points(product.reduce.axes)}"
    )
    return (
        choices.pick(exact_choice("epilogue", sizes, ("inlined", "apart"), graph.origins_of(tensor, stage.root)))
        == "inlined"
    )


def _depth(body: Expr) -> int:
    depths: dict[Term, int] = {}
    for term in walk(body):
        depths[term] = max((depths[child] for child in term.children), default=0) + isinstance(term, Expr)
    return depths[body] - 1


def _inline(graph: Graph, chosen: set[Tensor], config: Config, choices: Choices) -> Graph:
    bodies: dict[Tensor, Expr] = {}

    def expand(load: Term) -> Expr | None:
        return inlined(load, bodies[loaded(load)]) if isinstance(load, Load) and load.source in bodies else None

    @rule(Fidelity.EXACT)
    def absorb(tensor: Tensor, context: Context) -> Tensor | None:
        if tensor.body is None:
            return None
        body = transform(tensor.body, expand)
        if context.original in chosen:
            bodies[tensor] = body
            return None
        whole = with_body(tensor, body)
        bodies.pop(whole, None)  # A reshape that changes nothing makes it the very tensor that it has taken in.
        return whole

    return rewrite(graph, [absorb], config, choices)
