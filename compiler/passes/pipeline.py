"""The passes, in order. Shared subexpressions and dead code need none: an interned graph never has them."""

from __future__ import annotations

from tilewright.compiler.config import Config
from tilewright.compiler.ir.graph import Graph
from tilewright.compiler.ir.program import Program
from tilewright.compiler.passes.bands import fuse_by_bands
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.fuse import fuse
from tilewright.compiler.passes.integers import multiply_levels
from tilewright.compiler.passes.lanes import pack_lanes
from tilewright.compiler.passes.layout import choose_layout
from tilewright.compiler.passes.narrow_weights import keep_weights_packed, round_to_bfloat16
from tilewright.compiler.passes.one_hot import look_up_one_hot
from tilewright.compiler.passes.rewriting import Pass, rules
from tilewright.compiler.passes.sequence import sequence
from tilewright.compiler.passes.siblings import merge_siblings
from tilewright.compiler.passes.simplify import (
    fold_constants,
    fold_into_weights,
    multiply_by_reciprocal,
    normalize_after_product,
)
from tilewright.compiler.passes.views import sink_views, sink_views_into_pieces
from tilewright.compiler.passes.winograd import use_winograd

GRAPH_PASSES: tuple[Pass, ...] = (
    rules(sink_views, fold_constants),
    rules(multiply_levels, keep_weights_packed),
    rules(multiply_by_reciprocal, normalize_after_product, fold_into_weights),
    merge_siblings,
    rules(sink_views),
    fuse,
    rules(sink_views, sink_views_into_pieces, look_up_one_hot, choose_layout),
    rules(sink_views, fuse_by_bands),
    rules(sink_views, use_winograd, round_to_bfloat16, pack_lanes),
)


def optimize(graph: Graph, config: Config, choices: Choices | None = None) -> Graph:
    choices = choices or Choices()
    for run in GRAPH_PASSES:
        graph = run(graph, config, choices)
    return graph


def partition(graph: Graph, config: Config, choices: Choices | None = None) -> Program:
    """Optimize a graph and cut it into kernels. Decisions about sizes record guards."""
    return sequence(optimize(graph, config, choices))
