"""Evaluates constants, and lays them out as their kernels read them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import xxhash

from tilewright.base.errors import ModelError
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.lower.packing import Packing
from tilewright.compiler.runtime.stopping import stop_if_asked
from tilewright.compiler.runtime.weights import Blocks, PackedWeights

Weight = tuple[Tensor, Packing | None]


def pack(wanted: Iterable[Weight], into: PackedWeights) -> tuple[dict[Weight, str], Blocks]:
    """The name of each, and where they lie."""
    return into.add({weight: _bytes(weight) for weight in wanted}, _fill)


def _bytes(weight: Weight) -> int:
    tensor, packing = weight
    return (dim.value_of(tensor.size) if packing is None else packing.size) * tensor.dtype.size


def _fill(weight: Weight, place: Array) -> str:
    """Gives the weight's name."""
    stop_if_asked()
    tensor, packing = weight
    try:
        content = evaluate(tensor)
    except OperandError as error:
        raise ModelError(str(error)) from None
    packed = place.view(tensor.dtype.numpy)
    if packing is None:
        np.copyto(packed.reshape(content.shape), content)
    else:
        packing.pack(content.reshape(-1), packed)
    return xxhash.xxh3_128_hexdigest(place.data)
