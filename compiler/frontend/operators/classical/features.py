"""Preparing features: scaling, imputing, encoding and selecting."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice, require_count, require_rank
from tilewright.compiler.frontend.operators.gather import Gather
from tilewright.compiler.frontend.registry import ML, operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, constant, elementwise
from tilewright.compiler.ir.tensors import concat, narrow, pad, reduce, reshape


@operator(domain=ML)
def Scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    real = x if x.dtype.is_float else x.cast(DType.F32)
    return ((real - constant(offset, real.dtype)) * constant(scale, real.dtype)).cast(DType.F32)


@operator(domain=ML)
def Binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if x.dtype.is_float else x.cast(DType.F64)) > threshold).cast(x.dtype)


@operator(domain=ML)
def Normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row whose norm is 0 stays as it is."""
    require_choice(norm, "norm", ("MAX", "L1", "L2"))
    x = x.cast(DType.F32)
    if norm == "L2":
        size = reduce("add", x * x, [-1]).sqrt()
    else:
        size = reduce("add", abs(x), [-1]) if norm == "L1" else reduce("larger", x, [-1])
    return x / size.eq(0).where(1, size)


@operator(domain=ML)
def Imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    imputed = imputed_value_floats if x.dtype.is_float else imputed_value_int64s
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    if not imputed:
        raise OperandError(f"it has no imputed values for {x.dtype.value}")
    return (x.ne(x) if math.isnan(replaced) else x.eq(replaced)).where(constant(imputed, x.dtype), x)


@operator(domain=ML)
def ArrayFeatureExtractor(x: Tensor, indices: Tensor) -> Tensor:
    rows = reshape(x, (1, x.size)) if x.rank == 1 else x
    return Gather(rows, reshape(indices, (indices.size,)), axis=-1)


@operator(domain=ML)
def FeatureVectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut, or filled with zeros, to its stated width."""
    require_count(inputdimensions, "inputdimensions", len(inputs))
    parts = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        require_rank(x, "an input", 1, or_more=True)
        shape = (1, x.size) if x.rank == 1 else (x.shape[0], dim.product(x.shape[1:]))
        kept = narrow(reshape(x.cast(DType.F32), shape), 1, 0, dim.least(shape[1], width))
        parts.append(pad(kept, (0, 0), (0, width - kept.shape[1])))
    return concat(parts, 1)


@operator(domain=ML)
def OneHotEncoder(x: Tensor, *, cats_int64s: Sequence[int], zeros: int = 1) -> Tensor:
    count = len(cats_int64s)
    places = _looked_up(x.cast(DType.I64), np.array(cats_int64s), np.arange(count), -1)
    if not zeros:
        places = elementwise(lambda place: place.checked(place >= 0, "a category is unknown"), places)
    return compute((*x.shape, count), lambda i: places[i[:-1]].eq(i[-1]).cast(DType.F32))


@operator(domain=ML, since=2)
def LabelEncoder(
    x: Tensor,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Tensor | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Tensor | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Tensor | None = None,
) -> Tensor:
    keys = np.array(keys_int64s or keys_floats) if keys_tensor is None else values.array(keys_tensor)
    table = np.array(values_floats, np.float32) if values_floats else np.array(values_int64s, np.int64)
    table = table if values_tensor is None else values.array(values_tensor)
    default = default_float if table.dtype.kind == "f" else default_int64
    return _looked_up(x, keys, table, default if default_tensor is None else values.array(default_tensor).item())


def _looked_up(x: Tensor, keys: Array, table: Array, default: float) -> Tensor:
    """By bisection. NaN is a key like any other."""
    if not keys.size or keys.shape != table.shape:
        raise OperandError(f"it has {keys.size} keys and {table.size} values")
    keys, first = np.unique(keys.astype(x.dtype.numpy), return_index=True)
    known, found, count = constant(keys), constant(table[first]), len(keys)

    def at(source: Tensor, places: Tensor) -> Tensor:
        return compute(places.shape, lambda i: source[places[i].as_index(count)])

    place = x.ne(x).where(count - 1, 0)  # NaN sorts last.
    for bit in reversed(range((count - 1).bit_length())):
        further = (place + (1 << bit)).minimum(count - 1)
        place = (at(known, further) <= x).where(further, place)
    key = at(known, place)
    return (key.eq(x) | (key.ne(key) & x.ne(x))).where(at(found, place), default)
