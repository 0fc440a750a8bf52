"""Counting n-grams of integer tokens."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend.operators.arguments import require_choice, require_count, require_rank
from tilewright.compiler.frontend.operators.scatter import ScatterElements
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, constant, full, reduction
from tilewright.compiler.ir.tensors import concat, expand, reshape


@operator(since=9)
def TfIdfVectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """The pool lists all 1-grams, then all 2-grams, and so on. `ngram_counts` says where each length starts."""
    require_choice(mode, "mode", ("TF", "IDF", "TFIDF"))
    require_rank(x, "the input", 1 if x.rank < 2 else 2)
    pools = np.split(np.array(pool_int64s, np.int64), ngram_counts[1:])
    if pool_strings or not ngram_indexes or any(pool.size % length for length, pool in enumerate(pools, 1)):
        raise OperandError("the pool must hold whole n-grams of integers")
    parts = []
    for length, pool in enumerate(pools, 1):
        spacings = 0 if not min_gram_length <= length <= max_gram_length else 1 if length == 1 else max_skip_count + 1
        parts.append(_occurrences(x.cast(DType.I64), constant(pool.reshape(-1, length)), spacings))
    counts = concat(parts, -1)
    require_count(ngram_indexes, "ngram_indexes", dim.value_of(counts.shape[-1]))
    scores = counts.minimum(1) if mode == "IDF" else counts
    if weights and mode != "TF":
        scores = scores * reshape(constant(weights, DType.F32), counts.shape[-1:])
    blank = full((*x.shape[:-1], max(ngram_indexes) + 1), 0.0)
    return ScatterElements(blank, expand(constant(ngram_indexes), scores.shape), scores, axis=-1, reduction="add")


def _occurrences(x: Tensor, grams: Tensor, spacings: int) -> Tensor:
    """How often each row of `grams` occurs along the last axis, with its tokens from 1 to `spacings` apart."""
    tokens, length = x.shape[-1], dim.value_of(grams.shape[1])

    def found(i: Dims, r: Dims) -> Expr:
        places = [r[1] + n * (r[0] + 1) for n in range(length)]
        equal = [x[*i[:-1], dim.least(place, tokens - 1)].eq(grams[i[-1], n]) for n, place in enumerate(places)]
        return functools.reduce(lambda a, b: a & b, equal, as_expr(places[-1]) < tokens).cast(DType.F32)

    return reduction("add", (*x.shape[:-1], grams.shape[0]), (spacings, tokens), found)
