"""How large a model may be. Each limit is far above real models, and is checked before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.runtime.limits import TENSOR_BYTES

RANK = 24
NODES = 500_000  # Counting each call of a function anew.
NESTING = 30  # Of subgraphs and function calls.
UNROLLED_STEPS = 10_000  # Of a loop that cannot run natively, and of anything else that is built once per element.


def check_tensor(dtype: DType, shape: Sequence[int]) -> None:
    if len(shape) > RANK:
        raise OperandError(f"a tensor of rank {len(shape)} is over the limit of {RANK}")
    if any(extent < 0 for extent in shape):
        raise OperandError(f"the shape {list(shape)} has a negative size")
    # An empty tensor counts by its other extents, since its strides must not overflow either.
    if math.prod(extent or 1 for extent in shape) * dtype.size > TENSOR_BYTES:
        raise OperandError(
            f"a {dtype.value} tensor of shape {list(shape)} is over the limit of {TENSOR_BYTES >> 30} GiB"
        )


def check_steps(steps: int) -> int:
    if steps > UNROLLED_STEPS:
        raise OperandError(f"it would have to be unrolled, to more than the limit of {UNROLLED_STEPS:,} steps")
    return steps
