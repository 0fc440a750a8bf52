"""The passes, in order. Shared subexpressions and dead code need none: an interned graph never has them."""

from __future__ import annotations

from tilewright.compiler.ir.graph import Graph
from tilewright.compiler.ir.program import Program
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.fuse import fuse
from tilewright.compiler.passes.integers import pack_integer_products
from tilewright.compiler.passes.layout import choose_layout
from tilewright.compiler.passes.rewriting import Pass, rules
from tilewright.compiler.passes.sequence import sequence
from tilewright.compiler.passes.simplify import (
    fold_constants,
    fold_into_weights,
    multiply_by_reciprocal,
    normalize_after_product,
)
from tilewright.compiler.passes.views import sink_views, sink_views_into_pieces
from tilewright.compiler.passes.winograd import use_winograd
from tilewright.compiler.target import Target

GRAPH_PASSES: tuple[Pass, ...] = (
    rules(sink_views, fold_constants),
    rules(multiply_by_reciprocal, normalize_after_product, fold_into_weights),
    fuse,
    rules(sink_views, sink_views_into_pieces, choose_layout),
    rules(use_winograd, pack_integer_products),
)


def optimize(graph: Graph, target: Target, choices: Choices | None = None) -> Graph:
    choices = choices or Choices()
    for run in GRAPH_PASSES:
        graph = run(graph, target, choices)
    return graph


def partition(graph: Graph, target: Target, choices: Choices | None = None) -> Program:
    """Optimize a graph and cut it into kernels. Decisions about sizes record guards."""
    return sequence(optimize(graph, target, choices))
