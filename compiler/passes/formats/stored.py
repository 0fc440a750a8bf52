"""Formats that narrow what is stored, and leave the arithmetic in float32."""

from __future__ import annotations

import numpy as np

from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Reduce
from tilewright.compiler.ir.graph import Tensor, compute, constant
from tilewright.compiler.ir.term import replaced
from tilewright.compiler.passes.formats.layers import Projection
from tilewright.compiler.passes.formats.weights import matrix_of, quantized, remembered
from tilewright.compiler.passes.patterns import with_body

BLOCK = 32  # Weights of 4 bits that share a scale.


def with_narrow_weights(projection: Projection, bits: int) -> Tensor:
    """W  ->  levels * steps, spelled as a model does whose weights `keep_weights_packed` leaves narrow."""
    (summed,) = projection.product.reduce.axes
    middle = 1 << bits - 1

    def convert() -> tuple[Array, ...]:
        weights = matrix_of(projection)
        blocks = weights.reshape(*weights.shape[:-1], -1, BLOCK if bits == 4 else weights.shape[-1])
        levels, steps = quantized(blocks, middle - 1)
        return (levels.astype(np.int16) + middle).astype(np.uint8).reshape(weights.shape), steps

    levels, steps = map(constant, remembered(projection, bits, convert))
    length = levels.shape[-1] // steps.shape[-1]
    weights = compute(
        levels.shape,
        lambda i: (
            ((levels[i].cast(DType.I32) & 2 * middle - 1) - middle).cast(DType.F32) * steps[(*i[:-1], i[-1] // length)]
        ),
    )
    total = Reduce(DType.F32, "add", (summed,), projection.product.data * weights[(*projection.outputs, summed)])
    assert projection.tensor.body is not None
    return with_body(projection.tensor, replaced(projection.tensor.body, projection.product.reduce, total))
