"""Weights that training has decayed to next to nothing. Many CPUs take a hundred cycles to multiply a denormal number.

Their filters would give denormal results too, which slow the next layer. Activations are never flushed to zero.
"""

from __future__ import annotations

import numpy as np

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Constant, Tensor, ancestors
from tilewright.compiler.ir.term import replaced
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.filters import is_learned
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, with_body
from tilewright.compiler.passes.rewriting import Context, rule

DEAD = 2.0**-110  # Products with ordinary activations are denormal from about here.
ALIVE = 2.0**-30  # Beside a weight of this size, a dead one is far below the rounding error.
SUSPECT = 2.0**-55  # A dead weight may be the product of two such numbers, as after a batch norm.
SAMPLED_VALUES = 512


@rule(Fidelity.ROUNDED)
def drop_dead_weights(tensor: Tensor, _: Context) -> Tensor | None:
    """contract(x, W)  ->  contract(x, where(abs(W) < 2^-110, 0, W)), for learned weights of which others are large."""
    product = Contraction.within(tensor.body)
    if tensor.body is None or product is None or product.weight.dtype is not DType.F32:
        return None
    weights = loaded(product.weight)
    if not product.is_plain or not is_constant(product.weight) or not any(map(_is_suspect, ancestors([weights]))):
        return None
    sizes = np.abs(evaluate(weights))
    if not ((sizes > 0) & (sizes < DEAD)).any() or not sizes.max() > ALIVE or not is_learned(product):
        return None
    living = (abs(weights) < DEAD).where(0, weights)
    return with_body(tensor, replaced(tensor.body, product.weight, living[product.weight.indices]))


def _is_suspect(tensor: Tensor) -> bool:
    """A sample tells: dead weights that are rare cost little."""
    if not isinstance(tensor.primitive, Constant) or tensor.dtype is not DType.F32:
        return False
    values = evaluate(tensor)
    sizes = np.abs(values.flat[:: values.size // SAMPLED_VALUES | 1])
    return bool(((sizes > 0) & (sizes < SUSPECT)).any())
