"""The passes, in order. Shared subexpressions and dead code need none: an interned graph never has them."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tilewright.compiler.config import Config
from tilewright.compiler.ir.graph import Graph
from tilewright.compiler.ir.program import Program
from tilewright.compiler.ir.verify import verify
from tilewright.compiler.passes.bands import fuse_by_bands
from tilewright.compiler.passes.borders import skip_padding
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.composites import expand_composites
from tilewright.compiler.passes.denormals import drop_dead_weights
from tilewright.compiler.passes.directions import split_directions
from tilewright.compiler.passes.formats.narrowing import narrow_formats
from tilewright.compiler.passes.fuse import fuse
from tilewright.compiler.passes.halves import widen_halves
from tilewright.compiler.passes.integers import multiply_levels
from tilewright.compiler.passes.lanes import pack_lanes
from tilewright.compiler.passes.layout import choose_layout
from tilewright.compiler.passes.narrow_weights import keep_weights_packed, round_to_bfloat16
from tilewright.compiler.passes.one_hot import look_up_one_hot
from tilewright.compiler.passes.requantize import merge_scales
from tilewright.compiler.passes.rewriting import Transformation, rules
from tilewright.compiler.passes.sequence import sequence
from tilewright.compiler.passes.siblings import merge_siblings
from tilewright.compiler.passes.simplify import SIMPLIFICATIONS, fold_constants
from tilewright.compiler.passes.sparse import skip_zeros
from tilewright.compiler.passes.views import sink_views, sink_views_into_pieces
from tilewright.compiler.passes.winograd import use_winograd

Passes = dict[str, Transformation]

BEFORE_FORMATS: Passes = {
    "expand composites": expand_composites,
    "widen halves": rules(widen_halves),
    "split directions": rules(split_directions),
    "fold constants": rules(sink_views, fold_constants),
    "keep levels narrow": rules(multiply_levels, keep_weights_packed),
    "simplify": rules(*SIMPLIFICATIONS),
    "drop dead weights": rules(drop_dead_weights),
}
AFTER_FORMATS: Passes = {
    "skip zeros": rules(skip_zeros),
    "merge siblings": merge_siblings,
    "sink views": rules(sink_views),
    "fuse": fuse,
    "merge scales": rules(merge_scales),
    "choose layouts": rules(sink_views, sink_views_into_pieces, look_up_one_hot, choose_layout),
    "fuse by bands": rules(sink_views, fuse_by_bands, skip_padding),
    "choose algorithms": rules(sink_views, use_winograd, round_to_bfloat16, pack_lanes),
}
PASSES: Passes = {**BEFORE_FORMATS, "narrow formats": narrow_formats, **AFTER_FORMATS}


def after_each_pass(
    graph: Graph, config: Config, choices: Choices, passes: Passes = PASSES
) -> Iterator[tuple[str, Graph]]:
    """Each pass's name and result. With `$TILEWRIGHT_VERIFY` set, a result that is malformed stops the compile."""
    for name, transformation in passes.items():
        before, graph = graph, transformation(graph, config, choices)
        if os.environ.get("TILEWRIGHT_VERIFY") and graph != before:
            verify(graph, before, f"after the pass {name!r}")
        yield name, graph


def optimize(graph: Graph, config: Config, choices: Choices | None = None, passes: Passes = PASSES) -> Graph:
    *_, (_, optimized) = after_each_pass(graph, config, choices or Choices(), passes)
    return optimized


def partition(graph: Graph, config: Config, choices: Choices | None = None) -> Program:
    """Optimize a graph and cut it into kernels. Decisions about sizes record guards."""
    return sequence(optimize(graph, config, choices), choices)
